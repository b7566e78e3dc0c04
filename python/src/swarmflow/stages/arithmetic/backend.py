"""Sets JAX up for equal bits, and says what it computes on."""

import os
import platform
from pathlib import Path

import jax
import jaxlib.version

# Raise it with any change of ours that changes a bit of any result.
MATHS_VERSION = 1

_XLA_FLAGS = (
    "--xla_cpu_multi_thread_eigen=false",
    "--xla_gpu_deterministic_ops=true",
    "--xla_allow_excess_precision=false",
)


def prepare_process() -> None:
    """Call it before JAX computes anything."""
    # On a CPU each operation gets one thread, since how a sum is shared among threads decides its rounding.
    # More cores run more passes at once, each on the thread that asks for it.
    os.environ["XLA_FLAGS"] = " ".join((os.environ.get("XLA_FLAGS", ""), *_XLA_FLAGS)).strip()
    os.environ["PJRT_NPROC"] = "1"
    for name, value in (("jax_cpu_enable_async_dispatch", False), ("jax_enable_x64", False)):
        jax.config.update(name, value)  # type: ignore[no-untyped-call]


def use_device(name: str) -> jax.Device:
    """Makes `name`, such as tpu:0, the device of every thread. Empty means the first of JAX's backend."""
    backend, _, number = name.partition(":")
    try:
        device = dict(enumerate(jax.local_devices(backend=backend or None)))[int(number or 0)]
    except (RuntimeError, KeyError, ValueError):
        found = ", ".join(f"{each.platform}:{index}" for index, each in enumerate(jax.local_devices()))
        raise RuntimeError(f"JAX has no device '{name}'; the devices found are: {found}") from None
    jax.config.update("jax_default_device", device)  # type: ignore[no-untyped-call]
    return device


def _processor_model() -> str:
    try:
        lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    except OSError:
        lines = []
    parts = [line.partition(":")[2].strip() for line in lines if line.startswith(("cpu family", "model"))]
    return " ".join(parts) or platform.machine()


def kind_of_arithmetic(device: jax.Device) -> str:
    """Workers with equal values compute equal bits."""
    if device.platform == "cpu":
        model = _processor_model()
    else:
        model = f"{device.device_kind}, {' '.join(device.client.platform_version.split())}"
    versions = f"jax {jax.__version__}, jaxlib {jaxlib.version.__version__}, maths {MATHS_VERSION}"
    return f"{device.platform} {model[:180]}, {versions}"  # A label holds 255 bytes.
