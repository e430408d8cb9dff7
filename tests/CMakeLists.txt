find_package(GTest CONFIG REQUIRED)

add_library(verify_passes OBJECT verify_passes.cpp)

# Folders that need more than the compiler library.
find_package(ZLIB REQUIRED)
gradatim_test(hub LINKS gradatim_hub_internal)
gradatim_test(data LINKS gradatim_hub_internal ZLIB::ZLIB)
gradatim_test(generate LINKS gradatim_hub_internal)
gradatim_test(compile LINKS OpenMP::OpenMP_CXX)
gradatim_test(codegen STATIC LINKS gradatim_llvm)
gradatim_test(trainer LINKS gradatim_trainer)

# The op table and the fuzzer compare compiled code with the interpreter, on every kind of vector.
file(GLOB oracle_sources CONFIGURE_DEPENDS oracle/*.cpp)
add_library(test_oracle STATIC ${oracle_sources})
target_include_directories(test_oracle PRIVATE .)
target_link_libraries(test_oracle PRIVATE gradatim_internal)
gradatim_unity(test_oracle)
gradatim_test(export LINKS test_oracle dlpack::dlpack)
target_compile_definitions(export_test PRIVATE GRADATIM_FILES="${CMAKE_CURRENT_SOURCE_DIR}/export/files")
gradatim_test(passes)
target_compile_definitions(passes_test PRIVATE GRADATIM_SOURCES="${PROJECT_SOURCE_DIR}/src")
gradatim_test(sharding LINKS test_oracle)
target_compile_definitions(sharding_test PRIVATE GRADATIM_FILES="${CMAKE_CURRENT_SOURCE_DIR}/export/files")
gradatim_test(cpu LINKS test_oracle OpenMP::OpenMP_CXX)
gradatim_test(fuzz LINKS test_oracle)
gradatim_test(numerics LINKS test_oracle)
gradatim_test(ops LINKS test_oracle)
set_property(SOURCE ops/ops_test.cpp PROPERTY COMPILE_DEFINITIONS
  GRADATIM_OPS_HEADER="${PROJECT_SOURCE_DIR}/include/gradatim/ops.h")
function(gradatim_retest_on target first_seed)
  gradatim_add_test(ops_${target} ops_test --gtest_filter=Op.CompilesFaithfully/*)
  gradatim_add_test(fuzz_${target} fuzz_test --gtest_filter=Seed/Fuzz.*)
  set_property(TEST ops_${target} fuzz_${target} APPEND PROPERTY ENVIRONMENT
    GRADATIM_TARGET=${target} GRADATIM_FUZZ_SEED=${first_seed} GRADATIM_FUZZ_COUNT=100)
endfunction()
gradatim_retest_on(avx2 1000)
gradatim_retest_on(portable 2000)

# The same on the simulated GPU. `make gpu-check` runs these programs on a real one.
add_subdirectory(simulated_gpu)
gradatim_test(cuda LINKS test_oracle dlpack::dlpack ${CMAKE_DL_LIBS})
target_include_directories(cuda_test PRIVATE ${PROJECT_SOURCE_DIR}/examples)
set_property(SOURCE cuda/machine_code_test.cpp PROPERTY COMPILE_DEFINITIONS
  GRADATIM_PTXAS="${PROJECT_SOURCE_DIR}/.env/dev/bin/ptxas")
gradatim_add_test(ops_cuda ops_test --gtest_filter=Op.CompilesFaithfully/*)
gradatim_add_test(numerics_cuda numerics_test)
gradatim_add_test(fuzz_cuda fuzz_test --gtest_filter=Seed/Fuzz.Compiled*:Seed/Structure.*)
set_property(TEST fuzz_cuda APPEND PROPERTY ENVIRONMENT GRADATIM_FUZZ_SEED=3000 GRADATIM_FUZZ_COUNT=150)
set_property(TEST cuda ops_cuda numerics_cuda fuzz_cuda APPEND PROPERTY ENVIRONMENT
  GRADATIM_TEST_DEVICE=cuda LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/simulated-gpu)
# Ranks that are threads, each with a simulated card. The tests left out are slow, or for the CPU.
gradatim_add_test(sharding_cuda sharding_test
  --gtest_filter=OnGpus.*:Zero3.*:Fault.*:Traffic.OfLarge*:*WithScannedLayersAndPackedRows/llama:*WithEverything*)
set_property(TEST sharding_cuda APPEND PROPERTY ENVIRONMENT GRADATIM_TEST_DEVICE=cuda
  GRADATIM_SIMULATED_CARDS=4 LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/simulated-gpu)
# This one reads the simulator's counters, so it cannot run on a real GPU.
gradatim_test(cuda_traffic LINKS ${CMAKE_DL_LIBS})
set_property(TEST cuda_traffic APPEND PROPERTY ENVIRONMENT
  GRADATIM_SIMULATED_CARDS=2 LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/simulated-gpu)

# Every other folder of *_test.cpp files is one program too.
file(GLOB test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp)
foreach(source IN LISTS test_sources)
  cmake_path(GET source PARENT_PATH folder)
  if(NOT TARGET ${folder}_test)
    gradatim_test(${folder})
  endif()
endforeach()

# These cover the templates in our headers, which instrumenting the libraries does not reach.
foreach(name autodiff base nn scan)
  target_compile_options(${name}_test PRIVATE ${GRADATIM_SANITIZER_OPTIONS})
endforeach()

gradatim_add_test(example_cnn gradatim-cnn)
gradatim_add_test(example_recurrences gradatim-recurrences)

# gradatim_test_program(NAME SOURCE LIBRARY...) builds the C++ side of a Python test.
function(gradatim_test_program name source)
  if(GRADATIM_BUILD_PYTHON)
    add_executable(${name} ${source})
    target_compile_options(${name} PRIVATE -O0)
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/examples)
    target_link_libraries(${name} PRIVATE gradatim ${ARGN})
  endif()
endfunction()
gradatim_test_program(cnn_steps cnn/main.cpp fmt::fmt)
gradatim_test_program(everyday_parts parts/main.cpp)
gradatim_test_program(mpi_host mpi/host.cpp gradatim_internal gradatim_mpi_header)
gradatim_test_program(print_sequences chat/sequences.cpp gradatim_hub_internal)
gradatim_test_program(render_chats chat/render.cpp gradatim_hub_internal)
gradatim_test_program(resume_live resume/live.cpp)
gradatim_test_program(resume_loaded resume/loaded.c)
gradatim_test_program(tune_pretrained pretrained/main.cpp gradatim_hub_internal)
gradatim_test_program(xla_steps xla/steps.cpp gradatim_trainer)

add_subdirectory(readers)

# As tests of CTest's, pytest runs beside the others. It is the longest, so it starts first, and in
# two parts of about equal length.
if(GRADATIM_BUILD_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  add_test(NAME python_1 COMMAND Python::Interpreter -m pytest "--ignore-glob=*/test_[!a-k]*.py")
  add_test(NAME python_2 COMMAND Python::Interpreter -m pytest "--ignore-glob=*/test_[a-k]*.py")
  set_tests_properties(python_1 python_2 PROPERTIES
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} COST 1000)
endif()

include(${PROJECT_SOURCE_DIR}/cmake/DocExamples.cmake)
file(GLOB_RECURSE pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*.md)
foreach(page IN LISTS pages ITEMS ${PROJECT_SOURCE_DIR}/README.md)
  gradatim_doc_examples(${page})
endforeach()
set_property(TEST doc_gpu_1 APPEND PROPERTY ENVIRONMENT
  LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/simulated-gpu)
# This one starts Open MPI, which keeps some memory after MPI_Finalize.
set_property(TEST doc_sharding_1 APPEND PROPERTY ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
