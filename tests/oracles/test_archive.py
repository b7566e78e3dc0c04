"""The archive, with a backend that is built against this environment's PyTorch and not against ours."""

import json
import shutil
import subprocess
import sys
import tarfile

import pytest
from programs import ENVIRONMENT, ROOT, swarmctl

TRAIN = ["train", "local", "--data", ROOT / "LICENSE", "--ui", "off", "--set", "steps=20"]


def run(*command, **environment):
    environment = ENVIRONMENT | {"PATH": "/usr/bin:/bin"} | environment
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=1500, env=environment
    )


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    (archive,) = (ROOT / "build/package").glob("swarmflow-*.tar.xz")
    assert archive.stat().st_size < 55e6
    folder = tmp_path_factory.mktemp("with a space")
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="tar")
    programs = folder / "swarmflow/bin"
    assert "has not been built" in run(programs / "swarmflow-worker").stderr

    models = ["--models", ROOT / "activities/examples/parallel/parallel.cc"]
    # With the system's compiler and CMake.
    built = run(programs / "swarmflow-build-backend", *models, "--python", sys.executable)
    assert built.returncode == 0, built.stderr
    return programs


def test_it_loads_nothing_but_glibc_from_outside_itself(programs):
    home = programs.parent
    for program in (
        programs / "swarmflow-worker",
        programs / "swarmflow-server",
        *home.glob("libexec/*/bin/*"),
    ):
        lines = [line for line in run("ldd", program).stdout.splitlines() if "=>" in line]
        outside = {line.split(".so")[0].strip() for line in lines if str(home) not in line}
        assert "libc" in outside <= {"libc", "libdl", "libm", "libpthread", "libresolv", "librt"}


def test_it_trains_the_weights_of_our_own_build_from_data_that_needs_python(programs, tmp_path):
    lines = (ROOT / "LICENSE").read_text().splitlines()
    (tmp_path / "text.csv").write_text(
        "text\n" + "".join(f'"{line.replace(chr(34), "")}."\n' for line in lines)
    )
    train = [*TRAIN[:3], tmp_path / "text.csv", *TRAIN[4:]]
    theirs = run(programs / "swarmctl", *train, "--dir", tmp_path / "theirs", "--output", "json")
    assert theirs.returncode == 0, theirs.stderr
    assert (
        json.loads(theirs.stdout)["weights_sha256"]
        == swarmctl(*train, "--dir", tmp_path / "ours")["weights_sha256"]
    )


def test_it_trains_a_custom_model_that_was_built_in(programs, tmp_path):
    custom = ["--set", "model.type=custom:parallel", "--worker", programs / "swarmflow-worker"]
    trained = run(programs / "swarmctl", *TRAIN, *custom, "--dir", tmp_path, "--output", "json")
    assert trained.returncode == 0, trained.stderr
    assert json.loads(trained.stdout)["validation_loss"] < 4


def test_the_check_passes_on_the_cpu_and_fails_on_a_device_that_is_not_there(programs, tmp_path):
    check = [programs / "swarmflow-check-host", "--backend", "libtorch", "--report", tmp_path / "report"]
    passed = run(*check, "--device", "cpu", "--no-speed")
    assert passed.returncode == 0, passed.stdout + passed.stderr
    assert passed.stdout == (tmp_path / "report").read_text()
    assert passed.stdout.count("equal bits on repeating") == 10
    assert "the same weights as one worker's" in passed.stdout

    failed = run(*check, "--device", "cuda")
    assert failed.returncode == 1
    assert "there is no device 'cuda:0'" in (tmp_path / "report").read_text()


@pytest.mark.parametrize(
    ("field", "cause"), [("sources", "another version"), ("library_bytes", "has changed")]
)
def test_a_backend_that_is_out_of_date_is_refused_with_the_remedy(programs, tmp_path, field, cause):
    folder = shutil.copytree(programs.parent / "lib/backend", tmp_path / "backend")
    stamp = json.loads((folder / "stamp.json").read_text())
    (folder / "stamp.json").write_text(json.dumps(stamp | {field: 1}))
    refused = run(programs / "swarmflow-worker", SWARMFLOW_BACKEND=str(folder))
    assert refused.returncode == 1
    assert cause in refused.stderr
    assert str(programs / "swarmflow-build-backend") in refused.stderr
