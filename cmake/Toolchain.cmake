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

# For files that are compiled together. One may use only fmt's small header, but not ahead of
# another that needs the large one.
set(GRADATIM_UNITY_OPTIONS "$<$<COMPILE_LANGUAGE:CXX>:SHELL:-include fmt/format.h>"
  $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
if(CMAKE_UNITY_BUILD)
  add_compile_options(${GRADATIM_UNITY_OPTIONS})
endif()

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
