# What the compiler library needs. The hub and the command line find their own.
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(dnnl 3 CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip>=1.10)
find_package(dlpack CONFIG REQUIRED)

# A process holds one library for each name, and conda-forge's JAX needs a oneDNN of the same name as
# ours, with another thread pool. So that both can load, the build links a renamed copy.
option(GRADATIM_RENAME_ONEDNN "Link a copy of oneDNN that has a name of its own" OFF)
if(GRADATIM_RENAME_ONEDNN)
  block()
    find_program(PATCHELF patchelf REQUIRED)
    get_target_property(original DNNL::dnnl LOCATION)
    set(soname libdnnl-omp.so.3)
    set(copy ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${soname})
    # A package's files keep their dates, so a new oneDNN may be older than the copy.
    file(SHA1 ${original} hash)
    if(NOT EXISTS ${copy} OR NOT hash STREQUAL GRADATIM_ONEDNN_HASH)
      file(MAKE_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
      execute_process(COMMAND ${PATCHELF} --set-soname ${soname} --output ${copy} ${original}
        COMMAND_ERROR_IS_FATAL ANY)
      set(GRADATIM_ONEDNN_HASH ${hash} CACHE INTERNAL "Of the oneDNN that was copied")
    endif()
    get_target_property(configurations DNNL::dnnl IMPORTED_CONFIGURATIONS)
    foreach(configuration IN LISTS configurations)
      set_target_properties(DNNL::dnnl PROPERTIES
        IMPORTED_LOCATION_${configuration} ${copy} IMPORTED_SONAME_${configuration} ${soname})
    endforeach()
  endblock()
endif()

# Only its header: the library is loaded when a program first shards.
pkg_check_modules(ompi REQUIRED IMPORTED_TARGET ompi-c)
add_library(gradatim_mpi_header INTERFACE)
target_include_directories(gradatim_mpi_header SYSTEM INTERFACE ${ompi_INCLUDE_DIRS})

find_package(LLVM 22.1 CONFIG REQUIRED)
# AArch64 is linked on every host so that a test can compile the kernels for it.
llvm_map_components_to_libnames(GRADATIM_LLVM_LIBRARIES
  orcjit passes x86codegen x86desc x86info aarch64codegen aarch64desc aarch64info
  nvptxcodegen nvptxdesc nvptxinfo)
add_library(gradatim_llvm INTERFACE)
target_include_directories(gradatim_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(gradatim_llvm INTERFACE ${GRADATIM_LLVM_LIBRARIES})

include(${CMAKE_CURRENT_LIST_DIR}/CudaHeaders.cmake)
