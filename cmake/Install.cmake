# `cmake --install` gives a tree that can be moved, and that outlives the build environment.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Gradatim)
# A folder of their own keeps the libraries that we carry from shadowing the system's.
set(GRADATIM_RUNTIME_DIR ${CMAKE_INSTALL_LIBDIR}/gradatim)

install(DIRECTORY include/gradatim TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/gradatim)
install(TARGETS gradatim EXPORT GradatimTargets RUNTIME_DEPENDENCY_SET runtime)
if(TARGET gradatim-cli)
  install(TARGETS gradatim-cli RUNTIME_DEPENDENCY_SET runtime)
endif()

# What the system provides is left to the system.
install(RUNTIME_DEPENDENCY_SET runtime
  DESTINATION ${GRADATIM_RUNTIME_DIR}
  POST_EXCLUDE_REGEXES "^(/usr)?/lib(64)?/")

# Makes an installed target look for libraries in these folders of the tree, and nowhere else.
function(gradatim_search_relative target installed_in)
  set(rpath)
  foreach(folder IN LISTS ARGN)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${installed_in})
    list(APPEND rpath "$ORIGIN/${folder}")
  endforeach()
  set_property(TARGET ${target} PROPERTY INSTALL_RPATH ${rpath})
  # conda-forge's compiler adds its environment to that list, so write the list once more.
  list(JOIN rpath ":" rpath)
  set(file "\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${installed_in}/$<TARGET_FILE_NAME:${target}>")
  install(CODE "file(RPATH_SET FILE \"${file}\" NEW_RPATH [[${rpath}]])")
endfunction()

if(LINUX)
  gradatim_search_relative(gradatim ${CMAKE_INSTALL_LIBDIR} ${GRADATIM_RUNTIME_DIR})
  if(TARGET gradatim-cli)
  gradatim_search_relative(gradatim-cli ${CMAKE_INSTALL_BINDIR}
    ${CMAKE_INSTALL_LIBDIR} ${GRADATIM_RUNTIME_DIR})
  endif()
endif()

configure_package_config_file(cmake/GradatimConfig.cmake.in GradatimConfig.cmake
  INSTALL_DESTINATION ${package_dir}
  PATH_VARS GRADATIM_RUNTIME_DIR
  NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file(GradatimConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT GradatimTargets NAMESPACE Gradatim:: DESTINATION ${package_dir})
install(FILES
  ${PROJECT_BINARY_DIR}/GradatimConfig.cmake
  ${PROJECT_BINARY_DIR}/GradatimConfigVersion.cmake
  DESTINATION ${package_dir})
