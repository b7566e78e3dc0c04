"""A real training run on one C++ worker and one JAX worker."""

import json
import signal
from pathlib import Path

import pytest

from support.processes import BIN, COMMANDS, ROOT, wait_until
from swarmflow.v1.types_pb2 import RUN_STATUS_RUNNING

# Its layers have the shapes of a conformance test's, whose compiled code is in the cache.
TINY = {
    "eval": {"max_tokens": 512},
    "model": {"layers": 4, "width": 16, "heads": 2, "head_size": 4, "context": 8},
    "batch": {"microbatches": 2, "microbatch_size": 2},
    "checkpoint": {"every_steps": 20},
    "steps": 100,
}

SMALL = {
    "model": {"layers": 4, "width": 128, "heads": 4, "head_size": 16, "widening": 4, "context": 64},
    "batch": {"microbatches": 8, "microbatch_size": 8},
    "optimizer": {"lr": 0.002, "betas": [0.9, 0.99], "eps": 1e-5, "weight_decay": 0, "clip": 0.25},
    "checkpoint": {"every_steps": 50},
    "steps": 300,
    "seed": 1,
}


class Pair:
    """The two workers, on a task queue of their own."""

    def __init__(self, cluster, folder, config, text):
        self._cluster, self._folder, self._text = cluster, folder, text
        self._queue = folder.name
        self._faults = folder / "faults"
        self._faults.mkdir()
        # Where the model is cut decides which layers get whose arithmetic, so it must not depend on speed.
        placement = {"balance": "even", "wait_seconds": 600}
        (folder / "config.json").write_text(json.dumps(config | {"placement": placement}))
        self.cpp = cluster.start_worker([BIN / "swarmflow-worker"], self._queue, "cpp", "--cores", "1")
        self.start_jax()

    def start_jax(self):
        faults = {"SWARMFLOW_FAULT_DIR": str(self._faults)}
        self.jax = self._cluster.start_worker(
            COMMANDS["jax"], self._queue, "jax", "--cores", "1", environment=faults
        )

    def start(self, name, *faults):
        for fault in faults:
            (self._faults / fault).touch()
        self.id = f"{self._queue}-{name}"
        flags = ["--id", self.id, "--task-queue", self._queue, "--data", self._text]
        folder = f"checkpoint.dir={self._folder / name}"
        self._cluster.swarmctl("train", "start", self._folder / "config.json", *flags, "--set", folder)

    def step(self):
        memo = self._cluster.client.describe(self.id).memo
        return json.loads(memo["progress"].data)["step"] if "progress" in memo else 0

    def has_ended(self):
        return self._cluster.client.describe(self.id).run.status != RUN_STATUS_RUNNING

    def wait(self, condition, what):
        """For as long as the run makes progress."""
        while not condition():
            step = self.step()
            wait_until(lambda step=step: condition() or self.step() != step, what, pause=0.25)

    def finish(self):
        self.wait(self.has_ended, "the run to end")
        found = self._cluster.swarmctl("train", "describe", self.id)
        assert found["status"] == "completed", found
        assert sorted(stage["workers"] for stage in found["stages"]) == [["cpp"], ["jax"]]
        assert found["reproducible"]
        return found

    def kill_jax_at_its_fault(self):
        self.wait(self.jax.is_frozen, "the fault point")
        assert self.jax.kill() == -signal.SIGKILL
        self.start_jax()

    def stop_jax_at_its_fault(self):
        self.wait(self.jax.is_frozen, "the fault point")
        self.jax.send(signal.SIGTERM)
        self.jax.send(signal.SIGCONT)
        assert self.jax.wait() == 0
        assert "handing over" in self.jax.log.read_text()
        self.start_jax()

    def compare(self, kills, stops=()):
        """Trains undisturbed, and then with SIGKILL and SIGTERM at fault points. Describes both runs."""
        self.start("calm")
        calm = self.finish()
        self.start("disturbed", *kills, *stops)
        for _ in kills:
            self.kill_jax_at_its_fault()
        for _ in stops:
            self.stop_jax_at_its_fault()
        disturbed = self.finish()
        assert not list(self._faults.iterdir())
        assert disturbed["steps_recomputed"] > calm["steps_recomputed"] == 0
        assert disturbed["weights_sha256"] == calm["weights_sha256"] is not None
        return calm, disturbed

    def close(self):
        for worker in (self.cpp, self.jax):
            worker.kill()


@pytest.fixture
def new_pair(cluster, tmp_path):
    pairs = []

    def make(config, text=ROOT / "LICENSE"):
        pairs.append(Pair(cluster, tmp_path, config, text))
        return pairs[-1]

    yield make
    for pair in pairs:
        pair.close()


def test_killing_or_stopping_the_jax_worker_changes_no_weight(new_pair):
    calm, disturbed = new_pair(TINY).compare(kills=["update-33"], stops=["backward-75"])

    assert calm["validation_loss"] < 4.5  # It starts above 5.5.
    # The kill goes back to the checkpoint of step 20, and the hand-over loses nothing.
    assert disturbed["steps_recomputed"] <= 13


@pytest.mark.slow
def test_the_pair_learns_shakespeare_and_survives_kills(new_pair, request):
    text = Path(request.config.getoption("--text") or "")
    if not text.is_file():
        pytest.skip("give the absolute path of tinyshakespeare.txt with --text=FILE")

    calm, killed = new_pair(SMALL, text).compare(kills=["backward-70", "update-160", "save-250"])

    print(json.dumps(calm), json.dumps(killed), sep="\n")
    assert calm["validation_loss"] <= 2.20
