"""Carries tensors between workers, as tensor.proto describes. The server never sees them."""

import logging
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import grpc

from swarmflow.v1.tensor_pb2 import (
    FetchRequest,
    TensorChunk,
    TensorHeader,
    PingRequest,
    PingResponse,
    Receipt,
)
from swarmflow.worker import Credentials
from swarmflow.worker.network import KEEPALIVE_MS, MAX_MESSAGE_BYTES, Address, open_channel, short_reason

_SERVICE = "swarmflow.v1.Tensors"
_CHUNK_BYTES = 1 << 20
_MAX_TENSOR_BYTES = 16 << 30
_MAX_TENSORS = 8
_SEND_ATTEMPTS = (
    2  # A connection that broke once is worth a second try; a dead peer is the workflow's affair.
)
_PING_SECONDS = 3
_MAX_STREAMS = 512  # Each that is open holds a thread. One more is refused.

_SERVER_OPTIONS = {
    "grpc.so_reuseport": 0,
    "grpc.keepalive_time_ms": 10 * KEEPALIVE_MS,
    "grpc.http2.max_ping_strikes": 0,
    "grpc.http2.min_ping_interval_without_data_ms": KEEPALIVE_MS // 2,
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
}


class TransportError(Exception):
    """Another worker did not answer as it should."""


@dataclass
class Parcel:
    header: TensorHeader
    tensors: list[bytes]


def to_chunks(parcel: Parcel) -> Iterator[TensorChunk]:
    chunk = TensorChunk(header=parcel.header)
    chunk.header.sizes[:] = map(len, parcel.tensors)
    for tensor in parcel.tensors:
        for offset in range(0, len(tensor), _CHUNK_BYTES):
            chunk.data = tensor[offset : offset + _CHUNK_BYTES]
            yield chunk
            chunk = TensorChunk()


def to_parcels(chunks: Iterator[TensorChunk]) -> Iterator[Parcel]:
    mismatch = "the chunks do not match the parcel's header"
    for first in chunks:
        sizes, parts = list(first.header.sizes), [first.data]
        if not 0 < len(sizes) <= _MAX_TENSORS or max(sizes) > _MAX_TENSOR_BYTES:
            raise TransportError(mismatch)
        parcel = Parcel(TensorHeader(), [])
        parcel.header.CopyFrom(first.header)
        for size in sizes:
            have = sum(map(len, parts))
            while have < size and (chunk := next(chunks, None)) is not None:
                parts.append(chunk.data)
                have += len(parts[-1])
            if have != size:
                raise TransportError(mismatch)
            parcel.tensors.append(b"".join(parts))
            parts = []
        yield parcel


def _method(channel: grpc.Channel, kind: str, name: str, request: Any, response: Any) -> Any:
    return getattr(channel, kind)(f"/{_SERVICE}/{name}", request.SerializeToString, response.FromString)


