import itertools
import os
import shlex
import tempfile
from pathlib import Path

import pytest

# Before anything imports JAX, here or in a child. Otherwise it may ask a metadata service about TPUs.
os.environ["JAX_PLATFORMS"] = "cpu"
for _name in list(os.environ):
    if _name.startswith(("AWS_", "SWARMFLOW_TLS_", "SWARMFLOW_TOKEN_", "SWARMFLOW_S3_", "SWARMFLOW_ADDRESS")):
        del os.environ[_name]

from support.processes import BIN, COMMANDS, ROOT, Cluster  # noqa: E402
from support.scripted_run import ScriptedRun  # noqa: E402

os.environ["PYTHONPATH"] = str(ROOT / "python/src")
os.environ["PATH"] += f"{os.pathsep}{BIN}"


def pytest_addoption(parser):
    parser.addoption(
        "--backend-command",
        help="run the conformance suite against the backend that this command line starts, and not our two",
    )
    parser.addoption("--text", help="tinyshakespeare.txt, for the slow test")


def pytest_generate_tests(metafunc):
    if "implementation" in metafunc.fixturenames:
        given = metafunc.config.getoption("--backend-command")
        metafunc.parametrize("implementation", ["given"] if given else ["cpp", "jax"])


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    # Compiling is most of the tests' time, so JAX workers share what they have compiled.
    cache = str(tmp_path_factory.mktemp("compiled"))
    shared = {"JAX_COMPILATION_CACHE_DIR": cache, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    # A long lease, since a busy machine must not end a session that a test relies on.
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), "--worker-lease", "60", worker_environment=shared)
    yield cluster
    cluster.close()


@pytest.fixture(scope="session")
def stage_worker(cluster, request):
    """Gives the worker of an implementation and a number, which is started once and shared among tests."""
    backend = shlex.split(request.config.getoption("--backend-command") or "")
    commands = COMMANDS | {"given": [BIN / "swarmflow-stage-host", *backend, "--"]}
    started = {}

    def find(implementation, number=0):
        name = f"{implementation}-{number}"
        if name not in started:
            # Each has another number of cores, which must leave no trace in the bits.
            flags = ["--cores", str(2 - number), "--allow-root", cluster.folder.parent]
            started[name] = cluster.start_worker(commands[implementation], "conformance", name, *flags)
        return started[name]

    return find


@pytest.fixture
def worker(stage_worker, implementation):
    return stage_worker(implementation)


@pytest.fixture
def twin(stage_worker, implementation):
    """A second process of the same implementation."""
    return stage_worker(implementation, 1)


@pytest.fixture
def stranger(stage_worker, implementation):
    """A worker of another implementation."""
    return stage_worker("jax" if implementation == "cpp" else "cpp")


@pytest.fixture
def new_run(cluster, tmp_path):
    runs, numbers = [], itertools.count()

    def make(changes=None):
        runs.append(ScriptedRun(cluster, tmp_path / str(next(numbers)), changes or {}))
        return runs[-1]

    yield make
    for run in runs:
        run.close()


@pytest.fixture
def outside():
    """An empty folder that is not under the shared workers' root."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)
