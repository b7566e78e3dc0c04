"""Runs the programs that the wheel carries, which are those of the archive."""

import os
import sys
from pathlib import Path
from typing import NoReturn

PROGRAMS = Path(__file__).with_name("programs") / "bin"


def use_this_python() -> None:
    """Has the programs prepare data, and look for PyTorch, where the wheel is installed."""
    os.environ.setdefault("SWARMFLOW_PYTHON", sys.executable)


def _run(name: str) -> NoReturn:
    if not (PROGRAMS / name).exists():
        sys.exit(f"error: this installation has no {name}; install the wheel that `./dev package` builds")
    use_this_python()
    os.execv(PROGRAMS / name, [name, *sys.argv[1:]])


def torch_worker() -> NoReturn:
    _run("swarmflow-worker")


def build_backend() -> NoReturn:
    _run("swarmflow-build-backend")


def check_host() -> NoReturn:
    _run("swarmflow-check-host")
