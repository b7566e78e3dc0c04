"""The check's child processes, which all end by its deadline."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from swarmflow.host import places


class CheckError(Exception):
    pass


class OutOfTimeError(Exception):
    pass


class Child:
    def __init__(self, command: list[str | Path], folder: Path, environment: dict[str, str]) -> None:
        self.name = Path(command[0]).name
        self._output, self._errors = folder / "output", folder / "errors"
        # The user's cluster and credentials have no part in the check.
        kept = ("SWARMFLOW_BACKEND", "SWARMFLOW_POSTGRES_BIN", "SWARMFLOW_PYTHON")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("SWARMFLOW_") or k in kept}
        with self._output.open("wb") as output, self._errors.open("wb") as errors:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                env={**inherited, **environment},
            )

    def output(self) -> str:
        return self._output.read_text(errors="replace")

    def ended(self) -> bool:
        """Raises CheckError if it has failed."""
        if self.process.poll():
            last = self._errors.read_text(errors="replace").strip().splitlines()[-5:]
            raise CheckError(
                "\n".join([f"{self.name} has ended with status {self.process.returncode}", *last])
            )
        return self.process.returncode == 0

    def is_stopped(self) -> bool:
        return "State:\tT" in Path(f"/proc/{self.process.pid}/status").read_text()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Runner:
    def __init__(self, folder: Path, seconds: float) -> None:
        self._folder = folder
        self._deadline = time.monotonic() + seconds

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder))

    def wait_until(self, condition: Callable[[], object], pause: float = 0.02) -> None:
        while not condition():
            if time.monotonic() > self._deadline:
                raise OutOfTimeError
            time.sleep(pause)

    @contextlib.contextmanager
    def start(self, *command: str | Path, **environment: str) -> Iterator[Child]:
        if time.monotonic() > self._deadline:
            raise OutOfTimeError
        child = Child(list(command), self.new_folder(), environment)
        try:
            yield child
        finally:
            child.kill()

    def swarmctl(self, *arguments: str | Path) -> Any:
        with self.start(places.programs() / "swarmctl", *arguments, "--output", "json") as child:
            self.wait_until(child.ended)
            return json.loads(child.output().splitlines()[-1])

    @contextlib.contextmanager
    def server(self) -> Iterator[str]:
        """Gives its address."""
        folder = self.new_folder()
        flags: list[str | Path] = ["--data-dir", folder, "--listen", "127.0.0.1:0", "--ui", "off"]
        with self.start(places.programs() / "swarmflow-server", "dev", *flags) as server:
            try:
                self.wait_until(lambda: server.ended() or (folder / "address").exists())
                yield (folder / "address").read_text().strip()
            finally:
                # It stops its PostgreSQL, whose files are about to be deleted.
                server.process.send_signal(signal.SIGTERM)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    server.process.wait(5)
