"""A workflow worker of the barest kind, which lets a test schedule any activity on any worker."""

import itertools
import queue
import secrets
import threading
import uuid
from concurrent.futures import Future

import grpc

from support.processes import PATIENCE
from swarmflow.v1 import api_pb2, worker_pb2
from swarmflow.v1.events_pb2 import ActivityCancelRequested, ActivityScheduled, Event
from swarmflow.v1.types_pb2 import RetryPolicy, WorkflowSpec
from swarmflow.worker import payloads


class ActivityFailedError(Exception):
    def __init__(self, failure):
        super().__init__(f"{failure.type}: {failure.message}")
        self.failure = failure


class Pending(Future):
    def __init__(self, seq, gives):
        super().__init__()
        self.seq, self._gives = seq, gives

    def get(self):
        return payloads.decode(self.result(PATIENCE), self._gives)

    def failure(self):
        error = self.exception(PATIENCE)
        assert error is not None, "the activity succeeded"
        return error.failure


class Driver:
    """Runs one workflow, whose commands are whatever the test has asked for since its last task."""

    def __init__(self, client):
        self.workflow_id = f"driver-{secrets.token_hex(6)}"
        self._client = client
        self._lock = threading.Lock()
        self._commands, self._pending, self._numbers = [], {}, itertools.count(1)
        self._seen = 0
        request = api_pb2.StartWorkflowRequest(
            namespace="default",
            workflow_id=self.workflow_id,
            request_id=str(uuid.uuid4()),
            spec=WorkflowSpec(workflow_type="Driver", task_queue=self.workflow_id, task_timeout_ms=600_000),
        )
        self.chain_id = client.call("StartWorkflow", request, api_pb2.RunReference).chain_id
        self.reconnect()

    def reconnect(self):
        """Begins a session, which a test must ask for if it restarts the server."""
        own = worker_pb2.Registration(
            session=secrets.randbits(64) | 1,
            namespace="default",
            name="driver",
            task_queue=self.workflow_id,
            workflow_slots=1,
        )
        self._outbox = queue.SimpleQueue()
        self._outbox.put(worker_pb2.FromWorker(hello=worker_pb2.Hello(registration=own)))
        self._stream = self._client.open_work(self._client.channel(), self._outgoing(self._outbox))
        threading.Thread(target=self._serve, args=(self._stream, self._outbox), daemon=True).start()

    def close(self):
        self._outbox.put(None)
        self._stream.cancel()

    def start(self, activity, value=None, gives=None, **options):
        """`options` are fields of ActivityScheduled, such as `session`. By default there is one attempt."""
        options = {"retry": RetryPolicy(maximum_attempts=1), "start_to_close_ms": 1000 * PATIENCE} | options
        with self._lock:
            pending = Pending(next(self._numbers), gives)
            self._pending[pending.seq] = pending
            scheduled = ActivityScheduled(
                seq=pending.seq, activity_type=activity, input=payloads.encode(value), **options
            )
            self._commands.append(Event(activity_scheduled=scheduled))
        self._client.signal(self.workflow_id, "wake")
        return pending

    def cancel(self, pending):
        with self._lock:
            self._commands.append(Event(activity_cancel_requested=ActivityCancelRequested(seq=pending.seq)))
        self._client.signal(self.workflow_id, "wake")

    @staticmethod
    def _outgoing(outbox):
        while True:
            try:
                message = outbox.get(timeout=0.2)
            except queue.Empty:
                message = worker_pb2.FromWorker()  # It renews the lease.
            if message is None:
                return
            yield message

    def _serve(self, stream, outbox):
        try:
            for message in stream:
                for task in message.tasks:
                    self._catch_up(task.workflow)
                    with self._lock:
                        commands, self._commands = self._commands, []
                    result = worker_pb2.WorkflowTaskResult(commands=commands)
                    outbox.put(worker_pb2.FromWorker(reports=[{"token": task.token, "workflow": result}]))
        except grpc.RpcError:
            outbox.put(None)

    def _catch_up(self, task):
        events = task.events
        while self._seen < task.through_event_id:
            if not events or events[0].id > self._seen + 1 or events[-1].id <= self._seen:
                request = api_pb2.GetHistoryRequest(
                    namespace="default", workflow_id=self.workflow_id, after_event_id=self._seen
                )
                events = self._client.call("GetHistory", request, api_pb2.GetHistoryResponse).events
            for event in (event for event in events if event.id > self._seen):
                self._seen = event.id
                self._apply(event)

    def _apply(self, event):
        match event.WhichOneof("kind"):
            case "activity_completed":
                self._pending.pop(event.activity_completed.seq).set_result(event.activity_completed.result)
            case "activity_failed":
                failed = event.activity_failed
                self._pending.pop(failed.seq).set_exception(ActivityFailedError(failed.failure))
            case "workflow_task_failed":
                for pending in self._pending.values():
                    pending.set_exception(ActivityFailedError(event.workflow_task_failed.failure))
                self._pending.clear()
