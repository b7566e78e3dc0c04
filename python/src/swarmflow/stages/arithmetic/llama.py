"""The Llama family, with Qwen2's biases, Qwen3's norm on each head, and Mistral's sliding window."""

import math
from dataclasses import dataclass

import jax
from jax import Array

from swarmflow.stages.arithmetic import operations
from swarmflow.stages.arithmetic.layer import Layer, Parameter, Tensors
from swarmflow.stages.config import ModelConfig

_SPREAD = 0.02 / operations.TRUNCATED_DEVIATION


def _norm(name: str, width: int) -> list[Parameter]:
    return [Parameter(f"{name}.weight", (width,), mean=1)]


def _map(name: str, inputs: int, outputs: int, spread: float, bias: bool = False) -> list[Parameter]:
    return operations.linear_parameters(name, inputs, outputs, spread)[: 1 + bias]


@dataclass(frozen=True)
class _Part(Layer):
    model: ModelConfig
    precision: str

    def _normalize(self, weights: Tensors, name: str, x: Array) -> Array:
        return operations.rms_norm(x, weights[f"{name}.weight"], self.model.norm_eps)


@dataclass(frozen=True)
class Embed(_Part):
    def parameters(self) -> list[Parameter]:
        return operations.with_lora(
            self.model, [Parameter("token", (self.model.vocab, self.model.width), _SPREAD)]
        )

    def forward(self, weights: Tensors, x: Array, keys: Array | None) -> Array:
        return weights["token"][x].astype("float32")


@dataclass(frozen=True)
class Block(_Part):
    @property
    def masks(self) -> int:
        return 8

    def parameters(self) -> list[Parameter]:
        model = self.model
        width, size, residual_spread = model.width, model.head_size, _SPREAD / math.sqrt(2 * model.layers)
        parameters = [
            *_norm("attn.norm", width),
            *_map("attn.query", width, model.heads * size, _SPREAD, model.qkv_bias),
            *_map("attn.key", width, model.kv_heads * size, _SPREAD, model.qkv_bias),
            *_map("attn.value", width, model.kv_heads * size, _SPREAD, model.qkv_bias),
            *(_norm("attn.query_norm", size) + _norm("attn.key_norm", size) if model.qk_norm else []),
            *_map("attn.out", model.heads * size, width, residual_spread),
            *_norm("mlp.norm", width),
            *_map("mlp.gate", width, model.mlp_width, _SPREAD),
            *_map("mlp.up", width, model.mlp_width, _SPREAD),
            *_map("mlp.down", model.mlp_width, width, residual_spread),
        ]
        return operations.with_lora(model, parameters)

    def forward(self, weights: Tensors, x: Array, keys: Array | None) -> Array:
        run = operations.Pass(self.model, self.precision, weights, keys)
        normal = self._normalize(weights, "attn.norm", x)

        def by_head(name: str) -> Array:
            heads = run.project(name, normal).reshape(*x.shape[:2], -1, self.model.head_size)
            return (
                self._normalize(weights, f"{name}_norm", heads) if f"{name}_norm.weight" in weights else heads
            )

        query, key = (
            operations.rotate(by_head(name), run.positions(x), self.model)
            for name in ("attn.query", "attn.key")
        )
        y = x + run.project("attn.out", run.attend(query, key, by_head("attn.value")))
        normal = self._normalize(weights, "mlp.norm", y)
        hidden = jax.nn.silu(run.project("mlp.gate", normal)) * run.project("mlp.up", normal)
        return y + run.project("mlp.down", hidden)


@dataclass(frozen=True)
class Head(_Part):
    def parameters(self) -> list[Parameter]:
        out = (
            [] if self.model.shares_tied_weight else _map("out", self.model.width, self.model.vocab, _SPREAD)
        )
        return operations.with_lora(self.model, _norm("norm", self.model.width) + out)

    def forward(self, weights: Tensors, x: Array, keys: Array | None) -> Array:
        return operations.Pass(self.model, self.precision, weights, keys).logits(
            self._normalize(weights, "norm", x)
        )


def make_layers(model: ModelConfig, precision: str) -> list[Layer]:
    return [Embed(model, precision), *[Block(model, precision)] * model.layers, Head(model, precision)]
