"""GPT-2."""

import math
from dataclasses import dataclass
from functools import partial

import jax
from jax import Array

from swarmflow.stages.arithmetic import operations
from swarmflow.stages.arithmetic.layer import TIED, Layer, Parameter, Tensors
from swarmflow.stages.arithmetic.operations import linear_parameters, norm_parameters
from swarmflow.stages.config import ModelConfig

_SPREAD = 0.02 / operations.TRUNCATED_DEVIATION


@dataclass(frozen=True)
class _Part(Layer):
    model: ModelConfig
    precision: str

    def _kept(self, parameters: list[Parameter]) -> list[Parameter]:
        return [each for each in parameters if self.model.bias or not each.name.endswith(".bias")]

    def _drop(self, keys: Array | None, mask: int, x: Array) -> Array:
        return x if keys is None else operations.dropout(x, keys[mask], self.model.dropout)


@dataclass(frozen=True)
class Embed(_Part):
    @property
    def masks(self) -> int:
        return 1

    def parameters(self) -> list[Parameter]:
        return [
            Parameter("token", (self.model.vocab, self.model.width), _SPREAD),
            Parameter("position", (self.model.context, self.model.width), _SPREAD),
        ]

    def forward(self, weights: Tensors, x: Array, keys: Array | None) -> Array:
        return self._drop(keys, 0, weights["token"][x] + weights["position"][: x.shape[1]])


@dataclass(frozen=True)
class Block(_Part):
    @property
    def masks(self) -> int:
        return 3

    def parameters(self) -> list[Parameter]:
        width, inner = self.model.width, self.model.heads * self.model.head_size
        wide, residual_spread = self.model.widening * width, _SPREAD / math.sqrt(2 * self.model.layers)
        return self._kept(
            [
                *norm_parameters("attn.norm", width),
                *linear_parameters("attn.qkv", width, 3 * inner, _SPREAD),
                *linear_parameters("attn.out", inner, width, residual_spread),
                *norm_parameters("mlp.norm", width),
                *linear_parameters("mlp.up", width, wide, _SPREAD),
                *linear_parameters("mlp.down", wide, width, residual_spread),
            ]
        )

    def forward(self, weights: Tensors, x: Array, keys: Array | None) -> Array:
        linear = partial(operations.linear, weights, precision=self.precision)
        qkv = linear("attn.qkv", operations.normalize(weights, "attn.norm", x))
        query, key, value = (qkv.reshape(*x.shape[:2], 3, self.model.heads, -1)[:, :, i] for i in range(3))
        mixed = operations.attend(query, key, value, self.precision, partial(self._drop, keys, 0))
        y = x + self._drop(keys, 1, linear("attn.out", mixed))
        hidden = jax.nn.gelu(linear("mlp.up", operations.normalize(weights, "mlp.norm", y)), approximate=True)
        return y + self._drop(keys, 2, linear("mlp.down", hidden))


@dataclass(frozen=True)
class Head(_Part):
    def parameters(self) -> list[Parameter]:
        out = Parameter("out.weight", (self.model.vocab, self.model.width), _SPREAD)
        return self._kept(norm_parameters("norm", self.model.width)) + (
            [] if self.model.tie_embeddings else [out]
        )

    def forward(self, weights: Tensors, x: Array, keys: Array | None) -> Array:
        out = {"out.weight": weights[TIED if self.model.tie_embeddings else "out.weight"]}
        return operations.linear(out, "out", operations.normalize(weights, "norm", x), self.precision)


def make_layers(model: ModelConfig, precision: str) -> list[Layer]:
    return [Embed(model, precision), *[Block(model, precision)] * model.layers, Head(model, precision)]
