"""Registers a training activity."""

from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message

from swarmflow.stages.errors import classify
from swarmflow.worker import ActivityContext, Worker


def serve(
    worker: Worker,
    name: str,
    takes: type[Message] | None,
    function: Callable[[ActivityContext, Any], object],
    *,
    blocks: bool = True,
) -> None:
    """Its errors get the types that the workflow tells apart."""

    def classified(context: ActivityContext, value: Any) -> object:
        try:
            return function(context, value)
        except Exception as error:
            raise classify(error) from None

    worker.register(name, classified, takes=takes, blocks=blocks)
