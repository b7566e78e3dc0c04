"""Takes the stage host's calls. docs/internals/backends.md describes the channels."""

import os
import socket
import struct
import threading
from collections.abc import Callable
from typing import NoReturn

from swarmflow.v1.backend_pb2 import BackendCall, BackendReply

type Handler = Callable[[BackendCall, list[bytes]], tuple[BackendReply, list[bytes]]]

_SIZE = struct.Struct("<Q")


def _answer(handle: Handler, memory: int, size: int) -> BackendReply:
    # Each call gets new buffers, because the host writes to the file in between.
    try:
        with open(memory, "rb", closefd=False) as file:
            file.seek(0)
            call = BackendCall.FromString(file.read(size))
            reply, tensors = handle(call, [file.read(each) for each in call.tensor_sizes])
    except MemoryError:
        reply, tensors = BackendReply(error=BackendReply.OUT_OF_MEMORY), []
    reply.tensor_sizes.extend(map(len, tensors))
    with open(memory, "wb", closefd=False) as file:
        file.seek(0)
        file.writelines([reply.SerializeToString(), *tensors])
    return reply


def _serve_channel(handle: Handler, signals: int, memory: int) -> None:
    with socket.socket(fileno=signals) as host, open(memory, "rb"):  # This closes both at the end.
        while announced := host.recv(_SIZE.size):
            host.send(_SIZE.pack(_answer(handle, memory, *_SIZE.unpack(announced)).ByteSize()))


def serve(handle: Handler) -> NoReturn:
    """Calls `handle` on a thread for each channel, until the host has ended."""
    control = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(control, 1, 2)[1]:
        threading.Thread(target=_serve_channel, args=(handle, *descriptors), daemon=True).start()
    os._exit(0)  # A kernel may still be running, or be stuck.
