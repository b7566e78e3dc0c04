"""The training activities, for a worker that computes with JAX. docs/protocol.md is their contract."""
