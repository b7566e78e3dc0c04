"""The training activities, for a worker that computes with JAX. docs/protocol.md is their contract."""

# Before JAX: conda-forge's builds of the two share Abseil, and the other order aborts the process.
import grpc  # noqa: F401
