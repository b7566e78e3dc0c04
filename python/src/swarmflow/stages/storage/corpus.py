"""A run's data, whose tokens are bytes."""

import threading

import numpy as np
from numpy.typing import NDArray

from swarmflow.stages.config import Config
from swarmflow.stages.errors import InputError
from swarmflow.stages.keyed_random import KeyedRandom
from swarmflow.stages.storage.fingerprint import expect_unchanged
from swarmflow.stages.storage.store import Ranges, is_object_url, store_of
from swarmflow.v1.stage_pb2 import Fingerprint

_SCAN_PIECE = 4 << 20
_SCAN_LIMIT = 256 << 20


class DataSplit:
    """Samples come from the front. Evenly spaced windows of the rest are validated on."""

    def __init__(self, config: Config, tokens: int) -> None:
        self._context, self._rows = config.model.context, config.batch.microbatch_size
        self.held_out = int(tokens * config.data.validation_fraction)
        self.training = tokens - self.held_out
        self._available = max(self.held_out - 1, 0) // self._context
        self.windows = min(self._available, max(config.eval_max_tokens // self._context, 1))

    def validation_starts(self, batch: int) -> list[int]:
        windows = range(batch * self._rows, min(self.windows, (batch + 1) * self._rows))
        if not windows:
            raise ValueError("there is no such validation batch")
        return [
            self.training + self._available * window // self.windows * self._context for window in windows
        ]


class Corpus:
    """Safe on any thread. Raises InputError if the file is too short, or is not what `expected` describes."""

    def __init__(self, config: Config, expected: Fingerprint | None = None) -> None:
        self._config = config
        self._path = config.data.path
        self._window = config.model.context + 1
        self._lock = threading.Lock()
        self._file = self._open()
        self.fingerprint = self._file.fingerprint
        if expected is not None:
            expect_unchanged("the data file", self._path, expected, self.fingerprint)
        self._split = DataSplit(config, self.fingerprint.size)
        self._check_length()

    def check_vocabulary(self) -> None:
        size = min(self.fingerprint.size, _SCAN_LIMIT) if self._config.model.vocab < 256 else 0
        for start in range(0, size, _SCAN_PIECE):
            self._read([start], min(_SCAN_PIECE, size - start))

    def training_batch(self, step: int, microbatch: int, draw: int) -> NDArray[np.int32]:
        tokens = self._read(self._training_starts(step, microbatch, draw), self._window)
        self._file.expect(self._training_starts(step + 1, microbatch, 0), self._window)
        return tokens

    def validation_batch(self, batch: int) -> NDArray[np.int32]:
        return self._read(self._split.validation_starts(batch), self._window)

    def _training_starts(self, step: int, microbatch: int, draw: int) -> list[int]:
        random = KeyedRandom.of(self._config.seed, "samples").branch(step)
        if draw:
            random = random.branch(~draw)
        rows, choices = self._config.batch.microbatch_size, self._split.training - self._config.model.context
        return [int(bits) % choices for bits in random.bits(microbatch * rows, rows)]

    def _read(self, starts: list[int], length: int) -> NDArray[np.int32]:
        data = self._unchanged().read(starts, length)
        self._unchanged()
        tokens = np.frombuffer(data, np.uint8).astype(np.int32).reshape(len(starts), length)
        vocab = self._config.model.vocab
        if tokens.max() >= vocab:
            row, column = np.argwhere(tokens >= vocab)[0]
            raise InputError(
                f"the data file {self._path} has byte value {tokens[row, column]} at offset "
                f"{starts[row] + column}, and model.vocab is {vocab}; set it to 256"
            )
        return tokens

    def _open(self) -> Ranges:
        try:
            return store_of(self._path).open_ranges(self._path)
        except OSError as error:
            if is_object_url(self._path):
                raise
            raise InputError(
                f"cannot read the data file {self._path}: {error.strerror}; "
                "data.path or --data must name a regular file"
            ) from None

    def _unchanged(self) -> Ranges:
        with self._lock:
            if self._file.touched():
                file = self._open()
                expect_unchanged("the data file", self._path, self.fingerprint, file.fingerprint)
                self._file = file
            return self._file

    def _check_length(self) -> None:
        size, split = self.fingerprint.size, self._split
        if size == 0:
            raise InputError(f"the data file {self._path} is empty; give one with text in it")
        if split.training < self._window:
            raise InputError(
                f"the data file {self._path} is too short: {split.training} of its {size} bytes are for "
                f"training, and one sample takes {self._window}; use more data, or lower model.context"
            )
        if self._config.data.validation_fraction > 0 and split.windows == 0:
            raise InputError(
                f"the data file {self._path} is too short: {split.held_out} of its {size} bytes are held out "
                f"for validation, and one sample takes {self._window}; use more data, or set "
                "data.validation_fraction higher or to 0"
            )
