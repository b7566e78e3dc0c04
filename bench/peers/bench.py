"""Training speed of plain PyTorch on a run configuration, using two cores.

    python bench.py CONFIG MODE [STEPS]

MODE is `stored` or `revnet` (one process, two threads), or `1f1b` (torch.distributed.pipelining,
two processes of one thread). Prints one JSON line: the median tokens/s after two warm-up steps.
"""

from __future__ import annotations

import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import reference
import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

WARM_UP = 2


class Job:
    def __init__(self, path: Path) -> None:
        config = json.loads(path.read_text())
        m = config["model"]
        torch.manual_seed(config["seed"])
        self.model = reference.Model(
            reference.Config(
                m["width"],
                m["layers"],
                m["heads"],
                m["head_size"],
                m["context"],
                m["widening"],
                m["vocab"],
                pre_norm=m["norm"] == "pre",
            )
        )
        text = (path.parent / config["data"]["path"]).read_bytes()
        self.text = torch.frombuffer(bytearray(text), dtype=torch.uint8)
        self.context: int = m["context"]
        self.microbatches: int = config["batch"]["microbatches"]
        self.size: int = config["batch"]["microbatch_size"]
        self.lr: float = config["optimizer"]["lr"]
        self.clip: float = config["optimizer"]["clip"]
        self.generator = torch.Generator().manual_seed(config["seed"])

    def sample(self, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        return reference.sample(self.text, count, self.context, self.generator)

    def tokens_per_second(self, step: Callable[[], None], steps: int) -> float:
        seconds = []
        for _ in range(WARM_UP + steps):
            began = time.perf_counter()
            step()
            seconds.append(time.perf_counter() - began)
        return self.microbatches * self.size * self.context / statistics.median(seconds[WARM_UP:])


def report(mode: str, rate: float) -> None:
    print(json.dumps({"peer": f"pytorch-{mode}", "tokens_per_second": round(rate)}), flush=True)


def one_process(path: Path, mode: reference.Mode, steps: int) -> None:
    torch.set_num_threads(2)
    job = Job(path)
    optimizer = reference.adam(job.model, job.lr)

    def step() -> None:
        optimizer.zero_grad()
        for _ in range(job.microbatches):
            job.model.accumulate(*job.sample(job.size), mode, 1 / job.microbatches)
        reference.clip_(job.model, job.clip)
        optimizer.step()

    report(mode, job.tokens_per_second(step, steps))


def pipeline_rank(rank: int, path: Path, steps: int, store: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    job = Job(path)
    stages = job.model.stages()
    middle = len(stages) // 2
    part = torch.nn.Sequential(*(stages[:middle] if rank == 0 else stages[middle:]))
    stage = PipelineStage(part, rank, 2, torch.device("cpu"))
    schedule = Schedule1F1B(stage, job.microbatches, loss_fn=reference.cross_entropy)
    optimizer = reference.adam(part, job.lr)

    def step() -> None:
        tokens, targets = job.sample(job.size * job.microbatches)
        optimizer.zero_grad()
        if rank == 0:
            schedule.step(tokens)
        else:
            schedule.step(target=targets)
        squared = torch.nn.utils.get_total_norm([p.grad for p in part.parameters()]).square()
        dist.all_reduce(squared)
        torch.nn.utils.clip_grads_with_norm_(part.parameters(), job.clip, squared.sqrt())
        optimizer.step()

    rate = job.tokens_per_second(step, steps)
    if rank == 0:
        report("1f1b", rate)
    dist.destroy_process_group()


def main() -> None:
    if len(sys.argv) < 3 or sys.argv[2] not in ("stored", "revnet", "1f1b"):
        sys.exit(__doc__)
    path, mode = Path(sys.argv[1]), sys.argv[2]
    steps = int(sys.argv[3]) if len(sys.argv) > 3 else 20
    if mode != "1f1b":
        one_process(path, "stored" if mode == "stored" else "revnet", steps)
        return
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(pipeline_rank, (path, steps, f"{folder}/store"), nprocs=2)


if __name__ == "__main__":
    main()
