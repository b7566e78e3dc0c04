"""What a worker offers the runs that it hosts."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from swarmflow.stages.storage.roots import Roots
from swarmflow.stages.transport import Transport


@dataclass(frozen=True)
class Site:
    roots: Roots
    transport: Transport
    threads: int  # How many passes it runs at once.
    memory_bytes: int
    arithmetic: str


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0))
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, quota // period)
    return max(cores, 1)


def usable_memory() -> int:
    size = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    for file in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            size = min(size, int(Path(file).read_text()))
    return size
