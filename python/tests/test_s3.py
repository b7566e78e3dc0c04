"""Data and checkpoints in a real S3 server, shared with the C++ worker."""

import contextlib
import errno
import json
import shutil
import socket

import pytest

from support.processes import COMMANDS, Process, wait_until
from support.reference import golden_values
from swarmflow.stages.storage import s3
from swarmflow.v1.stage_pb2 import FlushInput


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """SeaweedFS. The environment names it to this process and its children."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's weed is not on PATH; ./dev test-python puts it there")
    folder = tmp_path_factory.mktemp("s3")
    identity = {"name": "test", "actions": ["Admin", "Read", "Write", "List"]}
    identity["credentials"] = [{"accessKey": "key", "secretKey": "the-s3-secret"}]
    (folder / "identities.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=64"]
    flags += [
        "-master.raftHashicorp",
        "-master.electionTimeout=1s",
        "-volume.max=32",
        "-volume.minFreeSpace=0",
    ]
    flags += ["-s3", "-s3.port.iceberg=0", f"-s3.config={folder / 'identities.json'}", f"-dir={folder}"]
    server = Process(
        ["weed", "server", *flags, *(f"-{name}={port}" for name, port in ports.items())], folder / "log"
    )

    def is_ready():
        server.check_alive()
        with contextlib.suppress(OSError):
            store.write("s3://runs/ready", [b"yes"])
            return True

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports['s3.port']}")
        patch.setenv("AWS_ACCESS_KEY_ID", "key")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "the-s3-secret")
        store = s3.ObjectStore()
        try:
            wait_until(is_ready, "the S3 server")
            yield store
        finally:
            server.kill()


def test_credentials_come_from_the_environment_or_a_file_unless_more_is_asked_for(monkeypatch):
    def sources():
        return {
            each.METHOD for each in s3.make_session()._session.get_component("credential_provider").providers
        }

    assert sources() == {"env", "shared-credentials-file", "config-file"}
    monkeypatch.setenv("SWARMFLOW_S3_INSTANCE_CREDENTIALS", "1")
    assert "iam-role" in sources()  # It is listed, and not asked.


def test_the_store_holds_large_files_and_folders_and_notices_a_replaced_object(store):
    large, url = bytes(range(251)) * 50_000, "s3://runs/a b/ü/large"
    store.write(url, [large[:100], large[100:]])

    assert (store.read(url) == large, store.size_of(url), store.names_in("s3://runs/a b")) == (
        True,
        len(large),
        ["ü"],
    )
    ranges, starts = store.open_ranges(url), [0, 16_380, len(large) - 9]
    assert ranges.read(starts, 9) == b"".join(large[start : start + 9] for start in starts)

    store.write(url, [large[1:]])
    with pytest.raises(OSError, match="has changed") as raised:
        ranges.read([1_000_000], 9)
    assert raised.value.errno == errno.ESTALE

    store.delete("s3://runs/a b")
    assert store.size_of(url) is None
    with pytest.raises(FileNotFoundError):
        store.read(url)


def test_the_two_workers_share_a_run_that_is_all_in_s3(store, cluster, new_run):
    jax, cpp = (
        cluster.start_worker(COMMANDS[name], "s3", name, "--allow-root", "s3://runs/t")
        for name in ("jax", "cpp")
    )
    paths = {"data.path": "text", "model.init_weights": "initial.safetensors", "checkpoint.dir": "run"}
    run = new_run({key: f"s3://runs/t/{name}" for key, name in paths.items()})
    for name in ("text", "initial.safetensors"):
        store.write(f"s3://runs/t/{name}", [(run.folder / name).read_bytes()])

    run.prepare(cpp).place(jax)
    run.train(jax, [0])
    first = run.checkpoint(jax, 1).checkpoint
    run.place(cpp, version=1, checkpoint=first)
    run.train(cpp, [1])
    second = run.checkpoint(cpp, 2).checkpoint
    run.place(jax, version=2, checkpoint=second)
    run.train(jax, [2])
    run.ask(jax, "Tidy", FlushInput(run=run.identity, folders=[first.folder]))

    assert abs(run.state(jax, 1)[0] - golden_values("stepped3", "layers.0")).max() < 3e-6
    assert store.size_of(f"s3://runs/t/run/{first.folder}/head.safetensors") is None
    elsewhere = new_run({key: f"s3://runs/two/{name}" for key, name in paths.items()})
    assert "--allow-root" in elsewhere.start(jax, "Vet", elsewhere.identity).failure().message
