# The build takes only NVIDIA's headers. Its libraries are opened when a program first uses a GPU.
# scripts/with-env puts the headers on CMAKE_INCLUDE_PATH, and a CUDA toolkit serves as well.
function(gradatim_find_cuda_header variable header)
  find_path(${variable} ${header}
    HINTS ${ARGN} ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH
    PATHS /usr/local/cuda /opt/cuda
    PATH_SUFFIXES include)
endfunction()

# gradatim_cuda_headers: the driver, cuBLASLt and NCCL, which every build needs.
block()
  string(CONCAT remedy "Build through make or scripts/with-env, which fetch them, or name "
    "a CUDA 13 toolkit with -DCUDAToolkit_ROOT=FOLDER, and the folder of nccl.h with "
    "-DGRADATIM_NCCL_HEADERS=FOLDER. No GPU or NVIDIA library is needed.")
  gradatim_find_cuda_header(GRADATIM_CUDA_HEADERS cuda.h)
  gradatim_find_cuda_header(GRADATIM_CUBLAS_HEADERS cublasLt.h)
  gradatim_find_cuda_header(GRADATIM_NCCL_HEADERS nccl.h)
  if(NOT GRADATIM_CUDA_HEADERS OR NOT GRADATIM_CUBLAS_HEADERS OR NOT GRADATIM_NCCL_HEADERS)
    message(FATAL_ERROR "The build needs NVIDIA's headers cuda.h, cublasLt.h and nccl.h. ${remedy}")
  endif()
  file(STRINGS ${GRADATIM_CUDA_HEADERS}/cuda.h version REGEX "^#define CUDA_VERSION ")
  if(NOT version MATCHES " 13[0-9][0-9][0-9]$")
    set(folder ${GRADATIM_CUDA_HEADERS})
    unset(GRADATIM_CUDA_HEADERS CACHE)
    unset(GRADATIM_CUBLAS_HEADERS CACHE)
    message(FATAL_ERROR "The headers in ${folder} are not those of CUDA 13. ${remedy}")
  endif()
endblock()
add_library(gradatim_cuda_headers INTERFACE)
target_include_directories(gradatim_cuda_headers SYSTEM INTERFACE
  ${GRADATIM_CUDA_HEADERS} ${GRADATIM_CUBLAS_HEADERS} ${GRADATIM_NCCL_HEADERS})

# cuDNN and its C++ front end, which only libgradatim_cudnn.so needs. The front end's headers come
# in the Python package nvidia-cudnn-frontend, a build requirement of wheels.
block()
  if(SKBUILD)
    execute_process(COMMAND ${Python_EXECUTABLE} -c
      "from importlib.metadata import distribution as d; print(d('nvidia-cudnn-frontend').locate_file(''))"
      OUTPUT_VARIABLE site_packages OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    # pip installs the requirement into a new folder for each build.
    unset(GRADATIM_CUDNN_FRONTEND_HEADERS CACHE)
  endif()
  gradatim_find_cuda_header(GRADATIM_CUDNN_FRONTEND_HEADERS cudnn_frontend.h ${site_packages})
  gradatim_find_cuda_header(GRADATIM_CUDNN_HEADERS cudnn.h)
endblock()
if(GRADATIM_CUDNN_HEADERS)
  target_include_directories(gradatim_cuda_headers SYSTEM INTERFACE ${GRADATIM_CUDNN_HEADERS})
endif()
