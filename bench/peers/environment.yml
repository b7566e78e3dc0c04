# What the peers run on. ./dev install-peers installs it, and Restate and Temporal's SDK beside it.
name: swarmflow-peers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pytorch=2.13.*=cpu*
  - numpy=2
  - nodejs=22
  - curl
  - temporalio-cli=1.7
