"""Opens a data file, whatever its compression and format, as records or as one text."""

import codecs
import csv
import gzip
import io
import json
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import IO, Any

from swarmflow.data.errors import InputError
from swarmflow.data.records import OTHER_FIELDS

MAX_RECORD_BYTES = 64 << 20
PIECE_BYTES = 1 << 18

_FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".csv": "csv", ".tsv": "csv"}
_NAMES = {"jsonl": "JSON Lines", "array": "JSON array", "csv": "CSV", "parquet": "Parquet", "text": "text"}
_TEXT_REMEDY = "If the file is plain text, set data.format to text"


class DataFile:
    """`place` says where in the file the last record or fault is."""

    def __init__(self, raw: io.BufferedReader, name: str, format: str, fields: list[str]) -> None:
        """A file with another name is JSON if its first record has one of `fields`."""
        self.place = ""
        self._fields = [name.lower() for name in fields]
        self._stream = _decompressed(raw)
        self._compressed = self._stream is not raw
        self._name = PurePath(re.sub(r"\.(gz|gzip|zst|zstd)$", "", name.lower()))
        if self._stream.peek(3).startswith(codecs.BOM_UTF8):
            self._stream.read(3)
        head = self._stream.peek(PIECE_BYTES)
        self.format = self._recognize(head, fields) if format == "auto" else format
        if self.format == "jsonl" and head.lstrip().startswith(b"["):
            self.format = "array"

    @property
    def format_name(self) -> str:
        return _NAMES[self.format]

    def _recognize(self, head: bytes, fields: list[str]) -> str:
        if head.startswith(b"PAR1"):
            return "parquet"
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise InputError("it is in UTF-16; save it as UTF-8, as with iconv -f UTF-16 -t UTF-8")
        if self._compressed and b"\0" in head[:4096]:
            raise InputError("what it unpacks to is not text; if that is an archive or token ids, unpack it")
        if self._name.suffix in _FORMATS:
            return _FORMATS[self._name.suffix]
        keys = "|".join(map(re.escape, fields)).encode()
        return "jsonl" if re.match(rb'\s*(\[\s*)?\{\s*(.*,\s*)?"(' + keys + rb')"\s*:', head) else "text"

    def text(self) -> Iterator[str]:
        """The whole file, in pieces."""
        decoder, line = codecs.getincrementaldecoder("utf-8")(), 1
        while True:
            piece = self._stream.read(PIECE_BYTES)
            try:
                yield decoder.decode(piece, final=not piece)
            except UnicodeDecodeError as error:
                line += error.object.count(b"\n", 0, error.start)
                self.place = f"line {line}"
                raise
            if not piece:
                return
            line += piece.count(b"\n")

    def records(self) -> Iterator[Any]:
        readers: dict[str, Callable[[], Iterator[Any]]] = {
            "jsonl": self._json_lines,
            "array": self._json_array,
            "csv": self._csv,
            "parquet": self._parquet,
        }
        return readers[self.format]()

    def _lines(self) -> Iterator[str]:
        for number, line in enumerate(iter(lambda: self._stream.readline(MAX_RECORD_BYTES + 1), b""), 1):
            self.place = f"line {number}"
            if len(line) > MAX_RECORD_BYTES:
                raise InputError("the line is longer than 64 MiB; split its document")
            yield line.decode()

    def _json_lines(self) -> Iterator[Any]:
        try:
            yield from (
                json.loads(line.removeprefix("\ufeff")) for line in self._lines() if not line.isspace()
            )
        except json.JSONDecodeError as error:
            problem = (
                f"each line must be one JSON object, and this is not ({error.msg}, column {error.colno})"
            )
            raise InputError(f"{problem}; mend it, or put the records in one array. {_TEXT_REMEDY}") from None

    def _json_array(self) -> Iterator[Any]:
        pieces, decoder, between = self.text(), json.JSONDecoder(), re.compile(r"\s*,?\s*")
        held, at, number = next(pieces).lstrip(), 1, 1
        while True:
            self.place = f"record {number}"
            at += len(gap[0]) if (gap := between.match(held, at)) else 0
            if held.startswith("]", at):
                if held[at + 1 :].strip() or any(piece.strip() for piece in pieces):
                    raise InputError(
                        "more follows the array's end; write one array, or an object on each line"
                    )
                return
            try:
                record, at = decoder.raw_decode(held, at)
            except json.JSONDecodeError as error:
                # The record may only be cut off. Doubling what is held keeps the attempts few.
                more = "".join(next(pieces, "") for _ in range(1 + (len(held) - at) // PIECE_BYTES))
                if not more or len(held) - at > MAX_RECORD_BYTES:
                    problem = f"this is not a JSON object of up to 64 MiB ({error.msg})"
                    raise InputError(f"{problem}; mend or remove it. {_TEXT_REMEDY}") from None
                held, at = held[at:] + more, 0
                continue
            yield record
            number += 1

    def _csv(self) -> Iterator[Any]:
        csv.field_size_limit(MAX_RECORD_BYTES)
        lines = (part for line in self._lines() for part in re.split(r"(?<=\r)(?!\n|$)", line))
        header = next((line for line in lines if line.strip() and not line.startswith("sep=")), "")
        delimiter = max("\t,;" if self._name.suffix == ".tsv" else ",;\t", key=header.count)
        try:
            names = [name.strip() for name in next(csv.reader([header], delimiter=delimiter), [])]
            for cells in csv.reader(lines, delimiter=delimiter, strict=True):
                if any(cells[len(names) :]):
                    raise csv.Error(f"it has {len(cells)} cells, and the header {len(names)}")
                if any(cells):
                    yield dict(zip(names, cells + [""] * len(names), strict=False))
        except csv.Error as error:
            raise InputError(f"this is not a row of CSV ({error}); mend its quotes. {_TEXT_REMEDY}") from None

    def _parquet(self) -> Iterator[Any]:
        import polars

        with tempfile.TemporaryFile() as unpacked:
            file: IO[bytes] = self._stream
            if self._compressed:
                shutil.copyfileobj(self._stream, unpacked)
                unpacked.flush()
                file = unpacked
            try:
                table = polars.scan_parquet(f"/proc/self/fd/{file.fileno()}", glob=False)
                columns = table.collect_schema().names()
                if any(name.strip().lower() in self._fields for name in columns):
                    table = table.select(
                        polars.nth(
                            [
                                index
                                for index, name in enumerate(columns)
                                if name.strip().lower() in self._fields + OTHER_FIELDS
                            ]
                        )
                    )
                batches = table.collect_batches(chunk_size=64)
                rows = (row for batch in batches for row in batch.iter_rows(named=True, buffer_size=1))
                for number, row in enumerate(rows, 1):
                    self.place = f"row {number}"
                    if any(isinstance(cell, str) and len(cell) > MAX_RECORD_BYTES for cell in row.values()):
                        raise InputError("the row is longer than 64 MiB; split its document")
                    yield row
            except (polars.exceptions.PolarsError, polars.exceptions.PanicException) as error:
                raise InputError(
                    f"it is not a whole Parquet table ({error}); copy or make it again"
                ) from None


class _Unpacked(io.RawIOBase):
    def __init__(self, stream: io.BufferedIOBase, damage: tuple[type[Exception], ...]) -> None:
        self._stream, self._damage = stream, damage

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self._stream.readinto(buffer)
        except self._damage as error:
            raise InputError(f"it cannot be unpacked ({error}); copy or compress it again") from None


def _decompressed(raw: io.BufferedReader) -> io.BufferedReader:
    if raw.peek(2).startswith(b"\x1f\x8b"):
        unpacked = _Unpacked(gzip.GzipFile(fileobj=raw), (EOFError, gzip.BadGzipFile, zlib.error))
    elif raw.peek(4).startswith(b"\x28\xb5\x2f\xfd"):
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        options = {zstd.DecompressionParameter.window_log_max: 31}
        unpacked = _Unpacked(zstd.ZstdFile(raw, options=options), (EOFError, zstd.ZstdError))
    else:
        return raw
    return io.BufferedReader(unpacked, PIECE_BYTES)
