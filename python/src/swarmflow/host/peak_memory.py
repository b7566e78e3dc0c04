"""The most memory that a process has taken on a device."""

import contextlib
import ctypes
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from swarmflow.host.processes import CheckError


def _resident_peak(process: int) -> int:
    """With that of its children, such as a backend."""
    total = 0
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            fields = dict(re.findall(r"^(Pid|PPid|VmHWM):\s+(\d+)", status.read_text(errors="replace"), re.M))
            if str(process) in (fields.get("Pid"), fields.get("PPid")):
                total += 1024 * int(fields.get("VmHWM", 0))
    return total


@cache
def _gpu_meter(index: int) -> Callable[[], int]:
    """Gives the memory that all processes use. The driver cannot tell them apart from inside a container."""
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: object) -> None:
        if status := getattr(driver, name)(*arguments):
            raise CheckError(f"CUDA has failed in {name}, with status {status}")

    device, context = ctypes.c_int(), ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), index)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)

    def used() -> int:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        return total.value - free.value

    return used


class PeakMemory:
    """Make it before the process starts, and sample while that runs. On a TPU it stays at 0."""

    def __init__(self, device: str) -> None:
        self._platform, _, index = device.partition(":")
        self._meter = _gpu_meter(int(index or 0)) if self._platform == "cuda" else lambda: 0
        self._before = self._meter()
        self.bytes = 0

    def sample(self, process: int) -> None:
        now = _resident_peak(process) if self._platform == "cpu" else self._meter() - self._before
        self.bytes = max(self.bytes, now)
