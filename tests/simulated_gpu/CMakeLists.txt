# Stand-ins for NVIDIA's libraries, under their own names. docs/internals/simulated-gpu.md describes them.

# Boost is in the development environment, from which nothing else may come: it has other versions
# of the compiler's own dependencies.
set(dev_environment ${PROJECT_SOURCE_DIR}/.env/dev)
find_path(GRADATIM_BOOST_HEADERS boost/context/fiber.hpp HINTS ${dev_environment}/include)
find_library(GRADATIM_BOOST_CONTEXT boost_context HINTS ${dev_environment}/lib)
if(NOT LINUX OR NOT GRADATIM_BOOST_HEADERS OR NOT GRADATIM_BOOST_CONTEXT)
  message(STATUS "The simulated GPU is left out: it needs Linux, and Boost.Context from "
    "environment-dev.yml")
  return()
endif()

# Linking a copy keeps that environment off the run path.
file(REAL_PATH ${GRADATIM_BOOST_CONTEXT} installed_boost)
cmake_path(GET installed_boost FILENAME boost_file)
set(boost_context ${PROJECT_BINARY_DIR}/simulated-gpu/${boost_file})
configure_file(${installed_boost} ${boost_context} COPYONLY)

add_custom_target(simulated_gpu)
# For the unity files, which lie in the build folder.
configure_file(.clang-tidy .clang-tidy COPYONLY)

# What all parts are built with. They are optimized and unsanitized in every kind of build: kernels
# call them for each access, and AddressSanitizer cannot follow a switch of fibers.
add_library(simulated_common INTERFACE)
target_include_directories(simulated_common INTERFACE .)
target_link_libraries(simulated_common INTERFACE gradatim_internal gradatim_cuda_headers)
target_compile_options(simulated_common INTERFACE -O2 -fno-sanitize=all)

# gradatim_simulated_library(TARGET NAME VERSION FOLDER...) builds libNAME.so.VERSION.
function(gradatim_simulated_library target name version)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  add_library(${target} SHARED ${sources})
  gradatim_unity(${target})
  set(exports ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name}
    SOVERSION ${version}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulated-gpu
    LINK_DEPENDS ${exports})
  target_include_directories(${target} INTERFACE ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  target_link_libraries(${target} PUBLIC gradatim_cuda_headers PRIVATE simulated_common)
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
  add_dependencies(simulated_gpu ${target})
endfunction()

# Apart from the rest, so that LLVM's headers are parsed only when these files change.
file(GLOB compiler_sources CONFIGURE_DEPENDS compiler/*)
llvm_map_components_to_libnames(llvm_libraries asmparser nativecodegen runtimedyld transformutils)
add_library(simulated_compiler OBJECT ${compiler_sources})
gradatim_unity(simulated_compiler)
target_include_directories(simulated_compiler SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(simulated_compiler PRIVATE simulated_common ${llvm_libraries})

# Cubins outlive the process in the kernel cache, so the card's name covers all that shapes them.
set(compiler_hash ${LLVM_PACKAGE_VERSION})
foreach(source IN LISTS compiler_sources ITEMS device/address.h driver/cubin.cpp kernel/abi.h)
  cmake_path(ABSOLUTE_PATH source)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(SHA256 ${source} hash)
  string(SHA256 compiler_hash ${compiler_hash}${hash})
endforeach()

gradatim_simulated_library(simulated_cuda cuda 1 api device driver kernel)
target_compile_definitions(simulated_cuda PRIVATE GRADATIM_COMPILER_HASH="${compiler_hash}")
target_compile_options(simulated_cuda PRIVATE -idirafter${GRADATIM_BOOST_HEADERS})
target_link_libraries(simulated_cuda PRIVATE simulated_compiler PkgConfig::xxhash ${boost_context})

gradatim_simulated_library(simulated_cublaslt cublasLt 13 cublaslt)
target_link_libraries(simulated_cublaslt PRIVATE simulated_cuda DNNL::dnnl OpenMP::OpenMP_CXX)

gradatim_simulated_library(simulated_cudnn gradatim_cudnn 1 cudnn)
target_link_libraries(simulated_cudnn PRIVATE simulated_cuda)

gradatim_simulated_library(simulated_nccl nccl 2 nccl)
target_link_libraries(simulated_nccl PRIVATE simulated_cuda)

file(GLOB test_sources CONFIGURE_DEPENDS test/*.cpp)
add_executable(simulated_gpu_test ${test_sources})
gradatim_unity(simulated_gpu_test)
target_compile_options(simulated_gpu_test PRIVATE -O0)
target_link_libraries(simulated_gpu_test PRIVATE
  simulated_cuda simulated_cublaslt simulated_nccl gradatim_internal GTest::gmock)
target_compile_definitions(simulated_gpu_test PRIVATE GRADATIM_DEV_TOOLS="${dev_environment}/bin")
gradatim_add_test(simulated_gpu simulated_gpu_test)
