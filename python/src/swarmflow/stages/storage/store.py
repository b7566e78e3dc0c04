"""Where data and checkpoints are kept. Everything is safe on any thread, and every failure is an OSError."""

from collections.abc import Buffer, Iterable, Sequence
from typing import Protocol

from swarmflow.stages.storage.files import FileStore
from swarmflow.v1.stage_pb2 import Fingerprint


class Ranges(Protocol):
    """A file that may be far larger than memory, read in pieces."""

    fingerprint: Fingerprint  # As it was when opened.

    def touched(self) -> bool:
        """Whether it must be opened again, and what has been read from it must be doubted."""

    def read(self, starts: Sequence[int], length: int) -> bytes:
        """`length` bytes from each of `starts`, joined."""

    def expect(self, starts: Sequence[int], length: int) -> None:
        """Says what will be read soon."""


class Store(Protocol):
    def size_of(self, file: str) -> int | None:
        """None if there is no such file."""

    def read(self, file: str) -> bytes: ...

    def open_ranges(self, file: str) -> Ranges: ...

    def write(self, file: str, parts: Iterable[Buffer]) -> None:
        """The file appears whole and durable, or not at all. Makes the folders above it."""

    def names_in(self, folder: str) -> list[str]:
        """A missing folder is empty."""

    def delete(self, path: str) -> None:
        """Deletes a file, or a folder with all in it, if it exists."""


def is_object_url(path: str) -> bool:
    return path.startswith("s3://")


def store_of(path: str) -> Store:
    if not is_object_url(path):
        return FileStore()
    try:
        from swarmflow.stages.storage.s3 import object_store
    except ImportError as error:
        raise OSError(f"{path} needs boto3 ({error}); install swarmflow-jax-worker[s3]") from None
    return object_store()
