file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(gradatim_generate STATIC ${sources})
gradatim_unity(gradatim_generate)
target_link_libraries(gradatim_generate PUBLIC gradatim_data)
