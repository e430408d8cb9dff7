# libFuzzer targets for the readers of step files. In an ordinary build each is a test that replays
# its seeds; `make fuzz` builds them with clang, and fuzzes.
option(GRADATIM_LIBFUZZER "Link the readers' targets with libFuzzer" OFF)

# From an archive they take only what they use, which leaves LLVM out.
add_library(reader_layers STATIC)
foreach(layer base ir tensor autodiff passes export)
  target_sources(reader_layers PRIVATE $<TARGET_OBJECTS:${layer}_layer>)
endforeach()
target_link_libraries(reader_layers INTERFACE
  gradatim_internal PkgConfig::xxhash PkgConfig::libzip OpenMP::OpenMP_CXX)

foreach(reader ir manifest safetensors step_file)
  add_executable(fuzz_${reader} ${reader}.cpp)
  target_link_libraries(fuzz_${reader} PRIVATE reader_layers)
  if(GRADATIM_LIBFUZZER)
    target_link_options(fuzz_${reader} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(fuzz_${reader} PRIVATE replay.cpp)
    gradatim_add_test(fuzz_${reader} fuzz_${reader} ${CMAKE_CURRENT_SOURCE_DIR}/seeds/${reader})
  endif()
endforeach()
