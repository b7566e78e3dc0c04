"""The few calls to a server that a worker needs."""

import threading
import uuid
from collections.abc import Iterator
from typing import Any

import grpc
from google.protobuf.message import Message

from swarmflow.v1 import api_pb2, events_pb2, worker_pb2
from swarmflow.worker import payloads
from swarmflow.worker.accounts import foreign_listener
from swarmflow.worker.network import Credentials, open_channel, server_addresses, short_reason

_SERVICE = "/swarmflow.v1.Engine/"
_CALL_SECONDS = 25  # Well above the 10 s for which a server holds a long poll.
# A broken connection, or a proxy on the way, can show as any other status.
_REFUSALS = {
    "INVALID_ARGUMENT",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "FAILED_PRECONDITION",
    "UNAUTHENTICATED",
    "PERMISSION_DENIED",
    "UNIMPLEMENTED",
}


class RpcError(Exception):
    """A call failed. `code` is the name of a gRPC status, such as NOT_FOUND."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code

    @classmethod
    def of(cls, error: grpc.RpcError) -> "RpcError":
        return cls(error.code().name, short_reason(error))

    @property
    def may_pass(self) -> bool:
        return self.code not in _REFUSALS


class Client:
    """A way to any of a cluster's servers. Safe on any thread.

    Without `address`, both it and the credentials come from the SWARMFLOW_ variables. On loopback without
    TLS, a worker obeys only a server of its own account or of root, unless `trust_any_account`.
    """

    def __init__(
        self,
        address: str = "",
        namespace: str = "default",
        credentials: Credentials | None = None,
        *,
        trust_any_account: bool = False,
    ) -> None:
        self.addresses = server_addresses(address)
        self.namespace = namespace
        self._credentials = credentials or (Credentials() if address else Credentials.from_environment())
        self._trust_any_account = trust_any_account or bool(self._credentials.ca or self._credentials.cert)
        self._lock = threading.Lock()
        self._channel: grpc.Channel | None = None
        self._opened = 0

    def channel(self) -> grpc.Channel:
        with self._lock:
            if self._channel is None:
                address = self.addresses[self._opened % len(self.addresses)]
                self._channel = open_channel(address, self._credentials)
                self._opened += 1
            return self._channel

    def distrust(self) -> RpcError | None:
        """Why a worker must not obey the server of the current channel."""
        address = self.addresses[(self._opened - 1) % len(self.addresses)]
        reason = (
            None if self._trust_any_account or not address.is_loopback else foreign_listener(address.port)
        )
        return RpcError("UNAVAILABLE", reason) if reason else None

    def abandon(self, failed: grpc.Channel) -> None:
        """Makes the next call try the next address."""
        with self._lock:
            if self._channel is failed:
                self._channel = None

    def call[R: Message](self, method: str, request: Message, response: type[R]) -> R:
        """Calls a method of api.proto's Engine, trying each address once. Raises RpcError."""
        for left in reversed(range(len(self.addresses))):
            channel = self.channel()
            try:
                answer = channel.unary_unary(_SERVICE + method)(
                    request.SerializeToString(), timeout=_CALL_SECONDS, metadata=self._credentials.metadata
                )
                break
            except grpc.RpcError as failed:
                error = RpcError.of(failed)
                if error.may_pass:
                    self.abandon(channel)
                if not error.may_pass or not left:
                    raise error from None
        return response.FromString(answer)

    def open_work(self, channel: grpc.Channel, messages: Iterator[worker_pb2.FromWorker]) -> Any:
        """Opens a worker's stream, which gives ToWorker messages and has `cancel`."""
        method = channel.stream_stream(
            _SERVICE + "Work", worker_pb2.FromWorker.SerializeToString, worker_pb2.ToWorker.FromString
        )
        return method(messages, metadata=self._credentials.metadata)

    def workers(self, task_queue: str = "") -> list[api_pb2.WorkerStatus]:
        request = api_pb2.ListWorkersRequest(namespace=self.namespace, task_queue=task_queue)
        return list(self.call("ListWorkers", request, api_pb2.ListWorkersResponse).workers)

    def describe(self, workflow_id: str) -> api_pb2.DescribeWorkflowResponse:
        request = api_pb2.DescribeWorkflowRequest(namespace=self.namespace, workflow_id=workflow_id)
        return self.call("DescribeWorkflow", request, api_pb2.DescribeWorkflowResponse)

    def signal(self, workflow_id: str, name: str, value: object = None) -> None:
        request = api_pb2.SignalWorkflowRequest(
            namespace=self.namespace,
            workflow_id=workflow_id,
            request_id=str(uuid.uuid4()),
            signal=events_pb2.WorkflowSignaled(name=name, input=payloads.encode(value)),
        )
        self.call("SignalWorkflow", request, api_pb2.RunReference)
