"""The program swarmflow-jax-worker: its package, its flags and its credentials."""

import json
import os
import signal
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import grpc
import pytest

from support import tensor_port
from support.processes import BIN, COMMANDS, PATIENCE, ROOT, Cluster, wait_until
from support.scripted_run import ScriptedRun, address_of, label_of
from swarmflow.v1.stage_pb2 import StageWorker
from swarmflow.worker import Credentials

GLIBC = {f"lib{name}" for name in ("c.so.6", "m.so.6", "dl.so.2", "rt.so.1", "pthread.so.0", "resolv.so.2")}


def run(*command, **options):
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE, **options
    )


def test_one_pip_install_of_the_wheel_gives_a_worker_that_prepares_text_and_trains(tmp_path):
    built = run(sys.executable, ROOT / "python/build_wheel.py", BIN, tmp_path)
    assert built.returncode == 0, built.stderr
    (wheel,) = tmp_path.glob("*manylinux*x86_64.whl")
    assert "swarmflow/py.typed" in zipfile.ZipFile(wheel).namelist()
    site = tmp_path / "site"
    installed = run(
        sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--target", site, wheel
    )
    assert installed.returncode == 0, installed.stderr

    loaded = run("ldd", site / "swarmflow/programs/bin/swarmflow-stage-host").stdout
    found = {Path(line.split()[2]) for line in loaded.splitlines() if "=>" in line}
    assert {each.name for each in found if site not in each.parents} <= GLIBC
    assert not [each for each in found if "torch" in each.name]

    alone = os.environ | {"PYTHONPATH": str(site), "PATH": os.defpath}
    assert "run " + str(site) in run(site / "bin/swarmflow-torch-worker", env=alone).stderr
    assert "cannot import PyTorch" in run(site / "bin/swarmflow-build-backend", env=alone).stderr
    worker = ["--worker", site / "bin/swarmflow-jax-worker"]
    command = [BIN / "swarmctl", "train", "local", "--data", ROOT / "LICENSE", "--workers", 1, "--ui", "off"]
    settings = ["steps=20", "data.tokenizer=char", "model.layers=1", "model.width=16", "model.context=8"]
    folder = ["--dir", tmp_path / "run", "--output", "json"]
    trained = run(*command, *worker, *folder, *(f"--set={each}" for each in settings), env=alone)
    assert trained.returncode == 0, trained.stderr
    assert json.loads(trained.stdout)["validation_loss"] < 5
    assert "jaxlib" in (tmp_path / "run/logs/w1.log").read_text()

    generate = [
        BIN / "swarmctl",
        "train",
        "generate",
        *folder,
        "--prompt=the",
        "--temperature=0",
        "--length=5",
    ]
    assert run(*generate, *worker, env=alone).stdout == run(*generate).stdout != ""


def test_a_backend_whose_device_has_failed_for_good_exits_and_any_other_answers():
    script = """
import sys, jax
from swarmflow.stages.backend import Backend, Call, Reply

def fail(*arguments):
    raise RuntimeError("CUDA_ERROR_ILLEGAL_ADDRESS")

if sys.argv[1] == "dead":
    jax.numpy.ones = fail
assert Backend().handle(Call(method=Call.SERIALIZE, object=7), [])[0].error == Reply.OTHER
"""
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    assert run(sys.executable, "-c", script, "alive", env=environment).returncode == 0
    dead = run(sys.executable, "-c", script, "dead", env=environment)
    assert dead.returncode == 1
    assert "the device has failed" in dead.stderr


def has_ended(process):
    try:
        return "zombie" in Path(f"/proc/{process}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_the_host_and_its_backend_end_together(cluster):
    for victim in ("host", "backend"):
        worker = cluster.start_worker(COMMANDS["jax"], "together", victim)
        (backend,) = worker.children()

        os.kill(worker.id if victim == "host" else backend, signal.SIGKILL)

        assert worker.wait() == -signal.SIGKILL
        wait_until(partial(has_ended, backend), "the backend to end")


def test_the_host_ends_a_backend_that_is_stuck(cluster, new_run):
    worker = cluster.start_worker(COMMANDS["jax"], "together", "stuck")
    scripted = new_run({"placement": {"stall_seconds": 1}}).prepare(worker)
    scripted.place(worker, 0, 4)

    os.kill(*worker.children(), signal.SIGSTOP)
    scripted.start_step(worker)

    assert worker.wait() == -signal.SIGKILL
    assert "stuck in one call for 22 s" in worker.log.read_text()


def test_a_sigterm_to_every_process_leaves_the_backend_to_the_host(cluster):
    worker = cluster.start_worker(COMMANDS["jax"], "together", "stopped", "--metrics", "127.0.0.1:0")

    for process in (*worker.children(), worker.id):
        os.kill(process, signal.SIGTERM)

    assert worker.wait() == 0


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--memory", "much"], 2, "--memory"),
        (["--listen", "7433"], 2, "HOST:PORT"),
        (["--roles", "layers"], 2, "stages"),
        (["--tls-cert", ROOT / "LICENSE"], 1, "--tls-key"),
        (["--tls-ca", ROOT / "LICENSE"], 1, "no certificate"),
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

    for credentials in (Credentials(), Credentials.read(files[0])):
        with pytest.raises(grpc.RpcError):
            tensor_port.ping(address_of(jax), credentials)
    refused = cluster.launch(COMMANDS["jax"], "secure", "tokenless", *tls)
    assert refused.wait() == 1
    assert "token" in refused.log.read_text().splitlines()[-1]
