"""How values cross processes: a Protobuf message in its wire format, bytes as they are, the rest as JSON."""

import json
from typing import Any

from google.protobuf.message import Message

from swarmflow.v1.types_pb2 import Payload

MAX_PAYLOAD_BYTES = 2 << 20


def encode(value: object) -> Payload:
    if isinstance(value, Payload):
        return value
    if isinstance(value, Message):
        return Payload(encoding=Payload.PROTOBUF, data=value.SerializeToString())
    if isinstance(value, bytes):
        return Payload(encoding=Payload.BYTES, data=value)
    if value is None:
        return Payload()
    return Payload(data=json.dumps(value, separators=(",", ":"), allow_nan=False).encode())


def decode(payload: Payload, message_type: type[Message] | None = None) -> Any:
    """Gives a `message_type` if one is named, and otherwise JSON's value or the bytes."""
    for entry in payload.metadata:
        if entry.key == "codec":
            raise ValueError(
                f"the payload was written through codec '{entry.value}', and Python workers have no codecs"
            )
    if message_type is not None:
        if payload.encoding != Payload.PROTOBUF:
            raise ValueError(f"the payload is not a {message_type.__name__}")
        return message_type.FromString(payload.data)
    if payload.encoding != Payload.JSON:
        return payload.data
    return json.loads(payload.data) if payload.data else None
