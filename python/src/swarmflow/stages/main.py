"""The program swarmflow-jax-worker."""

import argparse
import logging
import os
import socket
import sys
import threading
from typing import NoReturn

from swarmflow.stages.flags import make_parser
from swarmflow.worker import Client, Credentials, RpcError, Worker
from swarmflow.worker.network import Address

# Together they keep the promise that a worker exits within 10 s of being asked to.
_HAND_OVER_SECONDS = 8.5
_EXIT_SECONDS = 9.5
# On an accelerator, one pass computes while another's tensors are copied.
_ACCELERATOR_THREADS = 2
_ACCELERATOR_SPEED = 100  # A guess, in CPU cores, that serves until a run has measured it.


def _credentials(flags: argparse.Namespace) -> Credentials:
    credentials = Credentials.read(flags.tls_ca, flags.tls_cert, flags.tls_key, flags.token_file)
    if credentials.cert and not credentials.ca:
        raise ValueError("give --tls-ca too, by which other workers' certificates are checked")
    if not (flags.listen.is_loopback or credentials.cert or flags.allow_unauthenticated):
        raise ValueError(
            f"{flags.listen} is beyond loopback, so give --tls-ca, --tls-cert and --tls-key; or, on a "
            "network that you trust, add --allow-unauthenticated"
        )
    return credentials


def _default_roots(client: Client) -> list[str]:
    # Whoever can reach a server on loopback is on this machine already.
    return ["/", "s3://"] if all(address.is_loopback for address in client.addresses) else [os.getcwd()]


def _advertised(given: Address | None, listening: Address) -> Address:
    address = given or listening
    host = socket.gethostname().lower() if address.host in ("0.0.0.0", "[::]") else address.host
    return Address(host, address.port or listening.port)


def _serve(flags: argparse.Namespace, credentials: Credentials) -> None:
    # Imported here, so that --help and mistakes in usage do not wait for JAX.
    from swarmflow.stages.arithmetic import backend
    from swarmflow.stages.arithmetic.models import MODELS
    from swarmflow.stages.run_activities import LABEL_PREFIX, register_run_activities
    from swarmflow.stages.site import Site, usable_cores, usable_memory
    from swarmflow.stages.stage_host import StageHost
    from swarmflow.stages.storage.roots import Roots
    from swarmflow.stages.transport import Transport

    backend.prepare_process()
    device = backend.use_device(flags.device)
    memory = (device.memory_stats() or {}).get("bytes_limit") or usable_memory()
    client = Client(
        flags.address, flags.namespace, credentials, trust_any_account=flags.allow_unauthenticated
    )
    site = Site(
        Roots(flags.allow_root or _default_roots(client)),
        Transport(credentials),
        threads=flags.cores or (usable_cores() if device.platform == "cpu" else _ACCELERATOR_THREADS),
        memory_bytes=memory // 10 * 9 if flags.memory is None else flags.memory,
        arithmetic=backend.kind_of_arithmetic(device),
    )
    host = StageHost(client, site, flags.listen)
    labels = {
        "address": str(_advertised(flags.advertise, host.address)),
        "instance": host.instance,
        "arithmetic": site.arithmetic,
        "host": flags.host,
        "zone": flags.zone,
        "cores": str(site.threads),
        "speed": str(1 if device.platform == "cpu" else _ACCELERATOR_SPEED),
        "models": ",".join(MODELS),
    }

    def before_stop() -> None:
        threading.Timer(_EXIT_SECONDS, os._exit, [0]).start()
        host.hand_over(_HAND_OVER_SECONDS)

    worker = Worker(
        client,
        flags.task_queue,
        name=flags.name,
        labels={LABEL_PREFIX + name: value for name, value in labels.items()},
        grace_seconds=0,  # Passes wait for other workers, so a grace would only put off the recovery.
        before_stop=before_stop,
    )
    host.register(worker)
    register_run_activities(worker, client, flags.task_queue, site.roots)
    logging.getLogger(__name__).info("computing on %s", site.arithmetic)
    worker.run()


def main() -> NoReturn:
    parser = make_parser()
    flags = parser.parse_args()
    try:
        credentials = _credentials(flags)
    except ValueError as error:
        parser.error(str(error))
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("swarmflow").setLevel(logging.INFO)
    status = 0
    try:
        _serve(flags, credentials)
    except (RpcError, RuntimeError) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr, flush=True)
        status = 1
    os._exit(status)  # A pass may still be running, or stuck.
