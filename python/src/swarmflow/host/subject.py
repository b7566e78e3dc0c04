"""A worker program on one device, and what is checked of it."""

import contextlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from swarmflow.host.processes import CheckError, Child, Runner

CASES = Path(__file__).with_name("cases.json")


@dataclass
class Subject:
    title: str
    program: Path
    device: str
    runner: Runner
    address: str
    memory_bytes: int = 0  # The device's, once check_arithmetic has run.

    def environment(self) -> dict[str, str]:
        # JAX would take most of a GPU at once. Without a platform, it may ask a metadata service about TPUs.
        platforms = {"cpu": "cpu"}.get(self.device, f"{self.device.partition(':')[0]},cpu")
        return {"JAX_PLATFORMS": platforms, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

    def check_arithmetic(self) -> Iterator[tuple[bool, str]]:
        with self.runner.start(
            self.program, "--device", self.device, "check", CASES, **self.environment()
        ) as child:
            self.runner.wait_until(child.ended)
        device, *results = map(json.loads, child.output().splitlines())
        self.memory_bytes = device["memory_bytes"]
        yield True, f"{device['device']} computes as: {device['arithmetic']}"
        for result in results:
            found = "; ".join(result["failures"]) or "equal bits on repeating and after a restore"
            near = (
                f" (within {result['deviation']:.1e} of the CPU's six digits)"
                if result.get("deviation") is not None
                else ""
            )
            yield not result["failures"], f"{result['case']}, {result['precision']}: {found}{near}"

    def save_config(self, config: dict[str, Any]) -> Path:
        """Adds data and a folder for checkpoints. The file's folder names the run, and its task queue."""
        folder = self.runner.new_folder()
        (folder / "text").write_text("".join(f"{number} times 7 is {7 * number}. " for number in range(9999)))
        whole = config | {"data": {"path": "text", "validation_fraction": 0}}
        whole["checkpoint"] = config["checkpoint"] | {"dir": "checkpoints"}
        (folder / "config.json").write_text(json.dumps(whole))
        return folder / "config.json"

    def worker(
        self, config: Path, *flags: str, **environment: str
    ) -> contextlib.AbstractContextManager[Child]:
        usual = ["--address", self.address, "--device", self.device, "--task-queue", config.parent.name]
        roles = ["--roles", "workflows,stages"]
        return self.runner.start(self.program, *usual, *roles, *flags, **self.environment(), **environment)

    def _swarmctl(self, *arguments: str | Path) -> Any:
        return self.runner.swarmctl("--address", self.address, *arguments)

    def start_run(self, config: Path, workers: list[Child]) -> None:
        queue = ["--task-queue", config.parent.name]
        self.runner.wait_until(
            lambda: (
                any(each.ended() for each in workers)
                or len(self._swarmctl("worker", "list", *queue)) == len(workers)
            ),
            pause=0.2,
        )
        self._swarmctl("train", "start", config, "--id", config.parent.name, *queue)

    def progress(self, config: Path) -> dict[str, Any]:
        """Raises CheckError if the run has stopped short."""
        progress: dict[str, Any] = self._swarmctl("train", "describe", config.parent.name)
        if progress["status"] not in ("running", "completed"):
            raise CheckError(f"the run is {progress['status']}: {progress['message']}")
        return progress

    def _finish(self, config: Path, worker: Child) -> dict[str, Any]:
        self.runner.wait_until(lambda: worker.ended() or self.progress(config)["status"] == "completed", 0.5)
        return self.progress(config)

    def check_recovery(self) -> Iterator[tuple[bool, str]]:
        """Trains on one worker, and then on two, of which one is killed in the middle of a step."""
        killed_step = 25
        model = {"type": "gpt2", "layers": 2, "width": 64, "context": 32, "dropout": 0.1}
        batch = {"microbatches": 4, "microbatch_size": 2}
        settings = {
            "model": model,
            "batch": batch,
            "precision": "bfloat16",
            "checkpoint": {"every_steps": 10},
        }
        first, second = (self.save_config(settings | {"steps": 40}) for _ in range(2))
        with self.worker(first) as worker:
            self.start_run(first, [worker])
            undisturbed = self._finish(first, worker)

        (second.parent / f"backward-{killed_step}").touch()
        with (
            self.worker(second, "--sharers", "2") as survivor,
            self.worker(second, "--sharers", "2", SWARMFLOW_FAULT_DIR=os.fspath(second.parent)) as victim,
        ):
            self.start_run(second, [survivor, victim])
            self.runner.wait_until(
                lambda: (
                    survivor.ended()
                    or victim.ended()
                    or victim.is_stopped()
                    or self.progress(second)["status"] == "completed"
                ),
                pause=0.2,
            )
            victim.kill()
            disturbed = self._finish(second, survivor)
        same = disturbed["weights_sha256"] == undisturbed["weights_sha256"]
        redone = disturbed["steps_recomputed"]
        yield (
            same and 0 < redone < killed_step,
            f"two workers, one killed after step {killed_step}: {redone} steps recomputed, and "
            f"{'the same weights as' if same else 'OTHER weights than'} one worker's",
        )
