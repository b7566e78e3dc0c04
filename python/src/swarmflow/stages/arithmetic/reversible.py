"""The reversible transformer. tests/golden/README.md gives its maths."""

import math
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from swarmflow.stages.arithmetic import operations
from swarmflow.stages.arithmetic.layer import InvertibleLayer, Layer, Parameter, Tensors
from swarmflow.stages.config import ModelConfig


@dataclass(frozen=True)
class Embed(Layer):
    vocab: int
    context: int
    width: int

    def parameters(self) -> list[Parameter]:
        return [
            Parameter("token", (self.vocab, self.width), 0.02),
            Parameter("position", (self.context, self.width), 0.02),
        ]

    def forward(self, weights: Tensors, x: Array, keys: Array | None) -> Array:
        return weights["token"][x] + weights["position"][: x.shape[1]]


@dataclass(frozen=True)
class Head(Layer):
    vocab: int
    width: int
    precision: str

    def parameters(self) -> list[Parameter]:
        out = operations.linear_parameters("out", self.width, self.vocab, 1 / math.sqrt(self.width))
        return operations.norm_parameters("norm", self.width) + out

    def forward(self, weights: Tensors, x: Array, keys: Array | None) -> Array:
        return operations.linear(weights, "out", operations.normalize(weights, "norm", x), self.precision)


@dataclass(frozen=True)
class Block(InvertibleLayer):
    """y1 = x1 + f(x2) and y2 = x2 + g(y1), where one of `f` and `g` is "attn" and the other "mlp"."""

    half: int
    heads: int
    head_size: int
    widening: int
    depth: int
    normed: bool
    precision: str
    f: str
    g: str

    def parameters(self) -> list[Parameter]:
        def linear(name: str, inputs: int, outputs: int) -> list[Parameter]:
            spread = math.sqrt(2 / (self.depth * inputs)) / operations.TRUNCATED_DEVIATION
            return operations.linear_parameters(name, inputs, outputs, spread)

        def norm(name: str) -> list[Parameter]:
            return operations.norm_parameters(name, self.half) if self.normed else []

        inner, wide = self.heads * self.head_size, self.widening * self.half
        return [
            *norm("attn.norm"),
            *linear("attn.query", self.half, inner),
            *linear("attn.key", self.half, inner),
            *linear("attn.value", self.half, inner),
            *linear("attn.out", inner, self.half),
            *norm("mlp.norm"),
            *linear("mlp.up", self.half, wide),
            *linear("mlp.down", wide, self.half),
        ]

    def forward(self, weights: Tensors, x: Array, keys: Array | None) -> Array:
        x1, x2 = jnp.split(x, 2, -1)
        y1 = x1 + self._branch(self.f, weights, x2)
        return jnp.concatenate([y1, x2 + self._branch(self.g, weights, y1)], -1)

    def invert(self, weights: Tensors, y: Array, dy: Array) -> tuple[Array, Array, Tensors]:
        # Inverting evaluates g and f anyway, so the gradients come from those same evaluations.
        (y1, y2), (dy1, dy2) = jnp.split(y, 2, -1), jnp.split(dy, 2, -1)
        g_value, g_gradients, g_pull = self._pull_back(self.g, weights, y1, dy2)
        x2, dx1 = y2 - g_value, dy1 + g_pull
        f_value, f_gradients, f_pull = self._pull_back(self.f, weights, x2, dx1)
        x, dx = jnp.concatenate([y1 - f_value, x2], -1), jnp.concatenate([dx1, dy2 + f_pull], -1)
        return x, dx, f_gradients | g_gradients

    def _pull_back(self, branch: str, weights: Tensors, x: Array, dy: Array) -> tuple[Array, Tensors, Array]:
        own = {name: weight for name, weight in weights.items() if name.startswith(branch)}
        value, pull = jax.vjp(partial(self._branch, branch), own, x)
        gradients, dx = pull(dy)
        return value, gradients, dx

    def _branch(self, branch: str, weights: Tensors, x: Array) -> Array:
        if self.normed:
            x = operations.normalize(weights, f"{branch}.norm", x)
        if branch == "attn":
            return self._attend(weights, x)
        hidden = jax.nn.gelu(operations.linear(weights, "mlp.up", x, self.precision), approximate=True)
        return operations.linear(weights, "mlp.down", hidden, self.precision)

    def _attend(self, weights: Tensors, x: Array) -> Array:
        rows, time, _ = x.shape
        query, key, value = (
            operations.linear(weights, f"attn.{name}", x, self.precision).reshape(rows, time, self.heads, -1)
            for name in ("query", "key", "value")
        )
        return operations.linear(
            weights, "attn.out", operations.attend(query, key, value, self.precision), self.precision
        )


def make_layers(model: ModelConfig, precision: str) -> list[Layer]:
    shape = (model.width // 2, model.heads, model.head_size, model.widening, model.layers)
    even = Block(*shape, normed=model.norm == "pre", precision=precision, f="mlp", g="attn")
    odd = Block(*shape, normed=model.norm == "pre", precision=precision, f="attn", g="mlp")
    blocks = [odd if index % 2 else even for index in range(model.layers)]
    return [
        Embed(model.vocab, model.context, model.width),
        *blocks,
        Head(model.vocab, model.width, precision),
    ]
