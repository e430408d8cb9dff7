find_package(ZLIB REQUIRED)
pkg_check_modules(arrow REQUIRED IMPORTED_TARGET arrow-csv parquet>=21)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/arrow_module[.]cpp$")
add_library(gradatim_data STATIC ${sources})
gradatim_unity(gradatim_data)
target_link_libraries(gradatim_data PUBLIC gradatim_hub PRIVATE ZLIB::ZLIB)

# libgradatim_arrow.so. It is opened by name, so no link would have it built.
add_library(gradatim_arrow MODULE arrow_module.cpp)
add_dependencies(gradatim_data gradatim_arrow)
target_link_libraries(gradatim_arrow PRIVATE
  gradatim gradatim_internal nlohmann_json::nlohmann_json PkgConfig::arrow)
set_target_properties(gradatim_arrow PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
