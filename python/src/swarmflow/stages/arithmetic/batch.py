"""A microbatch's tokens, as TokenBatch in activities/backends/values.h."""

from dataclasses import dataclass

import jax
import numpy as np
from jax import Array

from swarmflow.stages.arithmetic.layer import POSITIONS, Tensors
from swarmflow.stages.arithmetic.passes import Targets
from swarmflow.v1.backend_pb2 import BackendCall


@dataclass(frozen=True)
class Batch:
    rows: int
    time: int
    # A stage in the middle of the model may get neither of these.
    inputs: Array | None
    targets: Targets | None
    fixed: Tensors  # What every layer finds among its weights.

    @classmethod
    def of(cls, call: BackendCall, context: int) -> "Batch":
        if not call.tokens:
            return cls(call.rows, context, None, None, {})
        tokens = np.array(call.tokens, np.int32).reshape(call.rows, -1)
        shares = np.array(call.weights, np.float32).reshape(call.rows, -1) if call.weights else None
        fixed = (
            {POSITIONS: np.array(call.positions, np.int32).reshape(call.rows, -1)} if call.positions else {}
        )
        return cls(
            call.rows, tokens.shape[1] - 1, *jax.device_put((tokens[:, :-1], (tokens[:, 1:], shares), fixed))
        )
