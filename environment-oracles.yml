# Other people's code that tests/oracles checks Swarmflow against. ./dev test-oracles installs it.
name: swarmflow-oracles
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pytorch=2.13.*=cpu*
  - transformers=5.17
  - tokenizers=0.23
  - tensorboard=2.20
  - playwright-python=1.58
  - setuptools=81 # TensorBoard imports pkg_resources.
  - pytest=9
  - pip
  # conda-forge's builds of these are older than this transformers.
  - pip:
      - peft==0.22.0
      - trl==1.21.0
