"""What a record means: a text, a chat, or a prompt with its completion."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, TypeVar

from swarmflow.data.errors import InputError

T = TypeVar("T")
Messages = list[dict[str, Any]]

# The field by which each kind of example is known, in the order in which they are looked for.
EXAMPLE_FIELDS = ["messages", "conversations", "prompt", "instruction"]
OTHER_FIELDS = ["completion", "input", "output", "system", "history", "tools", "chat_template_kwargs"]

_MESSAGES_AS_JSON = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']\s*:""")
_ANSWER_FIELDS = {"prompt": "completion", "instruction": "output"}
_ROLES = ("system", "user", "assistant", "tool", "developer", "function", "ipython")
_OTHER_ROLE_NAMES = {"human": "user"} | dict.fromkeys(("gpt", "model", "bot", "ai"), "assistant")


@dataclass(frozen=True)
class Chat:
    messages: Messages
    # With a prompt of this many messages, the rest is the answer. Otherwise each assistant's turn is one.
    prompt_length: int | None = None
    options: dict[str, Any] = field(default_factory=dict)  # For the template.


@dataclass(frozen=True)
class Completion:
    prompt: str
    completion: str


Item = str | Chat | Completion


def holds_example(record: dict[str, Any]) -> bool:
    return any(record.get(name) and record.get(_ANSWER_FIELDS.get(name, name)) for name in EXAMPLE_FIELDS)


def interpret(record: Any, text_field: str, has_template: bool) -> Item | None:
    """Gives None for a record that is empty, or has an answer that is."""
    if not isinstance(record, dict):
        raise InputError(f"each record must be a JSON object, and this is {json.dumps(record)[:40]}")
    fields = {name.strip().lower(): value for name, value in record.items()}
    chosen = text_field.lower()
    text = record.get(text_field, fields.get(chosen))
    kinds = [name for name in EXAMPLE_FIELDS if name in fields and _ANSWER_FIELDS.get(name, name) in fields]
    if isinstance(text, str) and text and chosen not in kinds:
        return text
    for kind in [chosen] if chosen in kinds else kinds:
        if not _is_empty(fields[kind]) and not _is_empty(fields[_ANSWER_FIELDS.get(kind, kind)]):
            item = _example(kind, fields, has_template)
            return None if isinstance(item, Chat) and any(map(_is_empty_answer, item.messages)) else item
    if kinds or (chosen in fields and _is_empty(text)):
        return None
    texts = [name for name, value in record.items() if isinstance(value, str)]
    remedy = f", or for plain text set data.field to one of [{', '.join(texts)[:200]}]" if texts else ""
    raise InputError(
        f'there is no text in the field "{text_field}", and no "messages", "prompt" with "completion", or '
        f'"instruction" with "output"; rename the fields to those{remedy}'
    )


def _is_empty_answer(message: dict[str, Any]) -> bool:
    return message["role"] == "assistant" and not message["content"].strip() and not message.get("tool_calls")


def _is_empty(value: Any) -> bool:
    return value is None or value in ("", []) or value != value  # The last is NaN, which pandas writes.


def _example(kind: str, fields: dict[str, Any], has_template: bool) -> Item:
    if kind == "instruction":
        instruction, given, output = (_text(fields, name) for name in ("instruction", "input", "output"))
        if not has_template:
            extra = f"### Input:\n{given}\n\n" if given else ""
            return Completion(f"### Instruction:\n{instruction}\n\n{extra}### Response:\n", output)
        history = _parsed(fields, "history", list)
        if not all(isinstance(each, list) and len(each) == 2 for each in history):
            raise InputError('"history" must hold pairs of a question and its answer; mend the record')
        exchanges = [*history, [f"{instruction}\n\n{given}" if given else instruction, output]]
        turns = [
            {"role": role, "content": text}
            for each in exchanges
            for role, text in zip(("user", "assistant"), each, strict=True)
        ]
        return Chat(_with_system(fields, _messages({"history": turns}, "history")))
    is_chat = isinstance(fields[kind], list) or _MESSAGES_AS_JSON.match(str(fields[kind]))
    if kind == "prompt" and not is_chat:
        return Completion(_text(fields, "prompt"), _text(fields, "completion"))
    options = _parsed(fields, "chat_template_kwargs", dict) | {
        "tools": _parsed(fields, "tools", list) or None
    }
    if kind != "prompt":
        return Chat(_with_system(fields, _messages(fields, kind)), options=options)
    if not (prompt := _messages(fields, "prompt")):
        raise InputError('"prompt" has no messages; mend the record')
    prompt = _with_system(fields, prompt)
    return Chat(prompt + _messages(fields, "completion"), len(prompt), options)


def _with_system(fields: dict[str, Any], messages: Messages) -> Messages:
    system = _text(fields, "system")
    lacks_one = all(message["role"] != "system" for message in messages)
    return [{"role": "system", "content": system}, *messages] if system and lacks_one else messages


def _text(fields: dict[str, Any], name: str) -> str:
    value = fields.get(name)
    if isinstance(value, list | dict):
        raise InputError(f'"{name}" must be text here; mend the record')
    return "" if _is_empty(value) else value if isinstance(value, str) else json.dumps(value, default=str)


def _parsed(fields: dict[str, Any], name: str, kind: type[T]) -> T:
    """A table's cell holds a list as JSON."""
    value = fields.get(name)
    try:
        value = kind() if _is_empty(value) else json.loads(value) if isinstance(value, str) else value
    except json.JSONDecodeError:
        value = None
    if not isinstance(value, kind):
        raise InputError(
            f'"{name}" must be a JSON {"array" if kind is list else "object"}; mend the record. '
            'From pandas, write JSON with orient="records", and the lists in a CSV with json.dumps'
        )
    return value


def _messages(fields: dict[str, Any], name: str) -> Messages:
    messages = []
    for number, given in enumerate(_parsed(fields, name, list), 1):
        # A table gives every message every field.
        message = (
            {key: value for key, value in given.items() if value is not None}
            if isinstance(given, dict)
            else {}
        )
        role, content = (
            message.pop("from", message.get("role")),
            message.pop("value", message.get("content", "")),
        )
        if isinstance(content, list) and all(
            isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
        ):
            content = "".join(part["text"] for part in content)
        if (
            not isinstance(role, str)
            or not isinstance(content, str)
            or not (content or {"content", "tool_calls"} & given.keys())
        ):
            raise InputError(
                f'message {number} of "{name}" needs a "role", and text as its "content"; mend it'
            )
        role = _OTHER_ROLE_NAMES.get(role := role.strip().lower(), role)
        if role not in _ROLES:
            raise InputError(
                f'message {number} of "{name}" has the role "{role[:40]}"; use user, assistant or system'
            )
        messages.append(message | {"role": role, "content": content})
    return messages
