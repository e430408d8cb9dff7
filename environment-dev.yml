# What `make test`, `make lint` and `make bench` need beyond environment.yml: the references that
# results are checked against, the benchmark peers, the linters, and what the simulated GPU uses.
name: gradatim-dev
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytest
  - pytorch-cpu
  - torchvision
  - transformers
  - accelerate  # for PEFT
  - lightning  # for the example in the manual
  - tensorboard  # to read the event files
  - pyarrow-core=*=*cpu  # pip's has a copy of Abseil that crashes conda-forge's JAX
  - libparquet
  - nanobind
  - jax
  - jaxlib=*=cpu*
  - clang-22  # clang-tidy needs its built-in headers
  - clang-tools=22
  - ruff
  - mypy
  - libboost-devel  # fibers for the simulated GPU's threads
  - cuda-nvcc-tools=13.0  # ptxas
  - pip
  - pip:
      - peft>=0.19.1  # conda-forge's is too old to load every adapter in transformers 5
      - bitsandbytes  # conda-forge's brings CUDA
      - expecttest  # for PyTorch's OpInfo suite
      - nvidia-cudnn-frontend==1.35.1  # headers, to build and lint the wrapper
