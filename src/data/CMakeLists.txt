find_package(ZLIB REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(gradatim_data STATIC ${sources})
gradatim_unity(gradatim_data)
target_link_libraries(gradatim_data PUBLIC gradatim_hub PRIVATE ZLIB::ZLIB)
