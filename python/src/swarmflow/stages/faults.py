"""Lets a test choose the moment of a fault, by leaving a file in $SWARMFLOW_FAULT_DIR."""

import os
import signal


def fault_point(name: str, step: int) -> None:
    """If the file NAME or NAME-STEP is there, deletes it and stops the process."""
    folder = os.environ.get("SWARMFLOW_FAULT_DIR")
    for file in (name, f"{name}-{step}") if folder else ():
        try:
            os.unlink(f"{folder}/{file}")
        except FileNotFoundError:
            continue
        signal.raise_signal(signal.SIGSTOP)
        return
