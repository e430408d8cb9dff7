find_package(Crc32c CONFIG REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(gradatim_trainer STATIC ${sources})
gradatim_unity(gradatim_trainer)
target_link_libraries(gradatim_trainer PUBLIC gradatim_hub_internal PRIVATE Crc32c::crc32c)

# The program carries the XLA runner, so any Python that has JAX can serve it.
set(runner ${PROJECT_SOURCE_DIR}/python/gradatim_xla.py)
set(embed ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)
add_custom_command(OUTPUT xla_module.cpp
  COMMAND ${CMAKE_COMMAND} -DINPUT=${runner} -DOUTPUT=xla_module.cpp
          -DHEADER=trainer/xla/xla_server.h -DFUNCTION=gradatim::trainer::xla_module -P ${embed}
  DEPENDS ${embed} ${runner}
  VERBATIM)
target_sources(gradatim_trainer PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/xla_module.cpp)
set_property(SOURCE ${CMAKE_CURRENT_BINARY_DIR}/xla_module.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
# For `scripts/with-env python`.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/python)
file(CREATE_LINK ${runner} ${PROJECT_BINARY_DIR}/python/gradatim_xla.py SYMBOLIC)
