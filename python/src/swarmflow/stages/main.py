"""The program swarmflow-jax-worker: the stage host, with this package as its backend."""

import os
import shutil
import ssl
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    # The wheel carries the host. Any other installation has it on PATH.
    places = os.pathsep.join([str(Path(__file__).with_name("host") / "bin"), *os.get_exec_path()])
    host = shutil.which("swarmflow-stage-host", path=places)
    if host is None:
        sys.exit(
            "error: swarmflow-stage-host is not on PATH; install the wheel that `./dev package` builds, "
            "which carries it"
        )
    # The wheel's S3 client would look for certificate authorities where it was built.
    if authorities := ssl.get_default_verify_paths().cafile:
        os.environ.setdefault("AWS_CA_BUNDLE", authorities)
    # The host runs swarmflow-data, which pip has put beside this program.
    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), str(Path(sys.argv[0]).resolve().parent)])
    backend = [sys.executable, "-P", "-m", "swarmflow.stages.backend"]
    os.execv(host, ["swarmflow-jax-worker", *backend, "--", *sys.argv[1:]])
