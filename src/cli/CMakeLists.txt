find_package(CLI11 2.4 CONFIG REQUIRED)
find_package(yaml-cpp 0.8 CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(gradatim-cli ${sources})
gradatim_unity(gradatim-cli)
set_target_properties(gradatim-cli PROPERTIES OUTPUT_NAME gradatim)
target_link_libraries(gradatim-cli PRIVATE
  gradatim_trainer CLI11::CLI11 yaml-cpp::yaml-cpp)
# Only the Python tests run it, and they use the release build.
set_target_properties(gradatim-cli PROPERTIES EXCLUDE_FROM_ALL ${GRADATIM_SANITIZE})
