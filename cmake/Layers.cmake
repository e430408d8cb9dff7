# gradatim_layer(NAME [LINKS library...]) builds src/NAME into the compiler library.
function(gradatim_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LINKS")
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.cpp)
  if(NOT sources)
    return()
  endif()
  add_library(gradatim_${name} OBJECT ${sources})
  target_link_libraries(gradatim_${name} PRIVATE gradatim_internal ${arg_LINKS})
  target_link_libraries(gradatim PRIVATE gradatim_${name})
endfunction()

# gradatim_test(NAME [LINKS library...]) builds tests/NAME into one program, NAME_test.
function(gradatim_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LINKS")
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${name}/*.cpp)
  add_executable(${name}_test ${sources})
  # Test code takes far longer to optimize than to run.
  target_compile_options(${name}_test PRIVATE -O0)
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_test PRIVATE
    gradatim gradatim_internal GTest::gmock GTest::gtest_main ${arg_LINKS})
  # Tests compile for themselves, and leave the user's kernel cache alone.
  add_test(NAME ${name} COMMAND ${name}_test)
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT GRADATIM_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel-cache)
endfunction()
