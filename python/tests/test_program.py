"""The program swarmflow-jax-worker: its package, its flags and its credentials."""

import os
import shutil
import subprocess
import sys

import grpc
import pytest

from support.processes import COMMANDS, PATIENCE, ROOT, Cluster
from support.scripted_run import ScriptedRun, address_of, label_of
from swarmflow.stages.transport import Transport, TransportError
from swarmflow.v1.stage_pb2 import StageWorker
from swarmflow.worker import Credentials
from swarmflow.worker.network import Address, open_channel


def run(*command, **options):
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE, **options
    )


def test_the_installed_package_has_its_program_and_its_protocol(tmp_path):
    ignored = shutil.ignore_patterns("v1", "__pycache__", "tests", ".*", "build")
    shutil.copytree(ROOT / "python", tmp_path / "python", ignore=ignored)
    shutil.copytree(ROOT / "proto", tmp_path / "proto")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]

    installed = run(
        sys.executable, "-m", "pip", "install", *offline, "--target", tmp_path / "site", tmp_path / "python"
    )

    assert installed.returncode == 0, installed.stderr
    alone = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    assert "--allow-root" in run(tmp_path / "site/bin/swarmflow-jax-worker", "--help", env=alone).stdout
    assert (tmp_path / "site/swarmflow/py.typed").exists()


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--memory", "much"], 2, "24GiB"),
        (["--listen", "7433"], 2, "HOST:PORT"),
        (["--roles", "workflows"], 2, "stages"),
        (["--tls-cert", ROOT / "LICENSE"], 2, "--tls-key"),
        (["--tls-ca", ROOT / "LICENSE"], 2, "no certificate"),
        (["--listen", "0.0.0.0:0"], 2, "--allow-unauthenticated"),
        (["--device", "cpu:7"], 1, "the devices found are: cpu:0"),
    ],
)
def test_wrong_flags_are_explained(cluster, flags, status, words):
    done = run(*COMMANDS["jax"], "--address", cluster.address, *flags)

    assert done.returncode == status
    assert words in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("key", "value"), [("model.type", "mamba"), ("precision", "float8"), ("model.experts", 8)]
)
def test_vet_refuses_what_it_cannot_run(stage_worker, new_run, key, value):
    worker, scripted = stage_worker("jax"), new_run({key: value})

    failure = scripted.start(worker, "Vet", scripted.identity).failure()

    assert failure.type == "NeedsOperator"
    assert key in failure.message


@pytest.fixture
def secured(tmp_path):
    """A server that asks for a certificate and a token, and the flags that satisfy it."""
    made = tmp_path / "credentials"
    subprocess.run([ROOT / "deploy/make-credentials.sh", made, "127.0.0.1"], check=True, capture_output=True)
    files = [str(made / name) for name in ("ca.crt", "tls.crt", "tls.key", "worker.token")]
    tls = ["--tls-ca", files[0], "--tls-cert", files[1], "--tls-key", files[2]]
    server = [*tls, "--tokens", made / "tokens.json", "--require-client-certs"]
    cluster = Cluster(tmp_path, *server, credentials=Credentials.read(*files))
    yield cluster, tls, files
    cluster.close()


def test_tls_and_tokens_guard_the_server_and_the_tensor_port(secured, tmp_path):
    cluster, tls, files = secured
    flags = [*tls, "--token-file", files[3], "--memory", "3KiB", "--zone", "north"]
    jax, cpp = (cluster.start_worker(COMMANDS[name], "secure", name, *flags) for name in ("jax", "cpp"))
    scripted = ScriptedRun(cluster, tmp_path / "run", {}).prepare(jax)

    for asking, asked in ((jax, cpp), (cpp, jax)):
        other = StageWorker(address=address_of(asked), instance=label_of(asked, "instance"))
        assert scripted.ask(asking, "Probe", other).error == ""
    assert (scripted.ask(jax, "Vet", scripted.identity).memory_bytes, label_of(jax, "zone")) == (
        3072,
        "north",
    )
    scripted.close()

    with pytest.raises(TransportError):
        Transport(Credentials()).ping(address_of(jax))
    with open_channel(Address.parse(address_of(jax)), Credentials.read(files[0])) as without_certificate:
        ping = without_certificate.unary_unary("/swarmflow.v1.Tensors/Ping")
        with pytest.raises(grpc.RpcError):
            ping(b"", timeout=PATIENCE)
    refused = cluster.launch(COMMANDS["jax"], "secure", "tokenless", *tls)
    assert refused.wait() == 1
    assert "token" in refused.log.read_text().splitlines()[-1]
