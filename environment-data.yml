# What swarmflow-data needs to read, tokenize and download. ./dev installs it beside environment.yml.
name: swarmflow-data
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - transformers=5.17
  - tokenizers=0.23
  - huggingface_hub=1
  - jinja2=3
  - polars=1
  - backports.zstd=1
