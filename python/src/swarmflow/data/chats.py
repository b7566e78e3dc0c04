"""Renders a chat with its model's template, and finds the answers in the text."""

import re
from datetime import datetime
from typing import Any

from swarmflow.data.errors import InputError
from swarmflow.data.records import Chat, Messages

Span = tuple[int, int]

# What a template takes for today, so that a run does not depend on the date. It is Llama 3's default.
_TODAY = datetime(2024, 7, 26)
_MARK = "<swarmflow answer>"


class Template:
    def __init__(self, tokenizer: Any) -> None:
        """`tokenizer` is transformers'."""
        from transformers.utils.chat_template_utils import render_jinja_template

        self._render_jinja = render_jinja_template
        self._tokenizer = tokenizer
        self._variables = tokenizer.special_tokens_map | {"strftime_now": _TODAY.strftime}
        turns = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _MARK}]
        self._end_of_turn = self.render(turns, {}).partition(_MARK)[2]

    def render(self, messages: Messages, options: dict[str, Any], opens_answer: bool = False) -> str:
        return self._render(messages, options | {"add_generation_prompt": opens_answer})[0]

    def render_with_answers(self, chat: Chat) -> tuple[str, list[Span]]:
        """Each span is an assistant's turn without its header, and with its end."""
        source = self._source(chat.options)
        if "tool_calls" not in source and any(message.get("tool_calls") for message in chat.messages):
            raise InputError(
                "the chat template has no form for tool calls; remove them, or use another model"
            )
        answers = [index for index, message in enumerate(chat.messages) if message["role"] == "assistant"]
        unwanted = {index for index in answers if chat.messages[index].get("weight") == 0}
        if not re.search(r"\{%[-+]?\s*generation\s*[-+]?%\}", source):
            text = self.render(chat.messages, chat.options)
            return text, [
                self._find_answer(chat, index, text) for index in answers if index and index not in unwanted
            ]
        text, (spans,) = self._render(chat.messages, chat.options | {"return_assistant_tokens_mask": True})
        if unwanted and len(spans) != len(answers):
            raise InputError(
                'the chat template does not mark each answer once, so remove the "weight" fields'
            )
        return text, [
            span for place, span in enumerate(spans) if not unwanted or answers[place] not in unwanted
        ]

    def _find_answer(self, chat: Chat, index: int, text: str) -> Span:
        before = self.render(chat.messages[:index], chat.options, opens_answer=True)
        if text.startswith(before):
            is_last = index + 1 == len(chat.messages)
            through = text if is_last else self.render(chat.messages[: index + 1], chat.options)
            if text.startswith(through):
                return len(before), len(through)
            # The template rewrites a turn once others follow, as Qwen3's drops its reasoning.
            end = text.find(self._end_of_turn, len(before))
            if self._end_of_turn.strip() and end >= 0 and through.count(self._end_of_turn, len(before)) == 1:
                return len(before), end + len(self._end_of_turn)
        raise InputError(
            f"the chat template does not show where message {index + 1} begins and ends; "
            "set data.loss_on to all, or use a template with {% generation %} blocks"
        )

    def _source(self, options: dict[str, Any]) -> str:
        return str(self._tokenizer.get_chat_template(tools=options.get("tools")))

    def _render(self, messages: Messages, options: dict[str, Any]) -> tuple[str, list[list[Span]]]:
        try:
            arguments = self._variables | options | {"chat_template": self._source(options)}
            texts, spans = self._render_jinja([messages], **arguments)
        except Exception as error:
            raise InputError(f"the chat template refuses it ({error}); mend or remove it") from None
        return texts[0], spans
