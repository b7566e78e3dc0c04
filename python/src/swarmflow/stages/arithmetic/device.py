"""Sets JAX up for equal bits, and says what it computes on."""

import os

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


def open_device(name: str, processor: str) -> tuple[str, str, int]:
    """Makes `name`, such as tpu:0, the device of every thread. Empty means the first of JAX's backend.

    Gives its name, its kind of arithmetic and its memory, as backend.proto has them.
    """
    platform, _, number = name.lower().partition(":")
    try:
        device = dict(enumerate(jax.local_devices(backend=platform or None)))[int(number or 0)]
    except (RuntimeError, KeyError, ValueError):
        found = ", ".join(f"{each.platform}:{index}" for index, each in enumerate(jax.local_devices()))
        raise ValueError(f"JAX has no device '{name}'; the devices found are: {found}") from None
    jax.config.update("jax_default_device", device)  # type: ignore[no-untyped-call]
    versions = f"jax {jax.__version__}, jaxlib {jaxlib.version.__version__}, maths {MATHS_VERSION}"
    # A worker's label holds 255 bytes.
    if device.platform == "cpu":
        return "cpu", f"{processor[:184]}, {versions}", 0
    model = f"{device.device_kind}, {' '.join(device.client.platform_version.split())}"
    memory = (device.memory_stats() or {}).get("bytes_limit", 0)
    return f"{device.platform}:{int(number or 0)}", f"{device.platform} {model[:180]}, {versions}", memory


def is_out_of_memory(error: Exception) -> bool:
    # XLA has one type of exception, whose text begins with the name of its status code.
    exhausted = isinstance(error, jax.errors.JaxRuntimeError) and str(error).startswith("RESOURCE_EXHAUSTED")
    return exhausted or isinstance(error, MemoryError)


def works() -> bool:
    """Whether the device still computes. Once a kernel has faulted on a GPU, nothing does."""
    try:
        return float(jax.numpy.ones(2).sum()) == 2
    except Exception as error:
        return is_out_of_memory(error)
