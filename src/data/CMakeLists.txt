find_package(ZLIB REQUIRED)
pkg_check_modules(arrow REQUIRED IMPORTED_TARGET arrow-csv parquet>=21)

gradatim_layer(data INTO gradatim_hub EXCEPT arrow_module.cpp
  LINKS nlohmann_json::nlohmann_json ZLIB::ZLIB)

# libgradatim_arrow.so. It is opened by name, so no link would have it built.
add_library(gradatim_arrow MODULE arrow_module.cpp)
add_dependencies(gradatim_hub gradatim_arrow)
target_link_libraries(gradatim_arrow PRIVATE
  gradatim gradatim_internal nlohmann_json::nlohmann_json PkgConfig::arrow)
set_target_properties(gradatim_arrow PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
