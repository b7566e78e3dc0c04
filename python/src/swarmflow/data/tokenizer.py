"""A model's tokenizer, as transformers loads it, or as `tokenizers` does if it is a lone tokenizer.json."""

import json
import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from swarmflow.data.chats import Template
from swarmflow.data.errors import InputError

_USUAL_ENDS = ("<|endoftext|>", "<|end_of_text|>", "</s>")
# A long text is encoded a window at a time. Neighbours overlap by two margins, and must agree between.
_WINDOW = 1 << 17
_MARGIN = 1 << 12
_AGREEMENT = 16


class Tokenizer:
    def __init__(self, folder: Path, name: str, native: bool) -> None:
        """A `native` one is of bytes or characters, which the caller applies to plain text itself."""
        self.name, self.native, self._folder = name, native, folder
        self._full: Any = None

    @cached_property
    def backend(self) -> Any:
        os.environ["HF_HUB_OFFLINE"] = "1"
        import tokenizers

        try:
            if (self._folder / "tokenizer_config.json").exists():
                from transformers import AutoTokenizer

                self._full = AutoTokenizer.from_pretrained(self._folder, trust_remote_code=False)
                backend = self._full.backend_tokenizer
            else:
                backend = tokenizers.Tokenizer.from_file(str(self._folder / "tokenizer.json"))
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"the tokenizer {self.name} cannot be used ({reason}); save it again with transformers, or "
                "tokenize elsewhere and give a token file"
            ) from None
        backend.no_truncation()
        backend.no_padding()
        if getattr(backend.model, "dropout", None):
            backend.model.dropout = None
        return backend

    @property
    def has_template(self) -> bool:
        return not self.native and self.backend is not None and bool(self._full and self._full.chat_template)

    @cached_property
    def template(self) -> Template:
        if not self.has_template:
            raise InputError(
                f"this is a chat, and the tokenizer {self.name} has no chat template; give an "
                "instruction-tuned model with --model, or its folder as the tokenizer"
            )
        return Template(self._full)

    @cached_property
    def start_of_text(self) -> list[int]:
        """What transformers puts before a text."""
        encoding = self.backend.encode("a")
        return list(encoding.ids[: [*encoding.special_tokens_mask, 0].index(0)]) if self._full else []

    @cached_property
    def end_of_text(self) -> int | None:
        usual = [self.backend.token_to_id(token) for token in _USUAL_ENDS]
        named = [self._full.eos_token_id if self._full else None, *self._ends_in("config.json"), *usual]
        return next((each for each in named if each is not None), None)

    def ends_of_generation(self) -> list[int]:
        ends = {self.end_of_text, *self._ends_in("config.json"), *self._ends_in("generation_config.json")}
        return sorted(each for each in ends if each is not None)

    def _ends_in(self, file: str) -> list[int]:
        try:
            ends = json.loads((self._folder / file).read_bytes()).get("eos_token_id")
        except FileNotFoundError:
            return []
        except (ValueError, AttributeError):
            raise InputError(f"{file} of the tokenizer {self.name} is not a JSON object; mend it") from None
        listed = ends if isinstance(ends, list) else [ends]
        return [
            each for each in listed if isinstance(each, int) and 0 <= each < self.backend.get_vocab_size()
        ]

    def encode(self, text: str) -> list[int]:
        return list(self.backend.encode(text, add_special_tokens=False).ids)

    def encode_long(self, pieces: Iterable[str]) -> Iterator[list[int]]:
        """Gives the ids of the whole text, in memory that does not grow with it."""
        held, given = "", 0  # The tokens that start before `given` have been given already.
        expected: list[int] = []
        windows = (piece[at : at + _WINDOW] for piece in pieces for at in range(0, len(piece), _WINDOW))
        while True:
            window = next(windows, None)
            held += window or ""
            if window is not None and len(held) < _WINDOW:
                continue
            encoding = self.backend.encode(held, add_special_tokens=False)
            ids, starts = encoding.ids, [start for start, _ in encoding.offsets]
            first = bisect_left(starts, given)
            if ids[first : first + len(expected)] != expected or len(held) > 64 * _WINDOW:
                raise InputError(
                    "the text has no place at which its tokens allow a cut; split it into documents"
                )
            if window is None:
                yield ids[first:]
                return
            end = bisect_left(starts, len(held) - _MARGIN)
            if first < end < len(ids):
                yield ids[first:end]
                kept = starts[max(bisect_left(starts, starts[end] - _MARGIN) - 1, 0)]
                held, given, expected = held[kept:], starts[end] - kept, ids[end : end + _AGREEMENT]

    def encode_prompt(self, prompt: str, chat: bool, system: str) -> list[int]:
        if chat:
            messages = [{"role": "system", "content": system}] if system else []
            messages.append({"role": "user", "content": prompt})
            return self.encode(self.template.render(messages, {}, opens_answer=True))
        # The model needs something to go on, and the end of a text or of a line is the most neutral start.
        neutral = self.encode("\n") if self.end_of_text is None else [self.end_of_text]
        return self.start_of_text + self.encode(prompt) or neutral

    def decode_after(self, before: list[int], ids: list[int]) -> str:
        """Some tokenizers drop a text's first space, so the tokens before it count."""
        start, whole = (
            str(self.backend.decode(each, skip_special_tokens=False)) for each in (before, before + ids)
        )
        return whole.removeprefix(os.path.commonprefix([start, whole]))
