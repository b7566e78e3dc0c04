"""Runs activities for one task queue."""

import os
import signal
import socket
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import FrameType
from typing import Any

from google.protobuf.message import Message

from swarmflow.v1.worker_pb2 import Registration
from swarmflow.worker import payloads
from swarmflow.worker.activity import ActivityContext
from swarmflow.worker.client import Client
from swarmflow.worker.failures import ApplicationError
from swarmflow.worker.held_tasks import HeldTask, HeldTasks
from swarmflow.worker.session import Session

type ActivityFunction = Callable[[ActivityContext, Any], object]

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@dataclass(frozen=True)
class _Activity:
    function: ActivityFunction
    takes: type[Message] | None
    blocks: bool


class Worker:
    """Register activities, and then call `run`, once. The worker gets only tasks of the types that it has.

    `slots` is how many activities it takes from the queue at once, and the most threads that it runs them
    on. When a stop is requested it serves as usual until `before_stop` returns, and its tasks may then go on
    for `grace_seconds`. `build_id` names the version of its code, for the queue's routing.
    """

    def __init__(
        self,
        client: Client,
        task_queue: str,
        *,
        name: str = "",
        labels: Mapping[str, str] | None = None,
        slots: int = 100,
        grace_seconds: float = 10,
        before_stop: Callable[[], None] | None = None,
        build_id: str = "",
    ) -> None:
        self._registration = Registration(
            namespace=client.namespace,
            name=name or f"{socket.gethostname()}:{os.getpid()}",
            task_queue=task_queue,
            activity_slots=slots,
            labels=labels,
            build_id=build_id,
        )
        self._grace_seconds = grace_seconds
        self._before_stop = before_stop
        self._activities: dict[str, _Activity] = {}
        self._tasks = HeldTasks()
        self._threads = ThreadPoolExecutor(max(slots, 1), "activity")
        self._session = Session(client, self._registration, self._tasks, self._handle, self.stop)
        self._asked = threading.Lock()  # Taken by the first request to stop, and never released.

    def register(
        self,
        name: str,
        function: ActivityFunction,
        *,
        takes: type[Message] | None = None,
        blocks: bool = True,
    ) -> None:
        """`function(context, input)` gives the result. `takes` is the input's class, if it is Protobuf.

        Without `blocks` it is called on the stream's thread and must return at once. The attempt then holds
        no thread, and goes on until something calls `context.complete` or `context.fail`.
        """
        if name in self._activities:
            raise ValueError(f"the activity type '{name}' is registered twice")
        self._activities[name] = _Activity(function, takes, blocks)

    def activity[F: ActivityFunction](
        self, name: str, *, takes: type[Message] | None = None
    ) -> Callable[[F], F]:
        """`register`, as a decorator."""

        def decorate(function: F) -> F:
            self.register(name, function, takes=takes)
            return function

        return decorate

    def run(self) -> None:
        """Serves until `stop`, `swarmctl worker drain` or, on the main thread, SIGINT or SIGTERM.

        A second signal kills the process. After the grace it gives its tasks back to the server, cancels
        them, and waits for those that have threads. Raises RpcError if the server refuses the worker.
        """
        if not self._activities:
            self._registration.activity_slots = 0
        self._registration.activity_types.extend(sorted(self._activities))
        on_main = threading.current_thread() is threading.main_thread()
        earlier = {each: signal.signal(each, self._on_signal) for each in _STOP_SIGNALS if on_main}
        try:
            self._session.run()
        finally:
            self._threads.shutdown(cancel_futures=True)
            for each, handler in earlier.items():
                signal.signal(each, handler)

    def stop(self) -> None:
        """Returns at once. Safe on any thread."""
        if self._asked.acquire(blocking=False):
            threading.Thread(target=self._take_leave, daemon=True).start()

    def _on_signal(self, _number: int, _frame: FrameType | None) -> None:
        for each in _STOP_SIGNALS:
            signal.signal(each, signal.SIG_DFL)
        self.stop()

    def _take_leave(self) -> None:
        try:
            if self._before_stop:
                self._before_stop()
        finally:
            self._session.drain(self._grace_seconds)

    def _handle(self, held: HeldTask) -> None:
        context = ActivityContext(self._tasks, held)
        name = context.info.activity_type
        activity = self._activities.get(name)
        if activity is None:
            message = f"the worker has no activity type '{name}'; register it there"
            context.fail(ApplicationError("UnknownActivity", message))
        elif activity.blocks:
            self._threads.submit(_attempt, activity, context, held, self._tasks)
        else:
            _attempt(activity, context, held, self._tasks)


def _attempt(activity: _Activity, context: ActivityContext, held: HeldTask, tasks: HeldTasks) -> None:
    if not tasks.begin(held):
        return
    try:
        context.raise_if_canceled()
        result = activity.function(context, payloads.decode(held.task.activity.input, activity.takes))
        if activity.blocks:
            context.complete(result)
    except BaseException as error:  # An activity that calls sys.exit must be reported too.
        context.fail(error)
