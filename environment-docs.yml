# What `make docs` needs. It stands alone: the site is made from the sources, with no C++ build.
name: gradatim-docs
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - mkdocs=1.6
  - mkdocs-material
  - mkdocstrings-python
  - ruff  # to wrap long Python signatures
  - doxygen
