"""GPT-2."""

import math
from dataclasses import dataclass

import jax
from jax import Array

from swarmflow.stages.arithmetic import operations
from swarmflow.stages.arithmetic.layer import Layer, Parameter, Tensors
from swarmflow.stages.arithmetic.operations import linear_parameters, norm_parameters
from swarmflow.stages.config import ModelConfig

_SPREAD = 0.02 / operations.TRUNCATED_DEVIATION


@dataclass(frozen=True)
class _Part(Layer):
    model: ModelConfig
    precision: str

    def _kept(self, parameters: list[Parameter]) -> list[Parameter]:
        kept = [each for each in parameters if self.model.bias or not each.name.endswith(".bias")]
        return operations.with_lora(self.model, kept)


@dataclass(frozen=True)
class Embed(_Part):
    @property
    def masks(self) -> int:
        return 1

    def parameters(self) -> list[Parameter]:
        token = Parameter("token", (self.model.vocab, self.model.width), _SPREAD)
        return self._kept([token, Parameter("position", (self.model.context, self.model.width), _SPREAD)])

    def forward(self, weights: Tensors, x: Array, keys: Array | None) -> Array:
        run = operations.Pass(self.model, self.precision, weights, keys)
        return run.drop(weights["token"][x].astype("float32") + weights["position"][run.positions(x)])


@dataclass(frozen=True)
class Block(_Part):
    @property
    def masks(self) -> int:
        return 7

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
        run = operations.Pass(self.model, self.precision, weights, keys)
        qkv = run.project("attn.qkv", operations.normalize(weights, "attn.norm", x))
        query, key, value = (qkv.reshape(*x.shape[:2], 3, self.model.heads, -1)[:, :, i] for i in range(3))
        mixed = run.attend(query, key, value)
        y = x + run.drop(run.project("attn.out", mixed))
        hidden = jax.nn.gelu(
            run.project("mlp.up", operations.normalize(weights, "mlp.norm", y)), approximate=True
        )
        return y + run.drop(run.project("mlp.down", hidden))


@dataclass(frozen=True)
class Head(_Part):
    def parameters(self) -> list[Parameter]:
        out = Parameter("out.weight", (self.model.vocab, self.model.width), _SPREAD)
        return self._kept(
            norm_parameters("norm", self.model.width) + ([] if self.model.shares_tied_weight else [out])
        )

    def forward(self, weights: Tensors, x: Array, keys: Array | None) -> Array:
        return operations.Pass(self.model, self.precision, weights, keys).logits(
            operations.normalize(weights, "norm", x)
        )


def make_layers(model: ModelConfig, precision: str) -> list[Layer]:
    return [Embed(model, precision), *[Block(model, precision)] * model.layers, Head(model, precision)]
