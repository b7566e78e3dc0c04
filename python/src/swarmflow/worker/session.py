"""A worker's one stream to the server, opened again for as long as it takes."""

import logging
import math
import random
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import grpc

from swarmflow.v1.worker_pb2 import FromWorker, Registration
from swarmflow.worker.client import Client, RpcError
from swarmflow.worker.held_tasks import HeldTask, HeldTasks

_log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 0.1
_GOODBYE_SECONDS = 1.0  # How long a stopping worker waits for the server to take its goodbye.
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 1.0


@dataclass
class _Stream:
    """Guarded by HeldTasks.changed."""

    idle_seconds: float | None = None  # The longest silence, known from the welcome on.
    drained: bool = False
    closed: bool = False


class Session:
    def __init__(
        self,
        client: Client,
        registration: Registration,
        tasks: HeldTasks,
        handle: Callable[[HeldTask], None],
        asked_to_stop: Callable[[], None],
    ) -> None:
        self._client = client
        self._registration = registration
        self._tasks = tasks
        self._handle = handle
        self._asked_to_stop = asked_to_stop
        self._leave_at = math.inf
        self._start_afresh()

    def drain(self, grace_seconds: float) -> None:
        """Makes `run` take no more tasks, and return when those that it has are done or the grace is over."""
        with self._tasks.changed:
            self._leave_at = time.monotonic() + grace_seconds
            self._tasks.stopping = True
            self._tasks.changed.notify_all()

    def run(self) -> None:
        """Raises RpcError if the server refuses the worker."""
        pause, complained = _FIRST_PAUSE_SECONDS, False
        try:
            while not self._done():
                channel, stream = self._client.channel(), _Stream()
                error = self._converse(channel, stream)
                if self._done():
                    return
                if stream.idle_seconds is not None:
                    pause, complained = _FIRST_PAUSE_SECONDS, False
                if error.code == "ABORTED":
                    _log.warning("the server gave this worker up for lost; starting a new session")
                    self._tasks.abandon()
                    self._start_afresh()
                elif not error.may_pass:
                    raise error
                else:
                    if not complained:
                        where = " or ".join(map(str, self._client.addresses))
                        _log.warning("no server is ready at %s (%s); trying until one is", where, error)
                    complained = True
                    self._client.abandon(channel)
                with self._tasks.changed:
                    self._tasks.changed.wait_for(self._done, random.uniform(pause / 2, pause))
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        finally:
            self._tasks.abandon()

    def _start_afresh(self) -> None:
        self._registration.session = secrets.randbits(64) | 1
        self._welcomed = False

    def _done(self) -> bool:
        tasks = self._tasks
        return tasks.stopping and (tasks.empty or tasks.has_left or time.monotonic() >= self._leave_at)

    def _converse(self, channel: grpc.Channel, stream: _Stream) -> RpcError:
        """Gives the reason that the stream ended."""
        if distrust := self._client.distrust():
            return distrust
        hello = self._tasks.hello(self._registration, self._welcomed)
        call = self._client.open_work(channel, self._outgoing(hello, stream))
        threading.Thread(target=self._cancel_if_unanswered, args=(call, stream), daemon=True).start()
        try:
            for message in call:
                # The port may have changed hands before the connection was made.
                if stream.idle_seconds is None and (distrust := self._client.distrust()):
                    call.cancel()
                    return distrust
                if message.HasField("welcome"):
                    self._welcomed = True
                    own = self._registration
                    _log.info("worker %s serves task queue '%s'", own.name, own.task_queue)
                if message.stop:
                    self._asked_to_stop()
                for held in self._tasks.take(message):
                    self._handle(held)
                if message.HasField("welcome") or message.drained:
                    with self._tasks.changed:
                        stream.idle_seconds = stream.idle_seconds or message.welcome.lease_ms / 5000
                        stream.drained |= message.drained
                        self._tasks.changed.notify_all()
            return RpcError("UNAVAILABLE", "it closed the stream")
        except grpc.RpcError as error:
            return RpcError.of(error)
        finally:
            with self._tasks.changed:
                stream.closed = True
                self._tasks.changed.notify_all()
            call.cancel()

    def _cancel_if_unanswered(self, call: Any, stream: _Stream) -> None:
        """A server that does not answer is waited for only while there are tasks to finish."""
        was_done = False
        while not stream.closed:
            if was_done and self._done():
                call.cancel()
                return
            was_done = self._done()
            time.sleep(_GOODBYE_SECONDS)

    def _outgoing(self, hello: FromWorker, stream: _Stream) -> Iterator[FromWorker]:
        """gRPC runs this on a thread of its own, which may outlive the stream."""
        yield hello
        tasks = self._tasks
        sent_at, heartbeats_at, said_draining = time.monotonic(), 0.0, False
        while True:
            # `closed` is read under the lock, so a dead stream cannot take the reports of its successor.
            with tasks.changed:
                if stream.closed:
                    return
                if stream.idle_seconds is None:
                    tasks.changed.wait()
                    continue
                now = time.monotonic()
                begins_draining = tasks.stopping and not said_draining
                leaves = (stream.drained and tasks.empty) or now >= self._leave_at
                due = min(sent_at + stream.idle_seconds, self._leave_at)
                if tasks.has_heartbeats:
                    due = min(due, heartbeats_at)
                if not (tasks.has_reports or begins_draining or leaves) and now < due:
                    tasks.changed.wait(due - now)
                    continue
                message = tasks.next_message(with_heartbeats=leaves or now >= heartbeats_at)
                message.draining = begins_draining
                if leaves and not tasks.has_reports:
                    tasks.say_goodbye(message)
            sent_at, said_draining = now, said_draining or begins_draining
            if message.heartbeats:
                heartbeats_at = now + _HEARTBEAT_SECONDS
            yield message
            if message.goodbye:
                return
