"""Builds the wheel that carries the archive's programs:  build_wheel.py PROGRAMS_FOLDER OUTPUT_FOLDER"""

import shutil
import sys
import tempfile
from pathlib import Path

from build_archive import assemble, run

HERE = Path(__file__).resolve().parent
# The oldest glibc that the project builds with. Every other library travels in the wheel.
PLATFORM = "manylinux_2_34_x86_64"


def build(programs: Path, output: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder) / "python"
        shutil.copytree(
            HERE, project, ignore=shutil.ignore_patterns("v1", "__pycache__", "tests", ".*", "build")
        )
        shutil.copytree(HERE.parent / "proto", Path(folder) / "proto")
        assemble(programs, project / "src/swarmflow/programs")
        tag = f"--config-settings=--build-option=--plat-name={PLATFORM}"
        offline = ["--no-index", "--no-deps", "--no-build-isolation"]
        run(sys.executable, "-m", "pip", "wheel", *offline, tag, "--wheel-dir", output, project)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    build(Path(sys.argv[1]), Path(sys.argv[2]))
