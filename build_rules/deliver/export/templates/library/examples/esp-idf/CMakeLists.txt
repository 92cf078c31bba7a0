# idf.py set-target CHIP, and then idf.py flash monitor
cmake_minimum_required(VERSION 3.16)

if(NOT EXTRA_COMPONENT_DIRS)
    get_filename_component(EXTRA_COMPONENT_DIRS "${CMAKE_CURRENT_LIST_DIR}/../.." ABSOLUTE)
endif()
include($ENV{IDF_PATH}/tools/cmake/project.cmake)
project(self_test)
