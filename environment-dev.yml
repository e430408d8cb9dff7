# What `make test`, `make lint` and `make bench` need beyond environment.yml: the references that
# results are checked against, the benchmark peers, and the linters.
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
  - peft
  - nanobind
  - jax
  - jaxlib=*=cpu*
  - clang-22  # clang-tidy needs its built-in headers
  - clang-tools=22
  - ruff
  - mypy
  - pip
  - pip:
      - expecttest  # for PyTorch's OpInfo suite
