"""Checks that this host's device trains correctly, measures it, and writes a report to attach to a bug."""

import argparse
import importlib.metadata
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

from swarmflow.host import places, speed
from swarmflow.host.processes import CheckError, OutOfTimeError, Runner
from swarmflow.host.subject import Subject

# For stopping the processes after the deadline.
CLEAN_UP_SECONDS = 15


class Report:
    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.failures = 0

    def write(self, text: str) -> None:
        for stream in (sys.stdout, self._file):
            print(text, file=stream, flush=True)

    def section(
        self, title: str, results: Iterable[tuple[bool | None, str]], required: bool = True, excuse: str = ""
    ) -> bool:
        """A result of None was skipped, as is an error with the excuse in it. Says if it came to its end."""
        self.write(f"\n{title}")
        try:
            for passed, text in results:
                self._add(passed, text)
        except OutOfTimeError:
            self._add(False if required else None, "the time has run out; --minutes allows more")
        except (CheckError, OSError) as error:
            self._add(None if excuse and excuse in str(error) else False, str(error))
        else:
            return True
        return False

    def _add(self, passed: bool | None, text: str) -> None:
        self.failures += passed is False
        mark = "skipped" if passed is None else "ok" if passed else "FAILED"
        self.write(f"{mark:8}" + text.replace("\n", "\n" + 8 * " "))


def _output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout.strip()


def describe_host() -> Iterator[str]:
    yield f"Swarmflow {_output_of(places.programs() / 'swarmctl', '--version')}, on {platform.platform()}"
    models = set(re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    yield f"{', '.join(models)}: {len(os.sched_getaffinity(0))} cores, {memory:.0f} GiB"
    if shutil.which("nvidia-smi"):
        yield _output_of(
            "nvidia-smi", "--query-gpu=name,driver_version,memory.total,memory.used", "--format=csv"
        )
    versions = [f"Python {platform.python_version()}"]
    for package in ("torch", "transformers", "jax"):
        try:
            versions.append(f"{package} {importlib.metadata.version(package)}")
        except importlib.metadata.PackageNotFoundError:
            versions.append(f"no {package}")
    yield ", ".join(versions)


def find_workers(backend: str | None, device: str) -> dict[str, Path]:
    """By their backends' titles."""
    places_of_jax = [str(places.programs()), str(Path(sys.executable).parent), *os.get_exec_path()]
    jax = shutil.which("swarmflow-jax-worker", path=os.pathsep.join(places_of_jax))
    if backend == "jax" or device.startswith("tpu"):
        if jax is None:
            sys.exit(
                "error: swarmflow-jax-worker is not on PATH; install the wheel that `./dev package` builds"
            )
        return {"JAX": Path(jax)}
    torch = {"LibTorch": places.programs() / "swarmflow-worker"}
    return torch | {"JAX": Path(jax)} if jax and backend is None else torch


def check(report: Report, runner: Runner, workers: dict[str, Path], device: str, measures: bool) -> None:
    with runner.server() as address:
        sound = []
        for title, program in workers.items():
            subject = Subject(title, program, device, runner, address)
            # Beside PyTorch, JAX is often installed for the CPU alone.
            excuse = "JAX has no device" if len(workers) > 1 else ""
            if report.section(f"{title}: arithmetic", subject.check_arithmetic(), excuse=excuse):
                report.section(f"{title}: recovery", subject.check_recovery())
                sound.append(subject)
        for name in speed.MODELS if measures else ():
            for subject in sound:
                with_peer = subject is sound[0] and not device.startswith("tpu")
                results = speed.Measurement(subject, name).run(with_peer)
                report.section(f"{subject.title}: speed and memory", results, required=False)


def device_name(text: str) -> str:
    if not re.fullmatch(r"cpu|(cuda|tpu)(:\d+)?", name := text.strip().lower()):
        raise argparse.ArgumentTypeError("give one device: cpu, cuda:N or tpu:N")
    return name if name == "cpu" or ":" in name else f"{name}:0"


def main() -> None:
    parser = argparse.ArgumentParser(prog="swarmflow-check-host", description=__doc__)
    add = parser.add_argument
    add("--device", type=device_name, default="cuda:0", help="cpu, cuda:N or tpu:N (default: %(default)s)")
    add(
        "--backend",
        choices=["libtorch", "jax"],
        help="check only this one (default: both, if JAX's worker is installed)",
    )
    add(
        "--report",
        type=Path,
        default=Path("swarmflow-host-report.txt"),
        metavar="FILE",
        help="(default: %(default)s)",
    )
    add("--minutes", type=float, default=8, help="the longest that it may take (default: %(default)s)")
    add("--no-speed", action="store_true", help="leave out the large models")
    arguments = parser.parse_args()
    if not arguments.minutes >= 1:
        parser.error("--minutes must be 1 or more")
    workers = find_workers(arguments.backend, arguments.device)
    try:
        file = arguments.report.open("w", encoding="utf-8")
    except OSError as error:
        sys.exit(f"error: cannot write {arguments.report} ({error.strerror}); give --report another file")

    for stop in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: sys.exit("error: interrupted"))
    began, report = time.monotonic(), Report(file)
    with file, tempfile.TemporaryDirectory(prefix="swarmflow-check-") as folder:
        runner = Runner(Path(folder), 60 * arguments.minutes - CLEAN_UP_SECONDS)
        report.write("\n".join(describe_host()))
        try:
            check(report, runner, workers, arguments.device, not arguments.no_speed)
        except (CheckError, OutOfTimeError) as error:
            report.section("The server", [(False, str(error) or "it has not started in time")])
        verdict = f"FAILED in {report.failures} of its checks" if report.failures else "passed"
        report.write(f"\nThis host has {verdict}, in {time.monotonic() - began:.0f} s.")
    print(f"The report is in {arguments.report}.", file=sys.stderr)
    sys.exit(1 if report.failures else 0)


if __name__ == "__main__":
    main()
