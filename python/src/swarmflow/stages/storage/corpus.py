"""A prepared run's tokens."""

import numpy as np
from numpy.typing import NDArray

from swarmflow.stages.config import Config
from swarmflow.stages.errors import InputError
from swarmflow.stages.keyed_random import KeyedRandom
from swarmflow.stages.storage.token_files import TokenReader
from swarmflow.v1.stage_pb2 import RunIdentity, TokenFile


def _tokens_of(config: Config, run: RunIdentity) -> TokenFile:
    if run.HasField("tokens"):
        return run.tokens
    return TokenFile(path=config.data.path, count=run.data.size, width=1, fingerprint=run.data)


class DataSplit:
    """Samples come from the front. Evenly spaced windows of the rest, or of a file, are validated on."""

    def __init__(self, config: Config, run: RunIdentity) -> None:
        self._context, self._rows = config.model.context, config.batch.microbatch_size
        self.training, self.held_out, self._first = _tokens_of(config, run).count, run.validation.count, 0
        if not run.HasField("validation"):
            self.held_out = int(self.training * config.data.validation_fraction)
            self.training = self._first = self.training - self.held_out
        self._available = max(self.held_out - 1, 0) // self._context
        self.windows = min(self._available, max(config.eval_max_tokens // self._context, 1))

    def validation_starts(self, batch: int) -> list[int]:
        windows = range(batch * self._rows, min(self.windows, (batch + 1) * self._rows))
        if not windows:
            raise ValueError("there is no such validation batch")
        return [self._first + self._available * window // self.windows * self._context for window in windows]


class Corpus:
    """Safe on any thread. Raises InputError if the data is too short, or is not what `run` describes."""

    def __init__(self, config: Config, run: RunIdentity) -> None:
        self._config = config
        self._window = config.model.context + 1
        self._split = DataSplit(config, run)
        self._training = TokenReader(_tokens_of(config, run), config.model.vocab)
        self._validation = (
            TokenReader(run.validation, config.model.vocab) if run.validation.path else self._training
        )
        self._check_length()

    def check_vocabulary(self) -> None:
        for reader in dict.fromkeys((self._training, self._validation)):
            reader.check_beginning()

    def training_batch(self, step: int, microbatch: int, draw: int) -> NDArray[np.int32]:
        tokens = self._training.read(self._training_starts(step, microbatch, draw), self._window)
        self._training.expect(self._training_starts(step + 1, microbatch, 0), self._window)
        return tokens

    def validation_batch(self, batch: int) -> NDArray[np.int32]:
        return self._validation.read(self._split.validation_starts(batch), self._window)

    def _training_starts(self, step: int, microbatch: int, draw: int) -> list[int]:
        random = KeyedRandom.of(self._config.seed, "samples").branch(step)
        if draw:
            random = random.branch(~draw)
        rows, choices = self._config.batch.microbatch_size, self._split.training - self._config.model.context
        return [int(bits) % choices for bits in random.bits(microbatch * rows, rows)]

    def _check_length(self) -> None:
        data, split = self._config.data, self._split
        if split.training < self._window:
            raise InputError(
                f"the data {data.path} is too short: {split.training} of its tokens are for training, and "
                f"one sample takes {self._window}; use more data, or lower model.context"
            )
        if (data.validation_fraction > 0 or data.validation_path) and split.windows == 0:
            raise InputError(
                f"the data {data.validation_path or data.path} is too short: {split.held_out} of its "
                f"tokens are for validation, and one sample takes {self._window}; use more data, or set "
                "data.validation_fraction higher or to 0"
            )
