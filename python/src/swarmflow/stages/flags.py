"""The command line of swarmflow-jax-worker."""

import argparse
import os
import re
import socket
from collections.abc import Callable

from swarmflow.worker.network import Address, server_addresses


def _size(text: str) -> int:
    found = re.fullmatch(r"([0-9]+) *(?:([kmgtp])(i?))?b?", text.strip().lower())
    if not found:
        raise ValueError(f"'{text}' is not a size; write one such as 24GiB")
    power = "kmgtp".index(found[2]) + 1 if found[2] else 0
    return int(int(found[1]) * (1024 if found[3] else 1000) ** power)


def _cores(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 4096:
        raise ValueError(f"'{text}' is not a whole number from 1 to 4096")
    return int(text)


def _root(text: str) -> str:
    if not text.startswith("s3://") and not os.path.isdir(text):
        raise ValueError(f"{text} is not a folder")
    return text


def _servers(text: str) -> str:
    return ",".join(map(str, server_addresses(text)))


def _explained[T](parse: Callable[[str], T]) -> Callable[[str], T]:
    """argparse would replace a ValueError's message with its own."""

    def checked(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return checked


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "swarmflow-jax-worker",
        description="A Swarmflow worker that runs training stages with JAX. It hosts no workflows, so its "
        "task queue needs a swarmflow-worker too.",
        allow_abbrev=False,
    )
    add, address = parser.add_argument, _explained(Address.parse)
    add(
        "--address",
        type=_explained(_servers),
        default="",
        metavar="HOST:PORT",
        help="the servers, with commas between (default $SWARMFLOW_ADDRESS, or 127.0.0.1:7433)",
    )
    add("--name", default="", help="what to call this worker (default HOST:PID)")
    add("--device", default="", help="where to compute: cpu, tpu:N or cuda:N (default: JAX's first device)")
    add(
        "--cores",
        type=_explained(_cores),
        help="how many passes it runs at once (default: its cores, on a CPU)",
    )
    add(
        "--memory",
        type=_explained(_size),
        metavar="SIZE",
        help="how much memory runs may plan on, as in 24GiB (default: 90%% of the device's)",
    )
    add("--host", default=socket.gethostname(), help="the machine; a layer's replicas avoid sharing one")
    add("--zone", default="", help="the group of machines that may fail together, likewise")
    add("--namespace", default="default", help="the namespace to serve")
    add("--task-queue", default="training", help="the task queue to serve (default training)")
    add(
        "--listen",
        type=address,
        default="127.0.0.1:0",
        metavar="HOST:PORT",
        help="where to take tensors from other workers; port 0 takes a free one (default 127.0.0.1:0)",
    )
    add(
        "--advertise",
        type=address,
        metavar="HOST:PORT",
        help="where others reach this worker, if not at --listen",
    )
    add("--roles", choices=["stages"], default="stages", help="what to run")
    add(
        "--allow-root",
        type=_explained(_root),
        action="extend",
        nargs="+",
        metavar="PATH",
        help="a folder or s3://BUCKET/PREFIX under which runs may read and write (default: the working "
        "directory, or anywhere if the server is on loopback)",
    )
    group = parser.add_argument_group("credentials")
    for flag, text in (
        ("tls-ca", "use TLS, and trust the authorities in this PEM file"),
        ("tls-cert", "this process's certificate"),
        ("tls-key", "that certificate's private key"),
        ("token-file", "the bearer token to show to servers"),
    ):
        variable = "SWARMFLOW_" + flag.upper().replace("-", "_")
        default = os.environ.get(variable, "")
        group.add_argument(f"--{flag}", default=default, metavar="FILE", help=f"{text} (${variable})")
    group.add_argument(
        "--allow-unauthenticated", action="store_true", help="take tensors beyond loopback without TLS"
    )
    return parser
