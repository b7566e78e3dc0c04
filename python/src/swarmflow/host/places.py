"""Where an installation keeps its parts."""

import os
from pathlib import Path


def programs() -> Path:
    """The launchers in that folder set the variable."""
    return Path(os.environ["SWARMFLOW_PROGRAMS"])


def backend() -> Path:
    """activities/worker/module_main.cc looks there too."""
    return Path(os.environ.get("SWARMFLOW_BACKEND") or programs().parent / "lib/backend")
