"""The formats in which a [batch, time, width] tensor crosses a layer boundary."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# The highest code of each, or 0 for a floating-point format.
FORMATS = {"float32": 0, "float16": 0, "bfloat16": 0, "uint16": 65535, "uint8": 255}


@partial(jax.jit, static_argnames=("format", "axis"))
def quantize(values: Array, levels: float, format: str, axis: int = -1) -> tuple[Array, Array, Array]:
    """Gives offsets, scales and codes. The default axis, a token's channels, shows no token its future."""
    offset = values.min(axis, keepdims=True)
    scale = values.max(axis, keepdims=True) - offset
    # Equal values give 0 / 0, and code 0 restores them exactly. A value that is not finite also gets code 0,
    # and comes back as not finite through the scale.
    codes = jnp.floor(_divide(values - offset, scale) * levels + 0.5)
    return offset, scale, jnp.where(jnp.isfinite(codes), codes, 0).astype(format)


@jax.jit
def restore(offset: Array, scale: Array, codes: Array, levels: float) -> Array:
    return _divide(codes.astype(jnp.float32) * scale, levels) + offset


def _divide(values: Array, divisor: Array | float) -> Array:
    """XLA would multiply by the reciprocal of a divisor that it sees broadcast, which rounds differently."""
    spread: Array = jax.lax.optimization_barrier(jnp.broadcast_to(divisor, values.shape))  # type: ignore[no-untyped-call]
    return values / spread


def _encode(values: Array, format: str) -> tuple[Array, ...]:
    levels = FORMATS[format]
    return quantize(values, float(levels), format) if levels else (values.astype(format),)


def _decode(parts: tuple[Array, ...], format: str) -> Array:
    levels = FORMATS[format]
    values: Array = restore(*parts, float(levels)) if levels else parts[0].astype(jnp.float32)
    return values


def round_trip(values: Array, format: str) -> Array:
    """The very bits of unpack(pack(values)), for a boundary within one worker."""
    return values if format == "float32" else _decode(_encode(values, format), format)


def pack(values: Array, format: str) -> bytes:
    """An integer format has each token's offset, then each token's scale, both as float32, then the codes."""
    return b"".join(np.asarray(part).tobytes() for part in _encode(values, format))


def unpack(data: bytes, format: str, shape: tuple[int, int, int]) -> Array:
    ranges = [(np.dtype(np.float32), (shape[0], shape[1], 1))] * (2 if FORMATS[format] else 0)
    layout = [*ranges, (jnp.dtype(format), shape)]
    needed = sum(kind.itemsize * math.prod(sizes) for kind, sizes in layout)
    if len(data) != needed:
        raise ValueError(f"a tensor from another worker has {len(data)} bytes, and should have {needed}")
    parts, offset = [], 0
    for kind, sizes in layout:
        part = np.frombuffer(data, kind, math.prod(sizes), offset).reshape(sizes)
        parts.append(jax.device_put(part))
        offset += part.nbytes
    return _decode(tuple(parts), format)
