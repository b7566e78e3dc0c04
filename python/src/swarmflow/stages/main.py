"""The program swarmflow-jax-worker: the stage host, with this package as its backend."""

import os
import shutil
import sys
from pathlib import Path
from typing import NoReturn

from swarmflow import carried


def main() -> NoReturn:
    # The wheel carries the host. Any other installation has it on PATH.
    places = os.pathsep.join([str(carried.PROGRAMS), *os.get_exec_path()])
    host = shutil.which("swarmflow-stage-host", path=places)
    if host is None:
        sys.exit(
            "error: swarmflow-stage-host is not on PATH; install the wheel that `./dev package` builds, "
            "which carries it"
        )
    carried.use_this_python()
    # A host that the wheel does not carry may need the swarmflow-data that pip has put beside this program.
    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), str(Path(sys.argv[0]).resolve().parent)])
    backend = [sys.executable, "-P", "-m", "swarmflow.stages.backend"]
    os.execv(host, ["swarmflow-jax-worker", *backend, "--", *sys.argv[1:]])
