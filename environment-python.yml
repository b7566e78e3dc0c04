# What the Python package in python/ needs to run, and to be tested and linted. ./dev installs it on demand.
name: swarmflow-python
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - jax=0.10
  - jaxlib=0.10.*=cpu*
  - numpy=2
  - scipy=1
  - grpcio=1.78
  - protobuf=6.33
  # Tools
  - pip
  - setuptools>=77
  - binutils
  - patchelf
  - pytest=9
  - biome=2
  - ruff=0.16
  - mypy=1.20
  - types-protobuf=7
