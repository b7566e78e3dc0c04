"""A layer's weights and AdamW moments."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy.special import erfinv

from swarmflow.stages.arithmetic.layer import Parameter, Tensors
from swarmflow.stages.arithmetic.models import layers_of
from swarmflow.stages.config import Config
from swarmflow.stages.keyed_random import KeyedRandom

# What a stored tensor's name begins with: a weight's, its first moment's and its second moment's.
PREFIXES = ("", "adam.m/", "adam.v/")

type Floats = NDArray[np.float32]


@jax.jit
def _adam(state: list[Tensors], gradients: Tensors, by: dict[str, float]) -> list[Tensors]:
    weights, firsts, seconds = {}, {}, {}
    for name, weight in state[0].items():
        gradient = gradients[name] * by["factor"]
        firsts[name] = state[1][name] * by["beta1"] + gradient * by["rest1"]
        seconds[name] = state[2][name] * by["beta2"] + gradient * gradient * by["rest2"]
        spread = jnp.sqrt(seconds[name] / by["correction2"]) + by["eps"]
        kept = weight * by["decay"] if weight.ndim > 1 else weight
        weights[name] = kept - by["rate"] * firsts[name] / spread
    return [weights, firsts, seconds]


@jax.jit
def all_finite(tensors: Any) -> Array:
    """Of any tree of arrays."""
    return jnp.array([jnp.isfinite(tensor).all() for tensor in jax.tree.leaves(tensors)]).all()


def _initial(parameter: Parameter, random: KeyedRandom) -> Floats:
    # The inverse of the normal's distribution function, on the part of its range that [-2, 2] maps to.
    draws = erfinv(math.erf(2 / math.sqrt(2)) * (2 * random.uniform(parameter.count) - 1))
    values = draws * (math.sqrt(2) * parameter.spread) + parameter.mean
    return np.asarray(values, np.float32).reshape(parameter.shape)


class LayerState:
    """Empty until `initialize`, `restore` or `deserialize`. Arrays are replaced, and never changed."""

    def __init__(self, config: Config, index: int) -> None:
        self.layer = layers_of(config)[index]
        self.name = config.model.layer_names[index]
        self.parameters = self.layer.parameters()
        self._optimizer = config.optimizer
        self._state: list[Tensors] = []  # In the order of PREFIXES.

    @property
    def weights(self) -> Tensors:
        return self._state[0]

    def initialize(self, seed: int) -> None:
        named = {f"{self.name}.{parameter.name}": parameter for parameter in self.parameters}
        self.restore(lambda name, _: _initial(named[name], KeyedRandom.of(seed, name)), with_moments=False)

    def restore(self, find: Callable[[str, tuple[int, ...]], Floats], *, with_moments: bool) -> None:
        """`find` gives the tensor with a stored name and a shape."""

        def value(prefix: str, parameter: Parameter) -> Floats:
            if prefix and not with_moments:
                return np.zeros(parameter.shape, np.float32)
            return find(f"{prefix}{self.name}.{parameter.name}", parameter.shape)

        self._state = jax.device_put(
            [{p.name: value(prefix, p) for p in self.parameters} for prefix in PREFIXES]
        )

    def stored(self) -> dict[str, Array]:
        """Weights and then moments, by their names in a checkpoint. Later updates leave them as they are."""
        return {
            f"{prefix}{self.name}.{parameter.name}": tensors[parameter.name]
            for prefix, tensors in zip(PREFIXES, self._state, strict=True)
            for parameter in self.parameters
        }

    def serialize(self) -> bytes:
        return b"".join(map(self.to_bytes, self._state))

    def deserialize(self, data: bytes) -> None:
        self._state = list(self._split(data, len(PREFIXES)))

    def to_bytes(self, tensors: Tensors) -> bytes:
        return b"".join(np.asarray(tensors[parameter.name]).tobytes() for parameter in self.parameters)

    def parse_gradient(self, data: bytes) -> Tensors:
        return next(self._split(data, 1))

    def update(self, step: int, learning_rate: float, gradients: Tensors, factor: float) -> None:
        beta1, beta2 = self._optimizer.betas
        scalars = {
            "factor": factor,
            "beta1": beta1,
            "beta2": beta2,
            "rest1": 1 - beta1,
            "rest2": 1 - beta2,
            "correction2": 1 - beta2 ** (step + 1),
            "eps": self._optimizer.eps,
            "decay": 1 - learning_rate * self._optimizer.weight_decay,
            "rate": learning_rate / (1 - beta1 ** (step + 1)),
        }
        # Waiting makes a device's failure show here, while the old version is still held.
        updated = _adam(self._state, gradients, {name: float(value) for name, value in scalars.items()})
        self._state = jax.block_until_ready(updated)  # type: ignore[no-untyped-call]

    def digest(self) -> int:
        digest = 0
        for parameter in self.parameters:
            bits = np.asarray(self.weights[parameter.name]).view(np.int32)
            digest = (digest * 1_000_003 + int(bits.sum(dtype=np.int64))) % (1 << 64)
        return digest

    def finite(self) -> bool:
        return all(bool(all_finite(tensors)) for tensors in self._state)

    def _split(self, data: bytes, copies: int) -> Iterator[Tensors]:
        if len(data) != 4 * copies * sum(parameter.count for parameter in self.parameters):
            raise ValueError("a layer's values have the wrong size")
        for values in np.frombuffer(data, np.float32).reshape(copies, -1):
            parts = np.split(values, np.cumsum([parameter.count for parameter in self.parameters])[:-1])
            pairs = zip(self.parameters, parts, strict=True)
            yield jax.device_put({parameter.name: part.reshape(parameter.shape) for parameter, part in pairs})
