"""The formats of docs/internals/formats.md, written again without the worker's code."""

import json

import numpy as np

from support.processes import ROOT

LEVELS = {"uint8": 255, "uint16": 65535}
_MASK = (1 << 64) - 1


def read_safetensors(path):
    data = path.read_bytes()
    length = int.from_bytes(data[:8], "little")
    header = json.loads(data[8 : 8 + length])
    header.pop("__metadata__", None)
    kinds = {"F32": "<f4", "I32": "<i4", "I64": "<i8"}
    return {
        name: np.frombuffer(data[8 + length :][slice(*entry["data_offsets"])], kinds[entry["dtype"]]).reshape(
            entry["shape"]
        )
        for name, entry in header.items()
    }


def write_safetensors(path, tensors):
    header, offset = {}, 0
    for name, tensor in tensors.items():
        header[name] = {
            "dtype": "F32",
            "shape": tensor.shape,
            "data_offsets": [offset, offset + tensor.nbytes],
        }
        offset += tensor.nbytes
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + b"".join(t.tobytes() for t in tensors.values()))


GOLDEN = read_safetensors(ROOT / "tests/golden/case-a.safetensors")


def parameter_names(layer, norm="none"):
    """In the layer's order."""
    if layer == "embed":
        return ["embed.token", "embed.position"]
    maps = ["attn.norm", "attn.query", "attn.key", "attn.value", "attn.out", "mlp.norm", "mlp.up", "mlp.down"]
    maps = (
        ["norm", "out"] if layer == "head" else [each for each in maps if norm == "pre" or "norm" not in each]
    )
    return [f"{layer}.{name}.{part}" for name in maps for part in ("weight", "bias")]


def golden_values(kind, layer):
    """A layer's "weights", "grads", "stepped" or "stepped3", joined as they are sent."""
    return np.concatenate([GOLDEN[f"{kind}/{name}"].ravel() for name in parameter_names(layer)])


def mix(state, index):
    bits = (state + (index + 1) * 0x9E3779B97F4A7C15) & _MASK
    bits = ((bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    bits = ((bits ^ (bits >> 27)) * 0x94D049BB133111EB) & _MASK
    return bits ^ (bits >> 31)


def key_of(seed, purpose):
    for letter in purpose.encode():
        seed = mix(seed, letter)
    return seed


def sample_start(seed, step, row, choices, draw=0):
    """`row` counts through all of the step's microbatches."""
    key = mix(key_of(seed, "samples"), step)
    return mix(mix(key, ~draw & _MASK) if draw else key, row) % choices


def pack(values, format):
    if format == "bfloat16":
        bits = values.view(np.uint32)
        return ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype("<u2").tobytes()
    if format not in LEVELS:
        return values.astype(format).tobytes()
    offset = values.min(-1, keepdims=True)
    scale = values.max(-1, keepdims=True) - offset
    with np.errstate(invalid="ignore"):
        codes = np.nan_to_num(np.floor((values - offset) / scale * LEVELS[format] + 0.5))
    return offset.tobytes() + scale.tobytes() + codes.astype(format).tobytes()


def unpack(data, format, shape):
    if format == "bfloat16":
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
    if format not in LEVELS:
        return np.frombuffer(data, format).astype(np.float32).reshape(shape)
    ranges = 8 * shape[0] * shape[1]
    offset, scale = np.frombuffer(data[:ranges], np.float32).reshape(2, shape[0], shape[1], 1)
    codes = np.frombuffer(data[ranges:], format).astype(np.float32).reshape(shape)
    return codes * scale / LEVELS[format] + offset
