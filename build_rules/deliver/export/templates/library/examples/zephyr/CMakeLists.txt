# west build -b BOARD, and then west flash
cmake_minimum_required(VERSION 3.20)

if(NOT EXTRA_ZEPHYR_MODULES)
    get_filename_component(EXTRA_ZEPHYR_MODULES "${CMAKE_CURRENT_LIST_DIR}/../.." ABSOLUTE)
endif()
find_package(Zephyr REQUIRED HINTS $ENV{ZEPHYR_BASE})
project(self_test)

target_sources(app PRIVATE ../self_test/self_test.c)
