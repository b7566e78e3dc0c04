"""A layer's passes, compiled a layer at a time, so where a model is cut cannot change what XLA fuses."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from swarmflow.stages.arithmetic.layer import InvertibleLayer, Layer, Tensors

# What a layer keeps of a microbatch for going backward: a tree of arrays that jax.vjp made.
type Trace = Any
# The tokens to predict, and what each one's loss is multiplied by. Without that, the loss is their mean.
type Targets = tuple[Array, Array | None]


def _output(
    layer: Layer, weights: Tensors, fixed: Tensors, x: Array, targets: Targets | None, keys: Array | None
) -> Array:
    y = layer.forward(weights | fixed, x, keys)
    if targets is None:
        return y
    tokens, shares = targets
    logs = jnp.take_along_axis(jax.nn.log_softmax(y), tokens[..., None], -1)
    return -logs.mean() if shares is None else -(logs[..., 0] * shares).sum()


@partial(jax.jit, static_argnums=0)
def forward(layer: Layer, weights: Tensors, x: Array, targets: Targets | None) -> Array:
    """Gives the layer's output or, with `targets`, the loss. It drops nothing out."""
    return _output(layer, weights, {}, x, targets, None)


@partial(jax.jit, static_argnums=0)
def forward_traced(
    layer: Layer, weights: Tensors, fixed: Tensors, x: Array, targets: Targets | None, keys: Array | None
) -> tuple[Array, Trace]:
    """The layer finds `fixed` among its weights, and those get no gradient."""
    if jnp.issubdtype(x.dtype, jnp.integer):
        return jax.vjp(lambda weights, _: _output(layer, weights, fixed, x, targets, keys), weights, None)
    return jax.vjp(lambda weights, x: _output(layer, weights, fixed, x, targets, keys), weights, x)


@jax.jit
def backward(trace: Trace, dy: Array) -> tuple[Tensors, Array | None]:
    """Gives the gradients of the weights and, unless it was tokens, of the input."""
    gradients, dx = trace(dy)
    return gradients, dx


@partial(jax.jit, static_argnums=0)
def invert(layer: InvertibleLayer, weights: Tensors, y: Array, dy: Array) -> tuple[Array, Array, Tensors]:
    return layer.invert(weights, y, dy)


@jax.jit
def relative_error(found: Array, truth: Array) -> Array:
    return jnp.sqrt(jnp.square(found - truth).sum() / jnp.square(truth).sum())


@jax.jit
def norm_parts(tensors: Tensors) -> dict[str, Array]:
    """For each, a unit and its squared norm in that unit, which cannot overflow. TPUs have no float64."""

    def parts(tensor: Array) -> Array:
        unit = jnp.clip(jnp.abs(tensor).max(), 1e-30, 1e30)
        return jnp.stack([unit, jnp.square(tensor / unit).sum()])

    return {name: parts(tensor) for name, tensor in tensors.items()}
