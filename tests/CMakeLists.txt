find_package(GTest CONFIG REQUIRED)

# Folders that need more than the compiler library.
gradatim_test(hub LINKS gradatim_hub)
gradatim_test(codegen STATIC LINKS gradatim_llvm)

# Every other folder of *_test.cpp files is one program too.
file(GLOB test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp)
foreach(source IN LISTS test_sources)
  cmake_path(GET source PARENT_PATH folder)
  if(NOT TARGET ${folder}_test)
    gradatim_test(${folder})
  endif()
endforeach()

include(${PROJECT_SOURCE_DIR}/cmake/DocExamples.cmake)
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
foreach(page IN LISTS pages)
  gradatim_doc_examples(${page})
endforeach()
