"""What an activity's code sees of its attempt."""

import base64
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import Message

from swarmflow.v1.worker_pb2 import Report
from swarmflow.worker import payloads
from swarmflow.worker.failures import CanceledError, checked_payload, to_failure
from swarmflow.worker.held_tasks import HeldTask, HeldTasks


@dataclass(frozen=True)
class ActivityInfo:
    workflow_id: str
    run_id: str
    activity_type: str
    activity_number: int  # The same for every attempt. `swarmctl activity` takes it.
    attempt: int


class ActivityContext:
    """One attempt at an activity. Any thread may use it, and only its first outcome counts."""

    def __init__(self, tasks: HeldTasks, held: HeldTask) -> None:
        self._tasks = tasks
        self._held = held
        token = held.task.token
        self.info = ActivityInfo(
            token.workflow_id, token.run_id, held.task.activity.activity_type, token.seq, token.attempt
        )

    @property
    def headers(self) -> dict[str, str]:
        """The workflow's, with what its interceptors added for this call."""
        return {entry.key: entry.value for entry in self._held.task.activity.headers}

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt, and for the same call when a reset makes it again, as in C++."""
        task = self._held.task.activity
        number = 0 if task.occurrence else self.info.activity_number
        call = f"{task.original_run_id or self.info.run_id}/{task.occurrence}/{number}/{task.activity_type}/"
        return hashlib.sha256(call.encode() + task.input.data).hexdigest()[:32]

    @property
    def canceled(self) -> bool:
        """True, with no need for heartbeats, after a cancellation, a timeout or a stopping worker's grace."""
        return self._held.stop.event.is_set()

    @property
    def worker_stopping(self) -> bool:
        """Whether the worker's grace has begun. A long activity might save its place, and fail."""
        return self._tasks.stopping

    @property
    def finished(self) -> bool:
        return self._held.report is not None

    @property
    def token(self) -> str:
        """Names this attempt to a client that will finish it. It is safe in a URL."""
        return base64.urlsafe_b64encode(self._held.task.token.SerializeToString()).decode().rstrip("=")

    def raise_if_canceled(self) -> None:
        if self.canceled:
            raise CanceledError

    def sleep(self, seconds: float) -> None:
        """Raises CanceledError as soon as the attempt is canceled."""
        self._held.stop.event.wait(seconds)
        self.raise_if_canceled()

    def on_cancel(self, callback: Callable[[], object]) -> None:
        """Calls `callback` on cancellation, or now if that has happened. It must not block."""
        self._held.stop.subscribe(callback)

    def heartbeat(self, details: object = None) -> None:
        """Shows that the attempt is alive. The newest details go to the next. Cheap to call often."""
        self._tasks.heartbeat(
            self._held, None if details is None else checked_payload("the heartbeat", details)
        )

    def earlier_heartbeat(self, message_type: type[Message] | None = None) -> Any:
        """The details that an earlier attempt left, or None."""
        activity = self._held.task.activity
        if not activity.HasField("heartbeat_details"):
            return None
        return payloads.decode(activity.heartbeat_details, message_type)

    def complete(self, result: object = None) -> None:
        try:
            payload = checked_payload("its result", result)
        except Exception as error:
            self.fail(error)
        else:
            self._tasks.report(self._held, Report(result=payload))

    def fail(self, error: BaseException) -> None:
        self._tasks.report(self._held, Report(failure=to_failure(error)))

    def complete_later(self) -> None:
        """Ends the worker's part. The attempt goes on until a client with `token` ends it, or a timeout."""
        self._tasks.report(self._held, Report(deferred=True))
