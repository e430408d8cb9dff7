pkg_check_modules(curl REQUIRED IMPORTED_TARGET libcurl>=7.87)
pkg_check_modules(crypto REQUIRED IMPORTED_TARGET libcrypto>=3)
pkg_check_modules(icu REQUIRED IMPORTED_TARGET icu-uc>=70)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8>=10.40)
find_package(yaml-cpp 0.8 CONFIG REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(gradatim_hub STATIC ${sources})
gradatim_unity(gradatim_hub)
# These bring the names of two kinds of value into scope, which clash with those of other files.
set_property(SOURCE jinja/lexer.cpp jinja/expression_parser.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(gradatim_hub
  PUBLIC gradatim gradatim_internal nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::crypto PkgConfig::curl PkgConfig::icu PkgConfig::pcre2
    yaml-cpp::yaml-cpp)
