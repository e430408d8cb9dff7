# libgradatim_cudnn.so. Without it, all but cuDNN's attention and convolution still works.
if(NOT GRADATIM_CUDNN_HEADERS OR NOT GRADATIM_CUDNN_FRONTEND_HEADERS)
  message(STATUS "libgradatim_cudnn is left out: it needs the headers of cuDNN and of its front "
    "end, which `make cuda` fetches")
  return()
endif()

add_library(gradatim_cudnn MODULE wrapper.cpp)
target_include_directories(gradatim_cudnn PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(gradatim_cudnn SYSTEM PRIVATE ${GRADATIM_CUDNN_FRONTEND_HEADERS})
target_link_libraries(gradatim_cudnn PRIVATE gradatim_cuda_headers ${CMAKE_DL_LIBS})
# It runs once for each plan and each capture, and takes far longer to optimize than that.
target_compile_options(gradatim_cudnn PRIVATE -O0 -g0)
# PyTorch has another version of the front end, under the same names.
set_target_properties(gradatim_cudnn PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_link_options(gradatim_cudnn PRIVATE LINKER:--no-undefined
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
