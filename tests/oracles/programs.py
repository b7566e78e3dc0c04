"""Swarmflow's programs, driven as a user would."""

import json
import os
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = ROOT / "build/bin"
PATIENCE = 180  # Seconds. Only a failing test waits this long.

ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("SWARMFLOW_")}
TINY = {"type": "gpt2", "layers": 2, "width": 32, "heads": 4, "context": 16}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def run(*command, environment=ENVIRONMENT):
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE, env=environment
    )


def swarmctl(*arguments, environment=ENVIRONMENT):
    done = run(BIN / "swarmctl", *arguments, "--output", "json", environment=environment)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


class Cluster:
    def __init__(self, folder, *server_flags, environment=ENVIRONMENT):
        self.folder = folder
        self.processes = {}
        self.environment = environment
        data = folder / "server"
        flags = ["--data-dir", data, "--listen", "127.0.0.1:0", "--ui", "127.0.0.1:0", *server_flags]
        server = self.launch("server", BIN / "swarmflow-server", "dev", *flags)
        wait_until(lambda: (data / "address").exists() or server.poll() is not None)
        self.address = (data / "address").read_text().strip()
        self.url = (data / "ui").read_text().strip()
        self.environment = environment | {"SWARMFLOW_ADDRESS": self.address}

    def launch(self, name, *command):
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(command, stdout=log, stderr=log, env=self.environment)
        return self.processes[name]

    def start_worker(self, name, queue="training", *flags):
        self.launch(
            name, BIN / "swarmflow-worker", "--name", name, "--task-queue", queue, "--cores", "1", *flags
        )

    def kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        assert process.wait() == -9

    def swarmctl(self, *arguments):
        return swarmctl(*arguments, environment=self.environment)

    def start(self, folder, config, *flags):
        """Starts a run that is named after its folder."""
        defaults = {
            "data": {"path": str(ROOT / "LICENSE")},
            "batch": {"microbatches": 3, "microbatch_size": 2},
            "placement": {"balance": "even"},
        }
        (folder / "run.json").write_text(json.dumps(defaults | config))
        checkpoints = f"checkpoint.dir={folder / 'checkpoints'}"
        self.swarmctl(
            "train", "start", folder / "run.json", "--id", folder.name, "--set", checkpoints, *flags
        )
        return folder.name

    def await_progress(self, run_id, condition):
        def look():
            progress = self.swarmctl("train", "describe", run_id)
            assert progress["status"] != "failed", progress
            return condition(progress) and progress

        return wait_until(look)

    def close(self):
        for name in self.processes.keys() - {"server"}:
            self.kill(name)
        self.processes["server"].terminate()
        self.processes["server"].wait(PATIENCE)
