pkg_check_modules(curl REQUIRED IMPORTED_TARGET libcurl>=7.87)
pkg_check_modules(crypto REQUIRED IMPORTED_TARGET libcrypto>=3)
pkg_check_modules(icu REQUIRED IMPORTED_TARGET icu-uc>=70)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8>=10.40)
find_package(yaml-cpp 0.8 CONFIG REQUIRED)

gradatim_layer(hub INTO gradatim_hub LINKS nlohmann_json::nlohmann_json
  PkgConfig::crypto PkgConfig::curl PkgConfig::icu PkgConfig::pcre2 yaml-cpp::yaml-cpp)
# These bring the names of two kinds of value into scope, which clash with those of other files.
set_property(SOURCE jinja/lexer.cpp jinja/expression_parser.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
