# An outside project, which tests/python/test_install.py builds against an installed tree.
cmake_minimum_required(VERSION 3.20)
project(Outside LANGUAGES CXX)

find_package(Gradatim 0.1 REQUIRED)

add_executable(outside main.cpp)
target_link_libraries(outside PRIVATE Gradatim::gradatim)
