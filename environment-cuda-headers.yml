# NVIDIA's headers, which every build needs. `scripts/with-env` installs these packages without
# their dependencies, which are NVIDIA's large libraries.
name: gradatim-cuda-headers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-cudart-dev_linux-64=13.0
  - libcublas-dev=13.1
  # cublasLt.h includes these two.
  - cuda-crt-dev_linux-64=13.0
  - cuda-cccl_linux-64=13.0
  # cuDNN's front end includes these two.
  - libcudnn-dev=9
  - cuda-nvrtc-dev=13.0
  # No package has only the header of NCCL, so this one brings its library too.
  - nccl=2.29
