"""Tokens in a second and peak memory, beside the plan and beside transformers."""

import importlib.util
import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from swarmflow.host.peak_memory import PeakMemory
from swarmflow.host.processes import CheckError
from swarmflow.host.subject import Subject

_GPT2 = {"type": "gpt2", "layers": 12, "width": 768, "heads": 12, "vocab": 50_257, "tie_embeddings": True}
# TinyLlama's shape.
_LLAMA = {"type": "llama", "layers": 22, "width": 2048, "heads": 32, "kv_heads": 4, "mlp_width": 5632}

# Each model, and then its microbatches, their rows and their tokens: on a CPU, and on an accelerator.
MODELS: dict[str, tuple[dict[str, Any], tuple[int, int, int], tuple[int, int, int]]] = {
    "GPT-2 124M": (_GPT2, (4, 1, 256), (8, 8, 1024)),
    "Llama 1.1B": (_LLAMA | {"vocab": 32_000, "tie_embeddings": False}, (2, 1, 64), (4, 4, 1024)),
}


def _gib(count: int) -> str:
    return f"{count / 2**30:.2f} GiB" if count else "not measured"


@cache
def _available_memory() -> int:
    """Before the first large model, since a process that has been killed gives its memory back slowly."""
    fields = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    return 1024 * int(fields["MemAvailable:"])


class Measurement:
    def __init__(self, subject: Subject, name: str) -> None:
        self._subject = subject
        self._on_cpu = subject.device == "cpu"
        model, on_cpu, on_accelerator = MODELS[name]
        microbatches, rows, context = on_cpu if self._on_cpu else on_accelerator
        precision = "float32" if self._on_cpu else "bfloat16"
        self._title = f"{name}, {microbatches} x {rows} x {context}, {precision}"
        self._steps = 3 if self._on_cpu else 12  # The first two are not timed.
        self._cores = ["--cores", str(len(os.sched_getaffinity(0)))] if self._on_cpu else []
        # The run is stopped before any checkpoint.
        self._config = subject.save_config(
            {
                "model": model | {"context": context},
                "batch": {"microbatches": microbatches, "microbatch_size": rows},
                "optimizer": {"lr": 1e-4},
                "precision": precision,
                "steps": 10_000,
                "checkpoint": {"every_steps": 10_000},
            }
        )

    def _plan(self) -> dict[str, Any] | None:
        subject = self._subject
        size = ["--memory", str(_available_memory() * 9 // 10), *self._cores]
        if not self._on_cpu:
            size = ["--device-memory", str(subject.memory_bytes)]
        sizes = subject.runner.swarmctl("train", "check", self._config, "--worker", subject.program, *size)
        plan: dict[str, Any] | None = sizes["plan"]
        return plan if plan and plan["workers"] == 1 else None

    def _measure_ours(self) -> tuple[float, int]:
        subject, peak = self._subject, PeakMemory(self._subject.device)
        with subject.worker(self._config, *self._cores) as worker:

            def done() -> bool:
                worker.ended()
                peak.sample(worker.process.pid)
                progress = subject.progress(self._config)
                if trouble := progress["last_recovery"]:
                    raise CheckError(f"{self._title}: {trouble}")
                if "waiting for memory" in (progress["message"] or ""):
                    raise CheckError(f"{self._title}: {progress['message']}")
                return bool(progress["step"] >= self._steps)

            subject.start_run(self._config, [worker])
            subject.runner.wait_until(done, pause=1)
            return subject.progress(self._config)["tokens_per_second"], peak.bytes

    def _measure_peer(self) -> tuple[float, int]:
        subject, peak = self._subject, PeakMemory(self._subject.device)
        script = Path(__file__).with_name("peer.py")
        command: list[str | Path] = [
            sys.executable,
            "-B",
            script,
            self._config,
            subject.device,
            str(self._steps),
        ]
        with subject.runner.start(*command, HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1") as peer:

            def done() -> bool:
                peak.sample(peer.process.pid)
                return peer.ended()

            subject.runner.wait_until(done, pause=0.25)
        return float(peer.output().split()[-1]), peak.bytes

    def run(self, with_peer: bool) -> Iterator[tuple[bool | None, str]]:
        plan = self._plan()
        if plan is None:
            yield None, f"{self._title}: it does not fit on this device"
            return
        speed, peak = self._measure_ours()
        share = f" ({plan['memory_bytes'] / peak:.2f} times that)" if peak else ""
        planned = f"{_gib(plan['memory_bytes'])}{share}{', recomputing' if plan['recomputes'] else ''}"
        yield True, f"{self._title}: {speed:,.0f} tokens/s; peak {_gib(peak)}; plan {planned}"
        if not with_peer:
            return
        if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
            yield None, f"  in transformers: {sys.executable} lacks it, or PyTorch; install both with pip"
            return
        try:
            theirs, peak = self._measure_peer()
        except CheckError as error:
            yield None, f"  in transformers: {str(error).splitlines()[-1]}"
            return
        ratio = f"ours is {speed / theirs:.2f} times as fast"
        yield True, f"  in transformers: {theirs:,.0f} tokens/s; peak {_gib(peak)}; {ratio}"
