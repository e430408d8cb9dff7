# Everything needed to build and run Gradatim. `scripts/with-env` creates it.
name: gradatim
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cxx-compiler
  - cmake
  - ninja
  - ccache
  - mold
  - pkg-config
  - patchelf
  - llvmdev=22
  - onednn=*=omp*
  - nlohmann_json
  - cli11
  - yaml-cpp
  - fmt
  - pcre2
  - icu
  - libarrow=*=*cpu
  - libparquet
  - libcurl
  - openssl
  - xxhash
  - libcrc32c
  - libzip
  - dlpack
  - openmpi
  - zlib
  - zstd
  - gtest
  - gmock
