"""Both sides of tensor.proto, so that a test can be a stage's neighbour or replica."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import grpc

from support.processes import PATIENCE
from swarmflow.v1.tensor_pb2 import PingRequest, PingResponse, Receipt, TensorChunk, TensorHeader
from swarmflow.worker import Credentials
from swarmflow.worker.network import Address, open_channel

SERVICE = "swarmflow.v1.Tensors"


@dataclass
class Message:
    header: TensorHeader
    tensors: list[bytes]

    def chunks(self):
        self.header.sizes[:] = map(len, self.tensors)
        for index, tensor in enumerate(self.tensors):
            yield TensorChunk(header=None if index else self.header, data=tensor).SerializeToString()


def messages_in(stream):
    chunks = map(TensorChunk.FromString, stream)
    for first in chunks:
        tensors = []
        for size in first.header.sizes:
            tensors.append(next(chunks).data if tensors else first.data)
            while len(tensors[-1]) < size:
                tensors[-1] += next(chunks).data
        yield Message(first.header, tensors)


def listen(instance, receive):
    """Gives the server and its address. `receive` takes a message, and gives a refusal or nothing."""

    def deliver(stream, _context):
        for message in messages_in(stream):
            yield Receipt(refusal=receive(message)).SerializeToString()

    methods = {
        "Deliver": grpc.stream_stream_rpc_method_handler(deliver),
        "Ping": grpc.unary_unary_rpc_method_handler(
            lambda *_: PingResponse(instance=instance).SerializeToString()
        ),
    }
    server = grpc.server(ThreadPoolExecutor(16), [grpc.method_handlers_generic_handler(SERVICE, methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    return server, f"127.0.0.1:{port}"


def _connect(address, credentials=None):
    return open_channel(Address.parse(address), credentials or Credentials())


def ping(address, credentials=None):
    with _connect(address, credentials) as channel:
        answer = channel.unary_unary(f"/{SERVICE}/Ping")(PingRequest().SerializeToString(), timeout=PATIENCE)
    return PingResponse.FromString(answer).instance


def send(address, message):
    """Gives the refusal, if any."""
    with _connect(address) as channel:
        (receipt,) = channel.stream_stream(f"/{SERVICE}/Deliver")(message.chunks(), timeout=PATIENCE)
    return Receipt.FromString(receipt).refusal


def fetch(address, request):
    with _connect(address) as channel:
        return list(
            messages_in(
                channel.unary_stream(f"/{SERVICE}/Fetch")(request.SerializeToString(), timeout=PATIENCE)
            )
        )
