"""What the conformance suite's small tensors cannot show of the JAX worker's arithmetic."""

import os
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest

from support.reference import GOLDEN, pack, unpack
from swarmflow.stages.arithmetic import wire


@pytest.mark.parametrize("format", ["uint8", "uint16"])
@pytest.mark.parametrize(("name", "axis"), [("batch", 0), ("seq", 1)])
def test_the_quantizer_gives_the_golden_codes_to_the_bit(format, name, axis):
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


LARGE_PASS = """
import hashlib, os, sys
os.sched_setaffinity(0, map(int, sys.argv[1:]))
from swarmflow.stages.arithmetic import device, passes, reversible
import jax, numpy as np
device.prepare_process()
block = reversible.Block(128, 4, 32, 4, 4, True, "float32", "mlp", "attn")
random = np.random.default_rng(0)
weights = {each.name: random.normal(0, 0.1, each.shape).astype("f") for each in block.parameters()}
y, dy = random.normal(size=(2, 32, 128, 256)).astype("f")
found = passes.invert(block, weights, y, dy)
found = jax.tree.leaves([found, passes.norm_parts({"x": found[0]})])
print(hashlib.sha256(b"".join(np.asarray(each).tobytes() for each in found)).hexdigest())
"""


def test_a_large_pass_gives_the_same_bits_on_one_core_and_on_all():
    cores = [str(core) for core in os.sched_getaffinity(0)]
    if len(cores) < 2:
        pytest.skip("it needs two cores")

    one, every = (
        subprocess.check_output([sys.executable, "-c", LARGE_PASS, *own]) for own in (cores[:1], cores)
    )

    assert one == every != b""
