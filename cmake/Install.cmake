# `cmake --install` gives a tree that can be moved, and that outlives the build environment.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Gradatim)
# A folder of their own keeps the libraries that we carry from shadowing the system's.
set(GRADATIM_RUNTIME_DIR ${CMAKE_INSTALL_LIBDIR}/gradatim)

install(DIRECTORY include/gradatim TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/gradatim)
install(TARGETS gradatim gradatim_hub EXPORT GradatimTargets RUNTIME_DEPENDENCY_SET runtime)
install(TARGETS gradatim-cli RUNTIME_DEPENDENCY_SET runtime)
# Arrow and all that it needs are a component, so that a small tree can do without them.
install(TARGETS gradatim_arrow RUNTIME_DEPENDENCY_SET arrow
  LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT arrow)

if(TARGET gradatim_cudnn)
  install(TARGETS gradatim_cudnn LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
  # The library opens it by name, so no link would have it built.
  add_dependencies(gradatim-cli gradatim_cudnn)
  if(TARGET gradatim_python)
    add_dependencies(gradatim_python gradatim_cudnn)
  endif()
endif()

# NVIDIA's libraries, if `make cuda` has fetched them. They take 1.4 GB and have licences of their
# own, so they are a component that only `make install` asks for.
string(CONFIGURE [[
  file(GLOB libraries "@PROJECT_SOURCE_DIR@/.env/cuda/lib/lib*.so.*")
  list(FILTER libraries INCLUDE REGEX "/lib(cublasLt|cudart|cudnn[a-z_]*|nccl|nvrtc|nvrtc-builtins)[.]so[.]")
  if(libraries)
    file(INSTALL ${libraries} FOLLOW_SYMLINK_CHAIN
      DESTINATION "${CMAKE_INSTALL_PREFIX}/@GRADATIM_RUNTIME_DIR@/cuda")
  endif()]] install_nvidia @ONLY)
install(CODE "${install_nvidia}" COMPONENT nvidia EXCLUDE_FROM_ALL)

# Newer versions of CMake warn of untidy library paths unless they may tidy them.
install(CODE "if(POLICY CMP0207)\n  cmake_policy(SET CMP0207 NEW)\nendif()" ALL_COMPONENTS)

# What the system provides is left to the system.
install(RUNTIME_DEPENDENCY_SET runtime
  DESTINATION ${GRADATIM_RUNTIME_DIR}
  POST_EXCLUDE_REGEXES "^(/usr)?/lib(64)?/")
install(RUNTIME_DEPENDENCY_SET arrow
  DESTINATION ${GRADATIM_RUNTIME_DIR} COMPONENT arrow
  PRE_EXCLUDE_REGEXES "^libgradatim[._]"
  POST_EXCLUDE_REGEXES "^(/usr)?/lib(64)?/")

# Makes an installed target look for libraries in these folders of the tree, and nowhere else.
function(gradatim_search_relative target installed_in)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" COMPONENT "")
  if(NOT arg_COMPONENT)
    set(arg_COMPONENT ${CMAKE_INSTALL_DEFAULT_COMPONENT_NAME})
  endif()
  set(rpath)
  foreach(folder IN LISTS arg_UNPARSED_ARGUMENTS)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${installed_in})
    list(APPEND rpath "$ORIGIN/${folder}")
  endforeach()
  # The built file has room for this list too. Otherwise CMake would pad its run path with colons,
  # which make it search the current folder, and which CMake misreads if their number is even.
  set_target_properties(${target} PROPERTIES
    BUILD_WITH_INSTALL_RPATH ON
    INSTALL_RPATH_USE_LINK_PATH ON
    INSTALL_RPATH "${CMAKE_LIBRARY_OUTPUT_DIRECTORY};${rpath}")
  list(JOIN rpath ":" rpath)
  set(file "\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${installed_in}/$<TARGET_FILE_NAME:${target}>")
  install(CODE "file(RPATH_SET FILE \"${file}\" NEW_RPATH [[${rpath}]])" COMPONENT ${arg_COMPONENT})
endfunction()

if(LINUX)
  gradatim_search_relative(gradatim ${CMAKE_INSTALL_LIBDIR} ${GRADATIM_RUNTIME_DIR})
  gradatim_search_relative(gradatim_hub ${CMAKE_INSTALL_LIBDIR}
    ${CMAKE_INSTALL_LIBDIR} ${GRADATIM_RUNTIME_DIR})
  gradatim_search_relative(gradatim-cli ${CMAKE_INSTALL_BINDIR}
    ${CMAKE_INSTALL_LIBDIR} ${GRADATIM_RUNTIME_DIR})
  gradatim_search_relative(gradatim_arrow ${CMAKE_INSTALL_LIBDIR}
    ${CMAKE_INSTALL_LIBDIR} ${GRADATIM_RUNTIME_DIR} COMPONENT arrow)
  if(TARGET gradatim_cudnn)
    gradatim_search_relative(gradatim_cudnn ${CMAKE_INSTALL_LIBDIR} ${GRADATIM_RUNTIME_DIR})
  endif()
endif()

configure_package_config_file(cmake/GradatimConfig.cmake.in GradatimConfig.cmake
  INSTALL_DESTINATION ${package_dir}
  PATH_VARS GRADATIM_RUNTIME_DIR
  NO_SET_AND_CHECK_MACRO)
# A program written against one version works with every later one.
write_basic_package_version_file(GradatimConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT GradatimTargets NAMESPACE Gradatim:: DESTINATION ${package_dir})
install(FILES
  ${PROJECT_BINARY_DIR}/GradatimConfig.cmake
  ${PROJECT_BINARY_DIR}/GradatimConfigVersion.cmake
  DESTINATION ${package_dir})

# It finds the tree from where it lies.
set(pc_dir ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH pc_to_prefix /${pc_dir} /)
string(REGEX REPLACE "/$" "" pc_to_prefix ${pc_to_prefix})
configure_file(cmake/gradatim.pc.in gradatim.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/gradatim.pc DESTINATION ${pc_dir})

if(SKBUILD)
  # Beside the package, so that importing it loads none of our libraries.
  install(FILES python/gradatim_xla.py DESTINATION ${SKBUILD_PLATLIB_DIR})
  install(TARGETS gradatim_python LIBRARY DESTINATION .)
  gradatim_search_relative(gradatim_python . ${CMAKE_INSTALL_LIBDIR} ${GRADATIM_RUNTIME_DIR})
  find_package(Python REQUIRED COMPONENTS Interpreter)
  install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND [[${Python_EXECUTABLE}]]
    [[${PROJECT_SOURCE_DIR}/scripts/isolate_libraries.py]] \"\${CMAKE_INSTALL_PREFIX}\")")
endif()
