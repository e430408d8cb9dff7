# gradatim_public_library(TARGET NAME) adds a shared library that users link as Gradatim::NAME.
function(gradatim_public_library target name)
  add_library(${target} SHARED)
  add_library(Gradatim::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  if(LINUX)
    # Hiding LLVM lets the library live in a process that holds another copy of it.
    target_link_options(${target} PRIVATE
      LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/exports.map)
  endif()
endfunction()

# gradatim_layer(NAME [INTO library] [EXCEPT path...] [LINKS library...]) builds src/NAME into a
# library, by default the compiler's. EXCEPT leaves out a file or a folder.
function(gradatim_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" INTO "EXCEPT;LINKS")
  if(NOT arg_INTO)
    set(arg_INTO gradatim)
  endif()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.cpp)
  foreach(path IN LISTS arg_EXCEPT)
    list(FILTER sources EXCLUDE REGEX "/src/${name}/${path}(/|$)")
  endforeach()
  set(target ${name}_layer)
  add_library(${target} OBJECT ${sources})
  target_link_libraries(${target} PRIVATE gradatim_internal ${arg_LINKS})
  target_link_libraries(${arg_INTO} PRIVATE ${target})
  gradatim_library_paths(${target})
  gradatim_unity(${target})
endfunction()

# Errors tell the library's lines from the user's by their paths, so every object must spell them
# alike, although ccache makes some paths relative and shares objects between checkouts.
function(gradatim_library_paths target)
  file(RELATIVE_PATH relative ${CMAKE_BINARY_DIR} ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(${target} PRIVATE
    -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/src/=gradatim/src/
    -fmacro-prefix-map=${relative}/=gradatim/src/)
endfunction()

# gradatim_unity(TARGET) compiles the target's files a folder at a time, so that the headers that
# they share are parsed once.
function(gradatim_unity target)
  if(NOT GRADATIM_UNITY)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME name)
    # Each back end has folders of the same names.
    string(REGEX REPLACE ".*/backends/([a-z]+)/.*|.+" "\\1" backend ${folder})
    set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${backend}${name})
  endforeach()
  # One file may use only fmt's small header, but not ahead of another that needs the large one.
  target_compile_options(${target} PRIVATE "SHELL:-include fmt/format.h"
    $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endfunction()

# gradatim_add_test(NAME COMMAND...) adds a test that leaves the user's kernel cache alone.
function(gradatim_add_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT GRADATIM_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel-cache)
endfunction()

# gradatim_test(NAME [STATIC] [LINKS library...]) builds tests/NAME into one program, NAME_test.
# STATIC links the layers themselves, for tests that must share the LLVM that the library hides.
function(gradatim_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "STATIC" "" "LINKS")
  set(library gradatim)
  if(arg_STATIC)
    get_target_property(library gradatim LINK_LIBRARIES)
  endif()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${name}/*.cpp)
  add_executable(${name}_test ${sources})
  # Test code takes far longer to optimize than to run.
  target_compile_options(${name}_test PRIVATE -O0)
  gradatim_unity(${name}_test)
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_test PRIVATE
    ${library} gradatim_internal verify_passes GTest::gmock GTest::gtest_main ${arg_LINKS})
  gradatim_add_test(${name} ${name}_test)
endfunction()

# gradatim_hash_sources(TARGET HEADER FUNCTION FOLDER...) defines the function, which the header
# declares, to give a hash of the files in these folders of src/. It goes into a disk cache's keys,
# so that a rebuilt compiler never meets what an earlier one made.
function(gradatim_hash_sources target header function)
  list(TRANSFORM ARGN REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0/*" OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  set(script ${PROJECT_SOURCE_DIR}/cmake/SourceHash.cmake)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${target}_hash.cpp)
  add_custom_command(OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${output} -DLLVM_VERSION=${LLVM_PACKAGE_VERSION}
            -DHEADER=${header} -DFUNCTION=${function} "-DSOURCES=${sources}" -P ${script}
    DEPENDS ${script} ${sources}
    VERBATIM)
  target_sources(${target} PRIVATE ${output})
endfunction()
