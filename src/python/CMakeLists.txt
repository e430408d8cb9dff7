find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(gradatim_python NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(gradatim_python PRIVATE gradatim gradatim_internal dlpack::dlpack)
gradatim_library_paths(gradatim_python)
gradatim_unity(gradatim_python)

# The build tree holds the package as an installation would, with links to its sources.
set(site ${PROJECT_BINARY_DIR}/python)
set_target_properties(gradatim_python PROPERTIES
  OUTPUT_NAME _C LIBRARY_OUTPUT_DIRECTORY ${site}/gradatim)
file(MAKE_DIRECTORY ${site}/gradatim)
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/python/gradatim
  ${PROJECT_SOURCE_DIR}/python/gradatim/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/gradatim/${entry} ${site}/gradatim/${entry} SYMBOLIC)
endforeach()
set(info ${site}/gradatim-${PROJECT_VERSION}.dist-info)
file(WRITE ${info}/METADATA "Metadata-Version: 2.1\nName: gradatim\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${info}/entry_points.txt
  "[torch_dynamo_backends]\ngradatim = gradatim._torch.backend:backend\n")
