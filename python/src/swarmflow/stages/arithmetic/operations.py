"""What the models have in common. A linear map or a norm may lack its bias."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from swarmflow.stages.arithmetic.layer import Parameter, Tensors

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


def attend(
    query: Array,
    key: Array,
    value: Array,
    precision: str,
    drop: Callable[[Array], Array] = lambda shares: shares,
) -> Array:
    """Causal attention over [batch, time, heads, size], which gives [batch, time, heads * size]."""
    rows, time, _, size = query.shape
    scores = _product("bqhc,bkhc->bhqk", query, key, precision) / math.sqrt(size)
    shares = drop(jax.nn.softmax(jnp.where(jnp.tri(time, dtype=bool), scores, -jnp.inf)))
    return _product("bhqk,bkhc->bqhc", shares, value, precision).reshape(rows, time, -1)


def dropout(x: Array, keys: Array, rate: float) -> Array:
    """With the mask of docs/internals/backends.md, from one key for each sample."""
    bits = (jnp.arange(x[0].size, dtype=jnp.uint32) * jnp.uint32(0x9E3779B9)) ^ keys[:, None]
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * jnp.uint32(factor)
    kept = jax.lax.bitcast_convert_type(bits, jnp.int32) >= int(rate * 2**32) - 2**31
    return jnp.where(kept.reshape(x.shape), x * (1 / (1 - rate)), 0)
