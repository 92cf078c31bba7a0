idf_component_register(SRCS ../../self_test/self_test.c)
