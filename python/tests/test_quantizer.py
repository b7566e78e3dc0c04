"""The JAX worker's quantiser, against swarm-jax's own."""

import jax.numpy as jnp
import numpy as np
import pytest

from support.reference import GOLDEN, pack, unpack
from swarmflow.stages.arithmetic import wire


@pytest.mark.parametrize("format", ["uint8", "uint16"])
@pytest.mark.parametrize(("name", "axis"), [("batch", 0), ("seq", 1)])
def test_it_gives_the_golden_codes_to_the_bit(format, name, axis):
    levels = float(wire.FORMATS[format])

    parts = wire.quantize(GOLDEN["quant/input"], levels, format, axis)

    found = [*parts, wire.restore(*parts, levels)]
    for part, tensor in zip(("offset", "scale", "codes", "restored"), found, strict=True):
        assert np.array_equal(tensor, GOLDEN[f"quant/{format}.{name}.{part}"]), part


@pytest.mark.parametrize("format", wire.FORMATS)
def test_a_large_tensor_is_packed_as_the_protocol_says(format):
    random = np.random.default_rng(1)
    values = (random.normal(size=(8, 64, 256)) * 10 ** random.uniform(-7, 3, (8, 64, 1))).astype(np.float32)

    data = wire.pack(jnp.asarray(values), format)

    assert data == pack(values, format)
    assert np.array_equal(wire.unpack(data, format, values.shape), unpack(data, format, values.shape))
