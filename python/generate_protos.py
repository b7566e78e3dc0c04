"""Generates the package swarmflow.v1 from ../proto, with grpcio-tools or else the protoc on PATH."""

import importlib.util
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROTO = HERE.parent / "proto"
NAMES = ("types", "events", "schedule", "worker", "api", "backend", "stage", "tensor")


def generate() -> None:
    out = HERE / "src"
    protoc = (
        [sys.executable, "-m", "grpc_tools.protoc"] if importlib.util.find_spec("grpc_tools") else ["protoc"]
    )
    files = [f"swarmflow/v1/{name}.proto" for name in NAMES]
    subprocess.run([*protoc, "-I.", f"--python_out={out}", f"--pyi_out={out}", *files], cwd=PROTO, check=True)
    (out / "swarmflow/v1/__init__.py").touch()


if __name__ == "__main__":
    generate()
