"""What the peers on transformers share: their two ways of using two cores, and their line of figures."""

import json
import os
import resource
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

WARM_UP = 2

# Takes a Swarmflow configuration, a rank and the number of ranks.
# Gives the tokens of a step, and each step's time.
Train = Callable[[dict[str, Any], int, int], tuple[float, list[float]]]


def _run_rank(rank: int, ranks: int, store: str, train: Train) -> None:
    torch.set_num_threads(2 // ranks)
    torch.manual_seed(1)
    if ranks > 1:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
        dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=ranks)
    tokens, seconds = train(json.loads(Path(sys.argv[1]).read_text()), rank, ranks)
    if rank == 0:
        peak = ranks * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(
            json.dumps({"tokens_per_second": tokens / statistics.median(seconds[WARM_UP:]), "peak_mib": peak})
        )


def measure(train: Train) -> None:
    """The arguments are CONFIG, and `threads` (one process of two threads) or `ddp` (two of one)."""
    if sys.argv[2] == "threads":
        _run_rank(0, 1, "", train)
        return
    os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_run_rank, (2, f"{folder}/store", train), nprocs=2)
