"""Real training runs on one C++ worker and one JAX worker."""

import json
import signal
from pathlib import Path

import pytest

from support.processes import BIN, COMMANDS, ROOT, wait_until

# Its layers have the shapes of a conformance test's, whose compiled code is in the cache.
TINY = {
    "eval": {"max_tokens": 512},
    "model": {"layers": 4, "width": 16, "heads": 2, "head_size": 4, "context": 8},
    "batch": {"microbatches": 2, "microbatch_size": 2},
    "checkpoint": {"every_steps": 20},
    "steps": 1_000_000,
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
    """The two workers and their run, on a task queue of their own."""

    def __init__(self, cluster, folder):
        self._cluster, self._folder, self.id = cluster, folder, folder.name
        self.workers = {}
        self._started = [
            cluster.start_worker([BIN / "swarmflow-worker"], self.id, "workflows", "--roles", "workflows")
        ]

    def add(self, name):
        command = COMMANDS["jax"] if name.startswith("jax") else [BIN / "swarmflow-worker"]
        self.workers[name] = self._cluster.start_worker(
            command, self.id, name, "--cores", "1", "--roles", "stages"
        )
        self._started.append(self.workers[name])

    def kill(self, name):
        assert self.workers.pop(name).kill() == -signal.SIGKILL

    def start(self, config, text=ROOT / "LICENSE", **placement):
        placement |= {"balance": "even", "wait_seconds": 600}
        (self._folder / "config.json").write_text(json.dumps(config | {"placement": placement}))
        flags = ["--id", self.id, "--task-queue", self.id, "--data", text]
        folder = f"checkpoint.dir={self._folder / 'checkpoints'}"
        self._cluster.swarmctl("train", "start", self._folder / "config.json", *flags, "--set", folder)

    def train(self, command, *arguments):
        return self._cluster.swarmctl("train", command, self.id, *arguments)

    def progress(self):
        memo = self._cluster.client.describe(self.id).memo
        return (
            json.loads(memo["progress"].data)
            if "progress" in memo
            else {"step": 0, "stages": [], "status": "running"}
        )

    def wait(self, condition, what):
        wait_until(lambda: condition(self.progress()), what, pause=0.1)
        return self.progress()

    def train_on(self, *stages, steps=25):
        """Until the stages have these workers, and have made some steps."""
        placed = self.wait(
            lambda now: sorted(sorted(each["workers"]) for each in now["stages"]) == list(stages),
            f"the stages {stages}",
        )
        return self.wait(lambda now: now["step"] >= placed["step"] + steps, "some steps")

    def close(self):
        for worker in self._started:
            worker.kill()


@pytest.fixture
def pair(cluster, tmp_path):
    made = Pair(cluster, tmp_path)
    yield made
    made.close()


def test_replicas_of_two_kinds_stay_equal_and_either_can_be_killed(pair):
    pair.add("cpp")
    pair.start(TINY, replicas=2)
    pair.train_on(["cpp"])
    pair.add("jax")
    apart = pair.wait(lambda now: now["excluded"], "the reason why the JAX worker is idle")
    assert "placement.arithmetic=any" in apart["excluded"][0]["reason"]
    assert "another kind of arithmetic" in apart["missing_replicas"][0]
    assert apart["reproducible"]
    assert "worker jax is left out" in json.dumps(pair.train("events"))

    pair.train("set", "placement.arithmetic=any")
    together = pair.train_on(["cpp", "jax"])
    # Each step compares the replicas' weights, and a difference would be a recovery.
    assert (together["recoveries"], together["reproducible"], together["missing_replicas"]) == (0, False, [])

    with pytest.raises(AssertionError, match="no longer reproducible"):
        pair.train("set", "placement.arithmetic=exact")

    pair.kill("cpp")
    pair.train_on(["jax"])
    pair.add("cpp2")
    pair.train_on(["cpp2", "jax"])
    pair.kill("jax")
    end = pair.train_on(["cpp2"])
    assert (end["steps_recomputed"], end["pauses"]) == (0, 0)
    assert "differ" not in json.dumps(pair.train("events"))
    assert end["loss"] < 4.5  # It starts above 5.5.


def test_a_run_that_begins_on_both_claims_nothing_and_waits_for_neither(pair):
    pair.add("cpp")
    pair.add("jax")
    pair.start(TINY)
    assert not pair.train_on(["cpp"], ["jax"])["reproducible"]
    pair.workers["jax"].send(signal.SIGTERM)
    assert pair.workers["jax"].wait() == 0
    assert pair.train_on(["cpp"])["steps_recomputed"] == 0


@pytest.mark.slow
def test_the_pair_learns_shakespeare(pair, request):
    text = Path(request.config.getoption("--text") or "")
    if not text.is_file():
        pytest.skip("give the absolute path of tinyshakespeare.txt with --text=FILE")
    pair.add("cpp")
    pair.add("jax")
    pair.start(SMALL, text)
    for step in range(10, 301, 10):
        pair.wait(lambda now, step=step: now["step"] >= step, f"step {step}")

    end = pair.wait(lambda now: now["status"] == "completed", "the run to end")
    print(json.dumps(end))
    assert end["validation_loss"] <= 2.20
