# What `make cuda` adds: the libraries that a step on a GPU opens, and the headers of cuDNN's C++
# front end. The driver comes from the system.
name: gradatim-cuda
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-version=13.0
  - libcublas
  - libcudnn>=9.19,<10
  - nccl>=2.27,<3
  - cuda-cudart
  - cuda-nvrtc
  - python=3.12
  - pip
  - pip:
      - nvidia-cudnn-frontend==1.35.1
