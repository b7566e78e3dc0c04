"""Builds the wheel that carries the stage host:  build_wheel.py HOST_PROGRAM OUTPUT_FOLDER"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
# The oldest glibc that the project builds with. Every other library travels in the wheel.
PLATFORM = "manylinux_2_34_x86_64"


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def libraries_of(program: Path) -> list[Path]:
    """Those that it loads from a conda environment. The rest are glibc's."""
    loaded = (Path(line.split()[2]) for line in run("ldd", program).splitlines() if " => /" in line)
    return [path for path in loaded if (path.resolve().parents[1] / "conda-meta").is_dir()]


def notices_for(libraries: list[Path]) -> str:
    prefix = libraries[0].resolve().parents[1]
    names = {f"lib/{path.resolve().name}" for path in libraries}
    packages = (json.loads(file.read_text()) for file in sorted(prefix.glob("conda-meta/*.json")))
    lines = [
        f"{each['name']} {each['version']}: {each['license']}"
        for each in packages
        if names & set(each["files"])
    ]
    return "\n".join(
        ["The libraries in lib/ are conda-forge's builds of these packages, with these licences.", *lines, ""]
    )


def build(program: Path, output: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder) / "python"
        shutil.copytree(
            HERE, project, ignore=shutil.ignore_patterns("v1", "__pycache__", "tests", ".*", "build")
        )
        shutil.copytree(HERE.parent / "proto", Path(folder) / "proto")
        host = project / "src/swarmflow/stages/host"
        libraries = libraries_of(program)
        for source, part in [(program, "bin"), *((library, "lib") for library in libraries)]:
            (host / part).mkdir(parents=True, exist_ok=True)
            copy = shutil.copy(source, host / part / source.name)
            run("strip", "--strip-unneeded", copy)
            run("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", copy)
        (host / "NOTICE").write_text(notices_for(libraries))
        tag = f"--config-settings=--build-option=--plat-name={PLATFORM}"
        offline = ["--no-index", "--no-deps", "--no-build-isolation"]
        run(sys.executable, "-m", "pip", "wheel", *offline, tag, "--wheel-dir", output, project)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    build(Path(sys.argv[1]), Path(sys.argv[2]))
