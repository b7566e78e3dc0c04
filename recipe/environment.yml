# What ./dev package builds the recipe with.
name: swarmflow-package
channels:
  - conda-forge
  - nodefaults
dependencies:
  - rattler-build=0.63
  - patchelf
