"""Serves a worker or swarmctl, as its child. activities/data/data_program.h describes the messages."""

import json
import os
import struct
import sys
from array import array
from pathlib import Path
from typing import Any, BinaryIO

from swarmflow.data import hub
from swarmflow.data.errors import InputError
from swarmflow.data.reading import Reader, Request
from swarmflow.data.tokenizer import Tokenizer


class Session:
    def __init__(self, output: BinaryIO) -> None:
        self._output = output
        self._tokenizer: Tokenizer | None = None

    def send(self, kind: bytes, payload: bytes = b"") -> None:
        self._output.write(kind + struct.pack("<I", len(payload)) + payload)
        if kind in b"PRX":
            self._output.flush()

    def text(self, text: str) -> None:
        self.send(b"T", text.encode())

    def ids(self, ids: list[int]) -> None:
        self.send(b"I", array("I", ids).tobytes())

    def end(self, is_example: bool) -> None:
        self.send(b"E" if is_example else b"D")

    def progress(self, done: int) -> None:
        self.send(b"P", str(done).encode())

    def answer(self, do: str, **asked: Any) -> Any:
        if do == "download":
            return hub.download(**asked)
        if do == "open":
            self._tokenizer = Tokenizer(Path(asked["folder"]), asked["name"], asked["native"])
            return None
        if do == "read":
            return Reader(Request(**asked), self._tokenizer, self).read()
        assert self._tokenizer is not None
        if do == "decode":
            return self._tokenizer.decode_after(asked["before"], asked["ids"])
        return {"ids": self._tokenizer.encode_prompt(**asked), "ends": self._tokenizer.ends_of_generation()}


def main() -> None:
    os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "TRANSFORMERS_VERBOSITY": "error"}
    # Nothing that a library prints may come between the messages.
    session = Session(os.fdopen(os.dup(sys.stdout.fileno()), "wb"))
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    for line in sys.stdin.buffer:
        try:
            session.send(b"R", json.dumps(session.answer(**json.loads(line))).encode())
        except InputError as error:
            session.send(b"X", str(error).encode(errors="backslashreplace"))


if __name__ == "__main__":
    main()
