"""The store that is a file system."""

import contextlib
import errno
import os
import secrets
import shutil
import stat
import weakref
from collections.abc import Buffer, Iterable, Sequence
from pathlib import Path

from swarmflow.stages.storage.fingerprint import fingerprint_of


def _open_regular(file: str) -> int:
    descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)  # Or a named pipe would wait for a writer.
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "not a regular file", file)
    return descriptor


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make_folders(folder: Path) -> None:
    if not folder.is_dir():
        _make_folders(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


class FileRanges:
    def __init__(self, file: str) -> None:
        self._descriptor = _open_regular(file)
        weakref.finalize(self, os.close, self._descriptor)
        self._opened = self._stamp()
        self.fingerprint = fingerprint_of(self._opened[0], lambda start, length: self.read([start], length))

    def _stamp(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def touched(self) -> bool:
        return self._stamp() != self._opened

    def read(self, starts: Sequence[int], length: int) -> bytes:
        return b"".join(os.pread(self._descriptor, length, start) for start in starts)

    def expect(self, starts: Sequence[int], length: int) -> None:
        pass


class FileStore:
    def size_of(self, file: str) -> int | None:
        return os.path.getsize(file) if os.path.isfile(file) else None

    def read(self, file: str) -> bytes:
        with open(_open_regular(file), "rb") as opened:
            return opened.read()

    def open_ranges(self, file: str) -> FileRanges:
        return FileRanges(file)

    def write(self, file: str, parts: Iterable[Buffer]) -> None:
        folder = Path(file).parent
        temporary = folder / f".{secrets.token_hex(8)}.partial"
        try:
            _make_folders(folder)
            with temporary.open("xb") as out:
                out.writelines(parts)
                out.flush()
                os.fsync(out.fileno())
            temporary.replace(file)
            _sync_folder(folder)
        except OSError as error:
            raise OSError(error.errno, f"cannot write {file}: {error.strerror}") from None
        finally:
            with contextlib.suppress(OSError):
                temporary.unlink()

    def names_in(self, folder: str) -> list[str]:
        return os.listdir(folder) if os.path.isdir(folder) else []

    def delete(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            if os.path.isdir(path) and not os.path.islink(path):
                shutil.rmtree(path)
            else:
                os.unlink(path)
