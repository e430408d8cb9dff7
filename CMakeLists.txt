cmake_minimum_required(VERSION 3.25)
project(Gradatim VERSION 0.1.0 LANGUAGES C CXX)

option(GRADATIM_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(GRADATIM_BUILD_PYTHON "Build the Python package" OFF)
option(GRADATIM_UNITY "Compile the files of each folder as one unit" ON)
option(GRADATIM_SANITIZE "Build the libraries with AddressSanitizer and UBSan" OFF)

include(GNUInstallDirs)
include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Layers.cmake)

add_subdirectory(src)
add_subdirectory(examples)

if(GRADATIM_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()

include(cmake/Install.cmake)
