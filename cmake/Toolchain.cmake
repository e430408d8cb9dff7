# Language level, warnings and the optional tools that speed a build up.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Designated initializers that leave fields at their defaults are the house style for options.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

if(LINUX)
  add_compile_options(-fno-semantic-interposition)
  find_program(MOLD mold)
  if(MOLD)
    add_link_options(-fuse-ld=mold)
  endif()
endif()

# The options of what is instrumented, or none. Everything else keeps the flags of the release
# build, so ccache has it. -Og compiles as fast as -O0, and runs far faster. The release build
# checks the warnings, which the instrumentation makes unreliable.
set(GRADATIM_SANITIZER_OPTIONS)
if(GRADATIM_SANITIZE)
  set(GRADATIM_SANITIZER_OPTIONS -Og -g1 -w -D_GLIBCXX_ASSERTIONS
    -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()
