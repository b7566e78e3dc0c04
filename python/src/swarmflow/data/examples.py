"""Turns chats and completions into token ids, with a mark on each that the loss is taken on."""

import os
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from typing import Any

from swarmflow.data.chats import Span
from swarmflow.data.errors import InputError
from swarmflow.data.records import Chat, Completion
from swarmflow.data.tokenizer import Tokenizer

TARGET = 1 << 31
# Text beyond this many characters for each token of the context is cut without being tokenized.
_CHARACTERS_PER_TOKEN = 64


@dataclass(frozen=True)
class Rendered:
    """The targets are the tokens in `spans`, or else those after the ones that `prompt` alone begins with."""

    text: str
    prompt: str = ""
    spans: list[Span] | None = None
    before: list[int] = field(default_factory=list)
    after: list[int] = field(default_factory=list)


class Encoder:
    def __init__(self, tokenizer: Tokenizer, context: int, answers_only: bool) -> None:
        self._tokenizer, self._context, self._answers_only = tokenizer, context, answers_only
        self._longest = context * _CHARACTERS_PER_TOKEN + 4096

    def render(self, item: Chat | Completion) -> Rendered:
        rendered = self._chat(item) if isinstance(item, Chat) else self._completion(item)
        text, prompt = rendered.text[: self._longest], rendered.prompt[: self._longest]
        text.encode()  # A lone surrogate fails here, where the record's place is known.
        after = rendered.after if text == rendered.text else []
        return Rendered(text, prompt if self._answers_only else "", rendered.spans, rendered.before, after)

    def _completion(self, item: Completion) -> Rendered:
        tokenizer, text = self._tokenizer, item.prompt + item.completion
        if tokenizer.end_of_text is None:
            text = text.removesuffix("\n") + "\n"
        if (
            tokenizer.native
            and tokenizer.decode_after([], tokenizer.encode(part := text[: self._longest])) != part
        ):
            raise InputError("the tokenizer has no token for one of its characters; use another tokenizer")
        end = tokenizer.end_of_text
        ended = end is None or text.endswith(tokenizer.backend.id_to_token(end))
        return Rendered(
            text, item.prompt, None, tokenizer.start_of_text, [] if ended or end is None else [end]
        )

    def _chat(self, chat: Chat) -> Rendered:
        template = self._tokenizer.template
        if not self._answers_only:
            return Rendered(template.render(chat.messages, chat.options))
        if chat.prompt_length is None:
            text, spans = template.render_with_answers(chat)
            return Rendered(text, spans=spans)
        prompt = template.render(chat.messages[: chat.prompt_length], chat.options, opens_answer=True)
        text, question = (
            template.render(chat.messages, chat.options),
            chat.messages[chat.prompt_length - 1]["content"].strip(),
        )
        if not text.startswith(
            prompt[: prompt.rfind(question) + len(question)] if question in prompt else prompt
        ):
            raise InputError(
                "the chat template renders the prompt in another way once it has an answer; "
                "set data.loss_on to all, or move the system message into the user's"
            )
        return Rendered(text, prompt)

    def encode(self, batch: list[Rendered]) -> list[tuple[list[int], bool]]:
        """Gives each one's ids, cut to the context, and whether it was cut. Its first is never a target."""
        encode = self._tokenizer.backend.encode_batch
        texts = encode([each.text for each in batch], add_special_tokens=False)
        prompts = encode([each.prompt for each in batch], add_special_tokens=False)
        return [self._mark(*each) for each in zip(batch, texts, prompts, strict=True)]

    def _mark(self, rendered: Rendered, text: Any, prompt: Any) -> tuple[list[int], bool]:
        ids = rendered.before + text.ids + rendered.after
        if rendered.spans is None:
            ranges = [(len(rendered.before) + len(os.path.commonprefix([text.ids, prompt.ids])), len(ids))]
        else:
            offsets = text.offsets
            ranges = [
                (
                    bisect_right(offsets, start, key=lambda each: each[1]),
                    bisect_left(offsets, end, key=lambda each: each[0]),
                )
                for start, end in rendered.spans
            ]
        kept = ids[: self._context]
        for first, end in ranges:
            kept[max(first, 1) : end] = [each | TARGET for each in kept[max(first, 1) : end]]
        return kept, len(ids) > len(kept)
