file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(gradatim_trainer STATIC ${sources})
target_link_libraries(gradatim_trainer PUBLIC gradatim_hub)
