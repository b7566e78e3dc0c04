"""A layer's weights and AdamW moments."""

import math
from dataclasses import dataclass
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
    return jnp.array([jnp.isfinite(tensor).all() for tensor in jax.tree.leaves(tensors)], bool).all()


def _initial(parameter: Parameter, random: KeyedRandom) -> Floats:
    # The inverse of the normal's distribution function, on the part of its range that [-2, 2] maps to.
    draws = 2 * random.uniform(parameter.count) - 1
    normal = erfinv(math.erf(2 / math.sqrt(2)) * draws) * (math.sqrt(2) * parameter.spread)
    values = (draws * parameter.spread if parameter.uniform else normal) + parameter.mean
    return np.asarray(values, np.float32).reshape(parameter.shape)


def _join(parameters: list[Parameter], tensors: Tensors) -> bytes:
    return b"".join(np.asarray(tensors[parameter.name]).tobytes() for parameter in parameters)


@dataclass(frozen=True)
class Gradient:
    parameters: list[Parameter]
    values: Tensors

    def serialize(self) -> bytes:
        return _join(self.parameters, self.values)


class LayerState:
    """The weights are missing until `initialize` or `set_tensor`. Arrays are replaced, and never changed."""

    def __init__(self, config: Config, index: int) -> None:
        self.layer = layers_of(config)[index]
        self.name = config.model.layer_names[index]
        self.parameters = [each for each in self.layer.parameters() if not each.frozen]
        self.frozen: Tensors = {}
        self._optimizer, self._seed = config.optimizer, config.seed
        zeros = jax.device_put({each.name: np.zeros(each.shape, np.float32) for each in self.parameters})
        self._state: list[Tensors] = [{}, zeros, dict(zeros)]  # The weights, and the two moments.

    @property
    def weights(self) -> Tensors:
        return self._state[0]

    def initialize(self) -> None:
        for each in self.parameters:
            random = KeyedRandom.of(self._seed, f"{self.name}.{each.name}")
            self.weights[each.name] = jax.device_put(_initial(each, random))

    def set_tensor(self, index: int, data: bytes) -> None:
        part, place = divmod(index, len(self.parameters))
        name, shape = self.parameters[place].name, self.parameters[place].shape
        self._state[part][name] = jax.device_put(np.frombuffer(data, np.float32).reshape(shape))

    def set_frozen(self, index: int, data: bytes) -> None:
        parameter = [each for each in self.layer.parameters() if each.frozen][index]
        values = np.frombuffer(data, jnp.dtype(parameter.frozen))
        self.frozen[parameter.name] = jax.device_put(values.reshape(parameter.shape))

    def serialize(self) -> bytes:
        return b"".join(_join(self.parameters, tensors) for tensors in self._state)

    def parse_gradient(self, data: bytes) -> Gradient:
        ends = np.cumsum([0, *(each.count for each in self.parameters)])
        if len(data) != 4 * ends[-1]:
            raise ValueError("a layer's values have the wrong size")
        pairs = zip(self.parameters, np.split(np.frombuffer(data, np.float32), ends[1:])[:-1], strict=True)
        return Gradient(
            self.parameters, jax.device_put({each.name: part.reshape(each.shape) for each, part in pairs})
        )

    def update(self, step: int, learning_rate: float, gradient: Gradient, factor: float) -> None:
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
        updated = _adam(self._state, gradient.values, {name: float(value) for name, value in scalars.items()})
        self._state = jax.block_until_ready(updated)  # type: ignore[no-untyped-call]

    def digest(self) -> int:
        digest = 0
        for parameter in self.parameters:
            bits = np.asarray(self.weights[parameter.name]).view(np.int32)
            digest = (digest * 1_000_003 + int(bits.sum(dtype=np.int64))) % (1 << 64)
        return digest

    def finite(self) -> bool:
        return all(bool(all_finite(tensors)) for tensors in self._state)
