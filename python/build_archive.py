"""Builds the archive that runs on any host:  build_archive.py PROGRAMS_FOLDER OUTPUT_FOLDER"""

import hashlib
import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]

CONDA_PREFIX_LENGTH = 255

# As they are built, and as the archive names them.
PROGRAMS = {
    "swarmctl": "swarmctl",
    "swarmflow-server": "swarmflow-server",
    "swarmflow-stage-host": "swarmflow-stage-host",
    "swarmflow-torch-worker": "swarmflow-worker",
}
BACKEND_SOURCES = (
    "activities/backends/*.*",
    "activities/backends/cpu/**/*.*",
    "activities/backends/libtorch/**/*.*",
    "activities/include/**/*.h",
    "cmake/FindLibTorch.cmake",
    "training_sdk/include/swarmflow/training/config.h",
    "training_sdk/manifest.h",
    "training_sdk/model_layout.h",
    "training_sdk/portable_math.h",
)

_REMEMBERED = (
    '$(cat "${SWARMFLOW_BACKEND:-$SWARMFLOW_PROGRAMS/../lib/backend}/python" 2>/dev/null || echo python3)'
)
# Each one's module, and its Python unless SWARMFLOW_PYTHON names one.
PYTHON_PROGRAMS = {
    "swarmflow-build-backend": ("swarmflow.host.build_backend", "python3"),
    "swarmflow-check-host": ("swarmflow.host.check", _REMEMBERED),
    "swarmflow-data": ("swarmflow.data", _REMEMBERED),
}


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def copy(source: Path, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(source, target))


def libraries_of(program: Path) -> set[Path]:
    """Those that it loads from a conda environment. The rest are glibc's."""
    loaded = (Path(line.split()[2]) for line in run("ldd", program).splitlines() if " => /" in line)
    return {
        path.parent.resolve() / path.name
        for path in loaded
        if (path.resolve().parents[1] / "conda-meta").is_dir()
    }


def make_relocatable(program: Path, prefix: Path) -> None:
    """PostgreSQL finds its files from where it lies, by the lengths that its paths had when it was compiled.

    conda has since shortened them and filled the rest with zeros, so this gives them their lengths back.
    """
    spare = CONDA_PREFIX_LENGTH - len(bytes(prefix))

    def lengthen(path: re.Match[bytes]) -> bytes:
        if path[1] == b"/share/zoneinfo":  # This one it takes as it is.
            return b"/usr/share/zoneinfo".ljust(len(path[0]), b"\0")
        return b"/nonexistent".ljust(CONDA_PREFIX_LENGTH, b"_") + path[1]

    pattern = re.escape(bytes(prefix)) + b"([^\0]*)\0{%d}" % spare
    program.write_bytes(re.sub(pattern, lengthen, program.read_bytes()))


def add_binaries(programs: Path, tree: Path) -> None:
    """The programs, PostgreSQL, and all that they load, which they then find from wherever they lie."""
    prefix = libraries_of(programs / "swarmflow-server").pop().parents[1]
    packages: list[dict[str, Any]] = [
        json.loads(file.read_text()) for file in sorted(prefix.glob("conda-meta/*.json"))
    ]
    postgres = tree / "libexec/postgres"
    binaries = {programs / built: tree / "bin" / name for built, name in PROGRAMS.items()}
    for name in ("bin/initdb", "bin/postgres", "lib/dict_snowball.so", "lib/plpgsql.so"):
        binaries[prefix / name] = postgres / name
    binaries |= {each: tree / "lib" / each.name for source in binaries for each in libraries_of(source)}
    for source, target in binaries.items():
        run("strip", "--strip-unneeded", copy(source, target))
        up = "../" * len(target.parent.relative_to(tree).parts)
        run("patchelf", "--force-rpath", "--set-rpath", f"$ORIGIN/{up}lib", target)
    for program in (postgres / "bin").iterdir():
        make_relocatable(program, prefix)

    unused = ("share/doc", "share/extension", "share/locale", "share/man")
    for name in (
        name for each in packages if each["name"] in ("libpq", "postgresql") for name in each["files"]
    ):
        if name.startswith("share/") and (
            not name.startswith(unused) or name.startswith("share/extension/plpgsql")
        ):
            copy(prefix / name, postgres / name)

    carried = {
        str(source.resolve().relative_to(prefix)) for source in binaries if source.is_relative_to(prefix)
    }
    lines = [
        f"{each['name']} {each['version']}: {each['license']}"
        for each in packages
        if carried & set(each["files"])
    ]
    heading = "lib/ and libexec/ hold conda-forge's builds of these packages, which have these licences."
    (tree / "NOTICE").write_text("\n".join([heading, *lines, ""]))


def add_backend_sources(folder: Path) -> None:
    digest = hashlib.sha256()
    for source in sorted(file for pattern in BACKEND_SOURCES for file in ROOT.glob(pattern)):
        digest.update(copy(source, folder / source.relative_to(ROOT)).read_bytes())
    (folder / "digest").write_text(digest.hexdigest())


def add_python_programs(tree: Path) -> None:
    package = tree / "share/swarmflow/python/swarmflow"
    copy(ROOT / "python/src/swarmflow/__init__.py", package / "__init__.py")
    for part in ("data", "host"):
        shutil.copytree(
            ROOT / "python/src/swarmflow" / part, package / part, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name, (module, python) in PYTHON_PROGRAMS.items():
        launcher = tree / "bin" / name
        launcher.write_text(
            (ROOT / "cmake/python-program.in")
            .read_text()
            .replace("@python@", f'"${{SWARMFLOW_PYTHON:-{python}}}"')
            .replace("@module@", module)
            .replace("@package_folder@", "$SWARMFLOW_PROGRAMS/../share/swarmflow/python")
        )
        launcher.chmod(0o755)


def assemble(programs: Path, tree: Path) -> None:
    add_binaries(programs.resolve(), tree)
    add_backend_sources(tree / "share/swarmflow/backend")
    add_python_programs(tree)
    for folder in ("configs", "deploy/slurm", "deploy/systemd"):
        shutil.copytree(ROOT / folder, tree / "share/swarmflow" / Path(folder).name)
    copy(ROOT / "deploy/make-credentials.sh", tree / "share/swarmflow/make-credentials.sh")
    copy(ROOT / "LICENSE", tree / "LICENSE")


def _for_anyone(member: tarfile.TarInfo) -> tarfile.TarInfo:
    mode = 0o755 if member.mode & 0o100 else 0o644
    return member.replace(uid=0, gid=0, uname="", gname="", mode=mode, deep=False)


def build(programs: Path, output: Path) -> Path:
    version = run(programs / "swarmctl", "--version").split()[-1]
    archive = output / f"swarmflow-{version}-linux-x86_64.tar.xz"
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output) as name:
        tree, draft = Path(name, "swarmflow"), Path(name, archive.name)
        assemble(programs, tree)
        with tarfile.open(draft, "w:xz") as tar:
            tar.add(tree, tree.name, filter=_for_anyone)
        draft.replace(archive)
    return archive


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print(build(Path(sys.argv[1]), Path(sys.argv[2])))
