"""Real servers and workers, on loopback."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from swarmflow.worker import Client, Credentials, RpcError

ROOT = Path(__file__).resolve().parents[3]
BIN = Path(os.environ.get("SWARMFLOW_BIN_DIR", ROOT / "build/bin"))
PATIENCE = 180  # Seconds. Only a failing test waits this long.

COMMANDS = {
    "cpp": [str(BIN / "swarmflow-worker"), "--roles", "stages"],
    "jax": [sys.executable, "-m", "swarmflow.stages"],
}


def wait_until(condition, what, pause=0.05):
    """Gives the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return value


class Process:
    def __init__(self, command, log, environment=None):
        self.log = log
        with log.open("ab") as out:
            self._child = subprocess.Popen(
                list(map(str, command)), stdout=out, stderr=out, env=os.environ | (environment or {})
            )

    @property
    def id(self):
        return self._child.pid

    def children(self):
        found = []
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                if int(stat.read_text().rpartition(") ")[2].split()[1]) == self.id:
                    found.append(int(stat.parent.name))
        return found

    def check_alive(self):
        assert self._child.poll() is None, f"{self._child.args} has ended:\n{self.log.read_text()}"

    def send(self, number):
        self._child.send_signal(number)

    def wait(self):
        return self._child.wait(PATIENCE)

    def is_frozen(self):
        return Path(f"/proc/{self._child.pid}/stat").read_text().rpartition(") ")[2][0] == "T"

    def kill(self):
        self.send(signal.SIGKILL)
        return self.wait()

    def terminate(self):
        self.send(signal.SIGTERM)
        return self.wait()


class Cluster:
    """`swarmflow-server dev`, and the workers that a test starts on it."""

    def __init__(self, folder, *server_flags, credentials=None, worker_environment=None):
        self.folder = folder
        self.address = "127.0.0.1:0"
        self._flags = server_flags
        self._credentials = credentials or Credentials()
        self._worker_environment = worker_environment or {}
        self._workers = []
        self.start_server()

    def start_server(self):
        """Starts it again at the same address, once it has had one."""
        data = self.folder / "server"
        (data / "address").unlink(missing_ok=True)
        command = [
            BIN / "swarmflow-server",
            "dev",
            "--data-dir",
            data,
            "--listen",
            self.address,
            *self._flags,
        ]
        self.server = Process(command, self.folder / "server.log")
        wait_until(self._is_ready, "the server")

    def _is_ready(self):
        self.server.check_alive()
        try:
            self.address = (self.folder / "server/address").read_text().strip()
            self.client = Client(self.address, credentials=self._credentials)
            self.client.workers()
        except (FileNotFoundError, RpcError):
            return False
        return True

    def launch(self, command, queue, name, *flags, environment=None):
        own = ["--address", self.address, "--task-queue", queue, "--name", name]
        environment = self._worker_environment | (environment or {})
        process = Process([*command, *own, *flags], self.folder / f"{queue}-{name}.log", environment)
        self._workers.append(process)
        return process

    def start_worker(self, command, queue, name, *flags, environment=None):
        """Gives the process, with its `registration`, once the server knows it."""
        earlier = {each.registration.session for each in self.client.workers(queue)}
        process = self.launch(command, queue, name, *flags, environment=environment)

        def registration():
            process.check_alive()
            found = (each.registration for each in self.client.workers(queue))
            return next((each for each in found if each.name == name and each.session not in earlier), None)

        process.registration = wait_until(registration, f"worker {name}")
        return process

    def swarmctl(self, *arguments):
        command = [BIN / "swarmctl", *arguments, "--address", self.address, "--output", "json"]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def close(self):
        for worker in self._workers:
            worker.kill()
        self.server.terminate()