class Peer:
    """The way to one other worker. Parcels go in order, on a thread of its own."""

    def __init__(self, address: Address, credentials: Credentials) -> None:
        self._address, self._credentials = address, credentials
        self._queue: queue.SimpleQueue[tuple[Parcel, Callable[[str], None]] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._closed = False
        self._stream: tuple[grpc.Channel, queue.SimpleQueue[Parcel | None], Any] | None = None
        threading.Thread(target=self._run, name=f"to {address}", daemon=True).start()

    def send(self, parcel: Parcel, sent: Callable[[str], None]) -> None:
        """`sent` gets nothing if the other worker has taken the parcel, and otherwise what went wrong."""
        self._queue.put((parcel, sent))

    def close(self) -> None:
        """Abandons what is unsent, without waiting."""
        with self._lock:
            self._closed = True
            if self._stream:
                self._stream[2].cancel()
        self._queue.put(None)

    def _run(self) -> None:
        for parcel, sent in iter(self._queue.get, None):
            error = self._deliver(parcel)
            if self._closed:
                break
            sent(error)
        self._hang_up()

    def _deliver(self, parcel: Parcel) -> str:
        for _ in range(_SEND_ATTEMPTS):
            with self._lock:
                if self._closed:
                    break
                _, outbox, receipts = self._stream = self._stream or self._dial()
            outbox.put(parcel)
            try:
                refusal = next(receipts).refusal
            except (grpc.RpcError, StopIteration) as error:
                logging.getLogger(__name__).debug("cannot send to %s: %s", self._address, error)
                self._hang_up()
            else:
                return f"{self._address} refused a tensor: {refusal}" if refusal else ""
        return f"the stage at {self._address} cannot be reached"

    def _dial(self) -> tuple[grpc.Channel, queue.SimpleQueue[Parcel | None], Any]:
        channel = open_channel(self._address, self._credentials)
        outbox: queue.SimpleQueue[Parcel | None] = queue.SimpleQueue()
        chunks = (chunk for parcel in iter(outbox.get, None) for chunk in to_chunks(parcel))
        return channel, outbox, _method(channel, "stream_stream", "Deliver", TensorChunk, Receipt)(chunks)

    def _hang_up(self) -> None:
        with self._lock:
            stream, self._stream = self._stream, None
        if stream:
            stream[1].put(None)
            stream[0].close()


class Transport:
    """With a certificate, both sides of every connection must show one that its authority signed."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials if credentials.cert else Credentials()
        self._server: grpc.Server | None = None

    def listen(
        self,
        address: Address,
        instance: str,
        receive: Callable[[Parcel], str],
        fetch: Callable[[FetchRequest], list[Parcel] | None],
    ) -> Address:
        """Gives the address with its port. `receive` gives any refusal; `fetch`, None if not held."""

        def on_deliver(chunks: Iterator[TensorChunk], context: Any) -> Iterator[Receipt]:
            try:
                for parcel in to_parcels(chunks):
                    yield Receipt(refusal=receive(parcel))
            except TransportError as error:
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))

        def on_fetch(request: FetchRequest, context: Any) -> Iterator[TensorChunk]:
            parcels = fetch(request)
            if parcels is None:
                context.abort(grpc.StatusCode.NOT_FOUND, "it does not hold that layer")
            for parcel in parcels or []:
                yield from to_chunks(parcel)

        methods = {
            "Deliver": grpc.stream_stream_rpc_method_handler(
                on_deliver, TensorChunk.FromString, Receipt.SerializeToString
            ),
            "Fetch": grpc.unary_stream_rpc_method_handler(
                on_fetch, FetchRequest.FromString, TensorChunk.SerializeToString
            ),
            "Ping": grpc.unary_unary_rpc_method_handler(
                lambda *_: PingResponse(instance=instance),
                PingRequest.FromString,
                PingResponse.SerializeToString,
            ),
        }
        server = grpc.server(
            ThreadPoolExecutor(_MAX_STREAMS, "tensors"),
            [grpc.method_handlers_generic_handler(_SERVICE, methods)],
            options=list(_SERVER_OPTIONS.items()),
            maximum_concurrent_rpcs=_MAX_STREAMS,
        )
        own = self._credentials
        try:
            if own.cert:
                tls = grpc.ssl_server_credentials([(own.key, own.cert)], own.ca, require_client_auth=True)
                port = server.add_secure_port(str(address), tls)
            else:
                port = server.add_insecure_port(str(address))
        except RuntimeError:
            raise RuntimeError(f"cannot listen on {address}; choose another address with --listen") from None
        server.start()
        self._server = server
        return Address(address.host, port)

    def close(self) -> None:
        if self._server:
            self._server.stop(None)

    def connect(self, address: str) -> Peer:
        return Peer(Address.parse(address), self._credentials)

    def fetch(
        self,
        address: str,
        request: FetchRequest,
        on_cancel: Callable[[Callable[[], object]], None] | None = None,
    ) -> list[Parcel]:
        """`on_cancel` is given a function that gives up. Raises TransportError, as does `ping`."""
        with open_channel(Address.parse(address), self._credentials) as channel:
            call = _method(channel, "unary_stream", "Fetch", FetchRequest, TensorChunk)(request)
            if on_cancel:
                on_cancel(call.cancel)
            try:
                return list(to_parcels(call))
            except grpc.RpcError as error:
                raise TransportError(short_reason(error)) from None

    def ping(self, address: str) -> str:
        """Gives the instance that answers there."""
        with open_channel(Address.parse(address), self._credentials) as channel:
            try:
                ping = _method(channel, "unary_unary", "Ping", PingRequest, PingResponse)
                return str(ping(PingRequest(), timeout=_PING_SECONDS).instance)
            except grpc.RpcError as error:
                raise TransportError(short_reason(error)) from None
