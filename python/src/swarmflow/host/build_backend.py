"""Builds the LibTorch backend against this machine's PyTorch, for swarmflow-worker to load."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from swarmflow.host import places

# The first whose Linux wheels have the C++ ABI that compilers use by default.
OLDEST_PYTORCH = (2, 7)

# PyTorch from conda keeps its headers and libraries in the environment, and not in its package.
_DESCRIBE = """
import json, os, sys, torch
root = torch.__path__[0] if os.path.exists(torch.__path__[0] + "/include/ATen/ATen.h") else sys.prefix
print(json.dumps(dict(python=sys.executable, root=root, version=torch.__version__, cuda=torch.version.cuda)))
"""


class BuildError(Exception):
    pass


def find_pytorch(python: str) -> dict[str, Any]:
    if shutil.which(python) is None:
        raise BuildError(f"there is no program {python}; give --python the one that has PyTorch")
    asked = subprocess.run([python, "-c", _DESCRIBE], capture_output=True, text=True, cwd="/")
    if asked.returncode != 0:
        cause = asked.stderr.strip().rpartition("\n")[2]
        raise BuildError(f"{python} cannot import PyTorch ({cause}); install it, or give --python another")
    if not asked.stdout.rstrip().endswith("}"):
        raise BuildError(f"{python} is not a Python; give --python the one that has PyTorch")
    pytorch: dict[str, Any] = json.loads(asked.stdout.splitlines()[-1])
    if tuple(map(int, re.findall(r"\d+", pytorch["version"])[:2])) < OLDEST_PYTORCH:
        raise BuildError(f"{python} has PyTorch {pytorch['version']}; install 2.7 or later")
    return pytorch


def compile_module(sources: Path, pytorch_root: str, models: list[Path], build: Path) -> None:
    if shutil.which("cmake") is None:
        raise BuildError("cmake is not on PATH; install CMake 3.20 or later, make and a C++20 compiler")
    configure = ["cmake", "-S", str(sources / "activities/backends/libtorch/module"), "-B", str(build)]
    settings = [f"-DLibTorch_ROOT={pytorch_root}", f"-DSWARMFLOW_MODELS={';'.join(map(str, models))}"]
    jobs = str(min(len(os.sched_getaffinity(0)), 4))
    for command in ([*configure, *settings], ["cmake", "--build", str(build), "--parallel", jobs]):
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if done.returncode != 0:
            sys.stderr.buffer.write(done.stdout)
            raise BuildError("the build has failed, as shown above; CXX chooses another compiler")


def build(python: str, models: list[Path]) -> None:
    pytorch = find_pytorch(python)
    sources = places.programs().parent / "share/swarmflow/backend"
    folder = places.backend().resolve()
    for model in models:
        if not model.is_file():
            raise BuildError(f"--models names {model}, which is not a file")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=folder)
    except OSError as error:
        raise BuildError(
            f"cannot write to {folder} ({error.strerror}); set SWARMFLOW_BACKEND to another folder, "
            "here and for the workers"
        ) from None

    kind = f"CUDA {pytorch['cuda']}" if pytorch["cuda"] else "the CPU alone"
    print(f"building against PyTorch {pytorch['version']} for {kind}, in {pytorch['root']}", file=sys.stderr)
    began = time.monotonic()
    with scratch as name:
        compile_module(sources, pytorch["root"], [model.resolve() for model in models], Path(name))
        library = Path(pytorch["root"], "lib/libtorch_cpu.so")
        stamp = {
            "sources": (sources / "digest").read_text(),
            "pytorch": pytorch["version"],
            "library": str(library),
            "library_bytes": library.stat().st_size,
        }
        Path(name, "stamp.json").write_text(json.dumps(stamp))
        Path(name, "python").write_text(pytorch["python"])
        # By renaming, so that workers that are running keep the library that they have loaded.
        for made in ("backend.so", "python", "stamp.json"):
            Path(name, made).replace(folder / made)
    print(f"built {folder / 'backend.so'} in {time.monotonic() - began:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(prog="swarmflow-build-backend", description=__doc__)
    parser.add_argument(
        "--python", default=sys.executable, help="the Python that has PyTorch (default: %(default)s)"
    )
    parser.add_argument(
        "--models", nargs="+", type=Path, default=[], metavar="FILE", help="the C++ sources of custom models"
    )
    arguments = parser.parse_args()
    try:
        build(arguments.python, arguments.models)
    except BuildError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("error: interrupted; the backend is as it was")


if __name__ == "__main__":
    main()
