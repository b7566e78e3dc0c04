"""Files whose ids are sampled where they lie: bytes of text, .npy, and the .bin of llm.c or nanoGPT."""

import io
import math
import posixpath
import re
import threading

import numpy as np
from numpy.typing import NDArray

from swarmflow.stages.config import Config, DataConfig
from swarmflow.stages.errors import InputError
from swarmflow.stages.storage.fingerprint import expect_unchanged
from swarmflow.stages.storage.store import Ranges, is_object_url, store_of
from swarmflow.v1.stage_pb2 import TokenFile

_HEADER_BYTES = 4096
_SCAN_PIECE = 4 << 20
_SCAN_LIMIT = 256 << 20
_NPY_MAGIC = b"\x93NUMPY"
_LLMC_WIDTHS = {(20240520, 1): 2, (20240801, 7): 4}  # By magic number and version.
_LLMC_HEADER_BYTES = 1024
# Compressed files, archives and tables.
_PACKED = re.compile(
    rb"\x1f\x8b\x08|\x28\xb5\x2f\xfd|\xfd7zXZ\0|\x04\x22\x4d\x18|PK\x03\x04|7z\xbc\xaf|PAR1\x15|ARROW1\0|%PDF-1\.|BZh.1AY&SY|.{99}\0.{157}ustar",
    re.DOTALL,
)


def needs_converting(path: str) -> InputError:
    return InputError(
        f"a JAX worker cannot convert {path}; start the run with a swarmflow-worker on its queue, "
        "or make a token file with `swarmctl data prepare`"
    )


def _open(path: str) -> Ranges:
    try:
        return store_of(path).open_ranges(path)
    except OSError as error:
        if store_of(path).names_in(path):
            raise needs_converting(path) from None
        if is_object_url(path):
            raise
        raise InputError(
            f"cannot read the data file {path}: {error.strerror}; it must be a regular file"
        ) from None


def _npy_layout(head: bytes) -> tuple[int, int, int]:
    stream = io.BytesIO(head)
    first = np.lib.format.read_magic(stream) == (1, 0)
    shape, by_column, kind = (
        np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
    )(stream)
    if not re.fullmatch(r"\|u1|<[ui][248]", kind.str) or (by_column and len(shape) > 1):
        raise ValueError("it must hold little-endian whole numbers, row by row")
    return stream.tell(), math.prod(shape), kind.itemsize


def _layout(path: str, head: bytes, size: int, data: DataConfig) -> tuple[int, int, int]:
    """The offset, the count and the width."""
    ending = posixpath.splitext(path)[1].lower()
    magic, version, count = (int.from_bytes(head[at : at + 4], "little") for at in (0, 4, 8))
    is_npy, is_llmc = head.startswith(_NPY_MAGIC), any(magic == known for known, _ in _LLMC_WIDTHS)
    if _PACKED.match(head):
        raise ValueError("it is compressed, or is an archive or a table")
    if data.format == "tokens" or (
        data.format == "auto" and (is_npy or is_llmc or ending in (".npy", ".bin"))
    ):
        if is_npy or ending == ".npy":
            return _npy_layout(head)
        if is_llmc and (magic, version) not in _LLMC_WIDTHS:
            raise ValueError(f"it has version {version} of llm.c's format")
        return (
            (_LLMC_HEADER_BYTES, count, _LLMC_WIDTHS[magic, version]) if is_llmc else (0, (size + 1) // 2, 2)
        )
    is_jsonl = data.format == "jsonl" or (data.format == "auto" and ending in (".jsonl", ".ndjson", ".json"))
    if is_jsonl or data.tokenizer != "byte":
        raise needs_converting(path)
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise ValueError("it is in UTF-16, and must be in UTF-8")
    mark = 3 if head.startswith(b"\xef\xbb\xbf") else 0
    return mark, size - mark, 1


def describe(path: str, config: Config) -> TokenFile:
    """Raises InputError for a file that is damaged, or that would have to be tokenized."""
    file = _open(path)
    size = file.fingerprint.size
    if size == 0:
        raise InputError(f"the data {path} is empty; give a file with text in it")
    try:
        head = file.read([0], min(size, _HEADER_BYTES))
        offset, count, width = _layout(path, head, size, config.data)
        wide = np.frombuffer(head[: len(head) // 4 * 4], "<u4")
        looks_wide = len(wide) >= 64 and 0 < wide.max() < 1 << 16
        if (offset, width) == (0, 2) and (looks_wide or config.model.vocab > 1 << 16):
            raise ValueError("it has no header, and its ids seem to have more than 16 bits")
        beside, own = f"{path}.tokenizer.json", config.data.tokenizer_file
        if store_of(beside).size_of(beside) and (
            not own or store_of(own).read(own) != store_of(beside).read(beside)
        ):
            raise ValueError(f"it was made with {beside}, and data.tokenizer is another")
        if offset + count * width != size:
            raise ValueError(f"it ends at byte {size}, and should at byte {offset + count * width}")
    except ValueError as error:
        raise InputError(
            f"the data file {path} cannot be used: {error}; `swarmctl data inspect` says more"
        ) from None
    return TokenFile(path=path, offset=offset, count=count, width=width, fingerprint=file.fingerprint)


class TokenReader:
    """Refuses a file that has changed, and an id beyond the vocabulary. Safe on any thread."""

    def __init__(self, file: TokenFile, vocab: int) -> None:
        if file.width not in (1, 2, 4, 8) or file.offset + file.count * file.width > file.fingerprint.size:
            raise InputError(f"the run's description of {file.path} does not fit the file")
        self._file, self._vocab = file, vocab
        self._lock = threading.Lock()
        self._opened: Ranges | None = None
        self._unchanged()

    def read(self, starts: list[int], length: int) -> NDArray[np.int32]:
        data = self._unchanged().read(self._offsets(starts), length * self._file.width)
        self._unchanged()
        ids = np.frombuffer(data, f"<u{self._file.width}").reshape(len(starts), length)
        if int(ids.max()) >= self._vocab:
            row, column = np.argwhere(ids >= self._vocab)[0]
            index = starts[row] + int(column)
            raise InputError(
                f"the data file {self._file.path} has the id {ids[row, column]} at token {index} "
                f"(byte {self._offsets([index])[0]}), and model.vocab is {self._vocab}; "
                "raise it to the size of the data's vocabulary"
            )
        return ids.astype(np.int32)

    def expect(self, starts: list[int], length: int) -> None:
        self._unchanged().expect(self._offsets(starts), length * self._file.width)

    def check_beginning(self) -> None:
        """Checks the ids in the first 256 MiB. The rest are checked as they are read."""
        width = self._file.width
        count = min(self._file.count, _SCAN_LIMIT // width) if self._vocab < 256**width else 0
        for start in range(0, count, _SCAN_PIECE // width):
            self.read([start], min(_SCAN_PIECE // width, count - start))

    def _offsets(self, starts: list[int]) -> list[int]:
        return [self._file.offset + start * self._file.width for start in starts]

    def _unchanged(self) -> Ranges:
        with self._lock:
            if not self._opened or self._opened.touched():
                opened = _open(self._file.path)
                expect_unchanged("the data file", self._file.path, self._file.fingerprint, opened.fingerprint)
                self._opened = opened
            return self._opened
