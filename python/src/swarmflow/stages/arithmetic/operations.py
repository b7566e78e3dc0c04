"""What the models have in common. A linear map or a norm may lack its bias."""

import math
from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from swarmflow.stages.arithmetic.layer import POSITIONS, TIED, Parameter, Tensors
from swarmflow.stages.config import ModelConfig

TRUNCATED_DEVIATION = 0.87962566103423978  # Of a unit normal that is restricted to [-2, 2].

_NORM_EPSILON = 1e-5


def _product(subscripts: str, left: Array, right: Array, precision: str) -> Array:
    # Unless asked for the highest precision, TPUs and GPUs round float32 factors to fewer bits.
    exactness = jax.lax.Precision.HIGHEST if precision == "float32" else jax.lax.Precision.DEFAULT
    product = jnp.einsum(subscripts, left.astype(precision), right.astype(precision), precision=exactness)
    return product.astype(jnp.float32)


def linear(weights: Tensors, name: str, x: Array, precision: str) -> Array:
    rows = x.reshape(-1, x.shape[-1])
    y = _product("ri,oi->ro", rows, weights[f"{name}.weight"], precision) + weights.get(f"{name}.bias", 0)
    return y.reshape(*x.shape[:-1], -1)


def normalize(weights: Tensors, name: str, x: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    scaled = centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + _NORM_EPSILON)
    return scaled * weights[f"{name}.weight"] + weights.get(f"{name}.bias", 0)


def linear_parameters(name: str, inputs: int, outputs: int, spread: float) -> list[Parameter]:
    return [Parameter(f"{name}.weight", (outputs, inputs), spread), Parameter(f"{name}.bias", (outputs,))]


def norm_parameters(name: str, width: int) -> list[Parameter]:
    return [Parameter(f"{name}.weight", (width,), mean=1), Parameter(f"{name}.bias", (width,))]


def with_lora(model: ModelConfig, parameters: list[Parameter]) -> list[Parameter]:
    """With LoRA, freezes them all, and adds an adapter for each map that is a target."""
    lora = model.lora
    if not lora.rank:
        return parameters
    adapters = []
    for each in parameters:
        if (name := each.name.removesuffix(".weight")) in lora.targets:
            outputs, inputs = each.shape
            adapters.append(Parameter(f"{name}.lora_a", (lora.rank, inputs), inputs**-0.5, uniform=True))
            adapters.append(Parameter(f"{name}.lora_b", (outputs, lora.rank)))
    return adapters + [
        replace(each, frozen=lora.base_precision if len(each.shape) > 1 else "float32") for each in parameters
    ]


def rms_norm(x: Array, weight: Array, epsilon: float) -> Array:
    return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + epsilon) * weight


def rotate(x: Array, positions: Array, model: ModelConfig) -> Array:
    """Rotary positions for [batch, time, heads, size]. Channel i is paired with channel i + size / 2."""
    plain = model.rope_base ** (-np.arange(0, model.head_size, 2) / model.head_size)
    turns = model.rope_context * plain / (2 * math.pi)
    unscaled = np.clip(
        (turns - model.rope_low_factor) / (model.rope_high_factor - model.rope_low_factor), 0, 1
    )
    frequencies = (plain * (unscaled + (1 - unscaled) / model.rope_factor)).astype(np.float32)
    angles = positions[:, :, None, None] * frequencies
    cos, sin, (first, second) = jnp.cos(angles), jnp.sin(angles), jnp.split(x, 2, -1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


def attend(
    query: Array,
    key: Array,
    value: Array,
    precision: str,
    drop: Callable[[Array], Array] = lambda shares: shares,
    allowed: Array | None = None,
) -> Array:
    """Causal attention over [batch, time, heads, size], which gives [batch, time, heads * size]."""
    rows, time, _, size = query.shape
    scores = _product("bqhc,bkhc->bhqk", query, key, precision) / math.sqrt(size)
    allowed = jnp.tri(time, dtype=bool) if allowed is None else allowed
    shares = drop(jax.nn.softmax(jnp.where(allowed, scores, -jnp.inf)))
    return _product("bhqk,bkhc->bqhc", shares, value, precision).reshape(rows, time, -1)


def dropout(x: Array, keys: Array, rate: float) -> Array:
    """With the mask of docs/internals/backends.md, from one key for each sample."""
    bits = (jnp.arange(x[0].size, dtype=jnp.uint32) * jnp.uint32(0x9E3779B9)) ^ keys[:, None]
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * jnp.uint32(factor)
    kept = jax.lax.bitcast_convert_type(bits, jnp.int32) >= int(rate * 2**32) - 2**31
    return jnp.where(kept.reshape(x.shape), x * (1 / (1 - rate)), 0)


class Pass:
    """The operations that depend on the run or on the batch, for one microbatch in one layer."""

    def __init__(self, model: ModelConfig, precision: str, weights: Tensors, keys: Array | None) -> None:
        self._model, self._precision, self._weights, self._keys = model, precision, weights, keys
        self._masks = 0

    def positions(self, x: Array) -> Array:
        return self._weights.get(POSITIONS, jnp.arange(x.shape[1])[None])

    def drop(self, x: Array, rate: float | None = None) -> Array:
        rate = self._model.dropout if rate is None else rate
        if self._keys is None or not rate:
            return x
        self._masks += 1
        return dropout(x, self._keys[self._masks - 1], rate)

    def project(self, name: str, x: Array) -> Array:
        """A linear map, with its adapter if it has one."""
        y, lora = linear(self._weights, name, x, self._precision), self._model.lora
        if f"{name}.lora_a" not in self._weights:
            return y
        x = self.drop(x, lora.dropout)
        for part in ("lora_a", "lora_b"):
            x = linear({"map.weight": self._weights[f"{name}.{part}"]}, "map", x, self._precision)
        return y + lora.alpha / lora.rank * x

    def logits(self, x: Array) -> Array:
        weight = self._weights[TIED if self._model.shares_tied_weight else "out.weight"]
        return linear({"out.weight": weight}, "out", x, self._precision)

    def attend(self, query: Array, key: Array, value: Array) -> Array:
        """Keys and values may have fewer heads, each for a group of the queries' heads."""
        if (group := query.shape[2] // key.shape[2]) > 1:
            key, value = jnp.repeat(key, group, 2), jnp.repeat(value, group, 2)
        places = np.arange(query.shape[1])
        distance = places[:, None] - places
        allowed = jnp.asarray((distance >= 0) & (distance < (self._model.sliding_window or math.inf)))
        if POSITIONS in self._weights:
            allowed &= distance <= self._weights[POSITIONS][:, None, :, None]
        return attend(query, key, value, self._precision, self.drop, allowed)
