"""A worker's side of the protocol, without the I/O."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from swarmflow.v1.types_pb2 import Payload
from swarmflow.v1.worker_pb2 import FromWorker, Hello, Registration, Report, Task, TaskToken, ToWorker

_BATCH_BYTES = 4 << 20

type _Key = tuple[str, int, int]


def _key(token: TaskToken) -> _Key:
    return token.run_id, token.seq, token.attempt


class Stop:
    """A request to stop, which can be polled, waited for or subscribed to."""

    def __init__(self) -> None:
        self.event = threading.Event()
        self._lock = threading.Lock()
        self._callbacks: list[Callable[[], object]] = []

    def subscribe(self, callback: Callable[[], object]) -> None:
        with self._lock:
            if not self.event.is_set():
                self._callbacks.append(callback)
                return
        callback()

    def request(self) -> None:
        with self._lock:
            self.event.set()
            callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            try:
                callback()
            except Exception:
                logging.getLogger(__name__).exception("a cancellation callback failed")


@dataclass
class HeldTask:
    task: Task
    stop: Stop = field(default_factory=Stop)
    details: Payload | None = None
    report: Report | None = None
    begun: bool = False


class HeldTasks:
    """Remembers each task until its report is acknowledged, so none is run twice and no result is lost.

    Safe on any thread. `changed` is notified whenever there may be something new to send.
    """

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.stopping = False
        self.has_left = False
        self._held: dict[_Key, HeldTask] = {}
        self._reports_due: deque[Report] = deque()
        self._heartbeats_due: dict[_Key, HeldTask] = {}

    @property
    def empty(self) -> bool:
        return not self._held

    @property
    def has_reports(self) -> bool:
        return bool(self._reports_due)

    @property
    def has_heartbeats(self) -> bool:
        return bool(self._heartbeats_due)

    def hello(self, registration: Registration, resume: bool) -> FromWorker:
        """The first message of a stream. Reports that have no acknowledgement become due again."""
        with self.changed:
            self._reports_due = deque(held.report for held in self._held.values() if held.report)
            tokens = [held.task.token for held in self._held.values()]
            return FromWorker(hello=Hello(registration=registration, resume=resume, held=tokens))

    def take(self, message: ToWorker) -> list[HeldTask]:
        """Gives the tasks that are new."""
        with self.changed:
            fresh = {_key(task.token): HeldTask(task) for task in message.tasks}
            fresh = {key: held for key, held in fresh.items() if key not in self._held}
            self._held.update(fresh)
            canceled = [self._held[key] for key in map(_key, message.cancellations) if key in self._held]
            for acknowledgement in message.acknowledgements:
                self._held.pop(_key(acknowledgement.token), None)
            if self.stopping:
                self.changed.notify_all()
        for held in canceled:
            held.stop.request()
        return list(fresh.values())

    def next_message(self, with_heartbeats: bool) -> FromWorker:
        message, size = FromWorker(), 0
        with self.changed:
            while with_heartbeats and self._heartbeats_due and size < _BATCH_BYTES:
                held = self._heartbeats_due.pop(next(iter(self._heartbeats_due)))
                size += message.heartbeats.add(token=held.task.token, details=held.details).ByteSize()
            while self._reports_due and size < _BATCH_BYTES:
                message.reports.append(self._reports_due.popleft())
                size += message.reports[-1].ByteSize()
        return message

    def begin(self, held: HeldTask) -> bool:
        """Asked just before the activity's code runs. False if it must not."""
        with self.changed:
            held.begun = self._is_open(held) and not self.has_left
            return held.begun

    def say_goodbye(self, message: FromWorker) -> None:
        """Makes `message` the session's last. The tasks that have not begun use up no attempt."""
        with self.changed:
            self.has_left = message.goodbye = True
            message.begun.SetInParent()
            message.begun.tokens.extend(held.task.token for held in self._held.values() if held.begun)

    def report(self, held: HeldTask, report: Report) -> None:
        """Ignores a task that has been reported, or that an earlier session had. So does `heartbeat`."""
        with self.changed:
            if not self._is_open(held):
                return
            report.token.CopyFrom(held.task.token)
            if not report.HasField("result") and held.details is not None:
                report.heartbeat_details.CopyFrom(held.details)
            held.report = report
            self._heartbeats_due.pop(_key(report.token), None)
            self._reports_due.append(report)
            self.changed.notify_all()

    def heartbeat(self, held: HeldTask, details: Payload | None) -> None:
        with self.changed:
            if not self._is_open(held):
                return
            if details is not None:
                held.details = details
            if not self._heartbeats_due:
                self.changed.notify_all()
            self._heartbeats_due[_key(held.task.token)] = held

    def abandon(self) -> None:
        """The session has ended: forgets every task, and tells it to stop."""
        with self.changed:
            abandoned, self._held = self._held, {}
            self._reports_due.clear()
            self._heartbeats_due.clear()
        for held in abandoned.values():
            held.stop.request()

    def _is_open(self, held: HeldTask) -> bool:
        return held.report is None and self._held.get(_key(held.task.token)) is held
