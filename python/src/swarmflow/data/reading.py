"""Takes one data file from its bytes to its documents and examples."""

import io
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol, cast

from swarmflow.data import records
from swarmflow.data.errors import InputError
from swarmflow.data.examples import TARGET, Encoder, Rendered
from swarmflow.data.files import PIECE_BYTES, DataFile
from swarmflow.data.tokenizer import Tokenizer

# The library tokenizes a batch on every core.
_BATCH_RECORDS = 256
_BATCH_CHARACTERS = 1 << 18


@dataclass(frozen=True)
class Request:
    path: str
    name: str  # What the user calls the file.
    format: str
    field: str
    context: int
    answers_only: bool
    alone: bool  # A text that is all the data gets no end.


class Output(Protocol):
    def text(self, text: str) -> None: ...
    def ids(self, ids: list[int]) -> None: ...
    def end(self, is_example: bool) -> None: ...
    def progress(self, done: int) -> None: ...


class Reader:
    """Without a tokenizer, it gives the text of everything, for counting characters."""

    def __init__(self, request: Request, tokenizer: Tokenizer | None, output: Output) -> None:
        self._request, self._tokenizer, self._output = request, tokenizer, output
        self._encoder = tokenizer and Encoder(tokenizer, request.context, request.answers_only)
        self._counts: Counter[str] = Counter()
        self._texts: list[str] = []
        self._examples: list[Rendered] = []
        self._characters = 0

    def read(self) -> dict[str, Any]:
        request, file = self._request, None
        if self._tokenizer and not self._tokenizer.native:
            _ = self._tokenizer.backend  # Its faults are not the file's.
        try:
            with open(request.path, "rb", buffering=PIECE_BYTES) as self._raw:
                file = DataFile(
                    cast("io.BufferedReader", self._raw),
                    request.name,
                    request.format,
                    [request.field, *records.EXAMPLE_FIELDS],
                )
                if file.format == "text":
                    self._document(file.text(), ends=not request.alone)
                else:
                    for record in file.records():
                        self._record(record)
                self._flush()
        except (InputError, UnicodeError, RecursionError, ValueError, OSError) as error:
            place = f", {file.place}" if file and file.place else ""
            raise InputError(f"{request.name}{place}: {_explain(error)}") from None
        return {"format": file.format_name, **self._counts}

    def _record(self, record: Any) -> None:
        has_template = self._tokenizer is not None and self._tokenizer.has_template
        item = records.interpret(record, self._request.field, has_template)
        if item is None:
            self._counts["empty"] += 1
        elif isinstance(item, str):
            self._counts["passed_over"] += records.holds_example(record)
            self._add_text(item)
        elif self._encoder:
            self._examples.append(self._encoder.render(item))
            self._characters += len(self._examples[-1].text)
        elif isinstance(item, records.Completion):
            self._add_text(item.prompt + item.completion)
        if len(self._texts) + len(self._examples) >= _BATCH_RECORDS or self._characters >= _BATCH_CHARACTERS:
            self._flush()

    def _add_text(self, text: str) -> None:
        if len(text) > _BATCH_CHARACTERS:
            self._flush()
            self._document(text[at : at + PIECE_BYTES] for at in range(0, len(text), PIECE_BYTES))
            return
        text.encode()  # A lone surrogate fails here, where the record's place is known.
        self._texts.append(text)
        self._characters += len(text)

    def _document(self, pieces: Iterable[str], ends: bool = True) -> None:
        tokenizer, last = self._tokenizer, ""

        def ended() -> Iterable[str]:
            nonlocal last
            for piece in pieces:
                piece.encode()
                last = piece[-1:] or last
                yield piece
                if len(piece) > 1 << 16:
                    self._output.progress(self._raw.tell())
            if (
                ends
                and last not in ("", "\n")
                and (not tokenizer or tokenizer.native or tokenizer.end_of_text is None)
            ):
                yield "\n"

        if not tokenizer or tokenizer.native:
            for piece in ended():
                self._output.text(piece)
        else:
            start = tokenizer.start_of_text
            for ids in tokenizer.encode_long(ended()):
                self._output.ids(start + ids if last else [])
                start = []
            if ends and last and tokenizer.end_of_text is not None:
                self._output.ids([tokenizer.end_of_text])
        if last:
            self._output.end(is_example=False)

    def _flush(self) -> None:
        tokenizer = self._tokenizer
        if tokenizer and not tokenizer.native and tokenizer.end_of_text is not None:
            for encoding in tokenizer.backend.encode_batch_fast(self._texts, add_special_tokens=False):
                self._output.ids([*tokenizer.start_of_text, *encoding.ids, tokenizer.end_of_text])
                self._output.end(is_example=False)
        else:
            for text in self._texts:
                self._document([text])
        for ids, was_cut in self._encoder.encode(self._examples) if self._encoder and self._examples else []:
            if max(ids, default=0) < TARGET:
                self._counts["dropped"] += 1
            else:
                self._counts["cut"] += was_cut
                self._output.ids(ids)
            self._output.end(is_example=True)
        self._texts, self._examples, self._characters = [], [], 0
        self._output.progress(self._raw.tell())


def _explain(error: Exception) -> str:
    match error:
        case UnicodeDecodeError():
            return "this is not UTF-8; convert the file, as with iconv -f latin1 -t UTF-8"
        case UnicodeEncodeError():
            return "the text has half of a surrogate pair, such as \\ud83d alone; mend or remove it"
        case RecursionError():
            return "the record is nested too deeply; mend or remove it"
    return str(error)
