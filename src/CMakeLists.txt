add_compile_options(${GRADATIM_SANITIZER_OPTIONS})

# The headers under src/, for the layers and their tests.
add_library(gradatim_internal INTERFACE)
target_include_directories(gradatim_internal INTERFACE . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(gradatim_internal INTERFACE fmt::fmt)

gradatim_public_library(gradatim gradatim)

# Each layer includes only those before it.
gradatim_layer(base LINKS PkgConfig::xxhash OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
gradatim_layer(distributed LINKS gradatim_mpi_header)
gradatim_layer(ir)
# Tests spend most of their time in the interpreter, so it is optimized in every kind of build.
set_property(SOURCE ir/array.cpp ir/interpreter.cpp ir/scalar.cpp PROPERTY COMPILE_OPTIONS -O2)
gradatim_layer(tensor)
gradatim_layer(autodiff)
gradatim_layer(passes)
gradatim_layer(lowering)
gradatim_layer(codegen LINKS gradatim_llvm OpenMP::OpenMP_CXX)
gradatim_layer(backends EXCEPT cuda/cudnn
  LINKS gradatim_llvm gradatim_cuda_headers DNNL::dnnl OpenMP::OpenMP_CXX)
gradatim_layer(export LINKS nlohmann_json::nlohmann_json PkgConfig::libzip)
gradatim_layer(compile LINKS nlohmann_json::nlohmann_json)
gradatim_layer(formulas)
gradatim_layer(c_api LINKS dlpack::dlpack)
gradatim_layer(nn)
gradatim_layer(weights)
gradatim_hash_sources(codegen_layer codegen/source_hash.h gradatim::codegen::source_hash
  base ir lowering codegen backends)
# Some passes record with `tensor`.
gradatim_hash_sources(compile_layer compile/plan/planner_hash.h gradatim::detail::planner_hash
  ../include base ir tensor autodiff passes lowering codegen backends compile/plan)
set_property(SOURCE base/version.cpp PROPERTY COMPILE_DEFINITIONS
  GRADATIM_VERSION="${PROJECT_VERSION}")

# The compiler library opens this one when it needs it.
add_subdirectory(backends/cuda/cudnn)

# Gradatim::hub is a library of its own, so that only its users load curl, OpenSSL and ICU.
gradatim_public_library(gradatim_hub hub)
target_link_libraries(gradatim_hub PUBLIC gradatim)
add_subdirectory(hub)
add_subdirectory(data)
gradatim_layer(generate INTO gradatim_hub LINKS nlohmann_json::nlohmann_json)

# Its private headers too, for the program and the tests.
add_library(gradatim_hub_internal INTERFACE)
target_link_libraries(gradatim_hub_internal INTERFACE
  gradatim_hub gradatim_internal nlohmann_json::nlohmann_json)

add_subdirectory(trainer)
add_subdirectory(cli)
if(GRADATIM_BUILD_PYTHON)
  add_subdirectory(python)
endif()
