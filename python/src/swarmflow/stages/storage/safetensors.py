"""Reads and writes safetensors files of float32, byte for byte as the C++ worker does."""

import json
import math
from collections.abc import Buffer, Iterator, Mapping

import numpy as np
from jax import Array
from numpy.typing import NDArray

from swarmflow.stages.errors import InputError
from swarmflow.stages.storage.store import store_of

_MAX_HEADER_BYTES = 100_000_000  # The format's own limit.

type Named = Mapping[str, Array | NDArray[np.float32]]


def serialize(tensors: Named) -> Iterator[Buffer]:
    header: dict[str, object] = {"__metadata__": {"format": "pt", "swarmflow_format": "1"}}
    offset = 0
    for name, tensor in tensors.items():
        header[name] = {
            "dtype": "F32",
            "shape": tensor.shape,
            "data_offsets": [offset, offset + tensor.nbytes],
        }
        offset += tensor.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    for tensor in tensors.values():
        yield np.asarray(tensor).tobytes()


class SafetensorsFile:
    """Raises InputError for anything but a whole file with what is asked for."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.data = store_of(path).read(path)
        self._entries: dict[str, tuple[str, tuple[int, ...], memoryview]] = {}
        try:
            self._parse_header()
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"{path} is not a whole safetensors file: {error}") from None

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """In the header's order."""
        return {name: shape for name, (_, shape, _) in self._entries.items()}

    def floats(self, name: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
        if name not in self._entries:
            raise InputError(f"{self.path} has no tensor {name}, which the model needs")
        kind, found, data = self._entries[name]
        if kind != "F32":
            raise InputError(f"{self.path} has {name} as {kind:.20}; convert it to F32")
        if found != shape:
            raise InputError(
                f"{self.path} has {name} with shape {list(found)}, and the model needs {list(shape)}"
            )
        if len(data) != (needed := 4 * math.prod(shape)):
            raise InputError(f"{self.path} has {len(data)} bytes for {name}, whose shape takes {needed}")
        return np.frombuffer(data, np.float32).reshape(shape)

    def _parse_header(self) -> None:
        if len(self.data) < 8:
            raise ValueError(f"it has only {len(self.data)} bytes")
        length = int.from_bytes(self.data[:8], "little")
        if length > min(len(self.data) - 8, _MAX_HEADER_BYTES):
            raise ValueError(f"its header claims {length} bytes")
        header, rest = json.loads(self.data[8 : 8 + length]), memoryview(self.data)[8 + length :]
        if not isinstance(header, dict):
            raise ValueError("its header is not a JSON object")
        header.pop("__metadata__", None)
        for name, fields in header.items():
            begin, end = fields["data_offsets"]
            if not 0 <= begin <= end <= len(rest):
                raise ValueError(f"tensor {name:.100} lies beyond its end")
            self._entries[name] = str(fields["dtype"]), tuple(fields["shape"]), rest[begin:end]
