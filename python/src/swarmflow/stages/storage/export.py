"""Writes a checkpoint's weights as one file."""

import logging
import os

from swarmflow.stages.errors import DamagedCheckpointError, InputError
from swarmflow.stages.storage.checkpoint import Checkpoint, write_digested
from swarmflow.stages.storage.run_folder import RunFolder
from swarmflow.stages.storage.safetensors import SafetensorsFile
from swarmflow.stages.storage.store import is_object_url


def _check_replaceable(file: str) -> None:
    if is_object_url(file) or not os.path.exists(file):
        return
    # The export is renamed into place, which would replace a device or a pipe instead of writing to it.
    if not os.path.isfile(file):
        raise InputError(f"{file} is not a regular file; give the name of one")
    if file.endswith(".safetensors") or os.path.getsize(file) == 0:
        return
    try:
        SafetensorsFile(file)
    except InputError:
        raise InputError(
            f"{file} exists, and is not an earlier export; delete it, or choose another name"
        ) from None


def write_export(checkpoint_dir: str, to: str, step: int | None) -> tuple[int, str]:
    """Exports the newest whole checkpoint, of `step` if any. Gives its step and the file's digest."""
    _check_replaceable(to)
    others = []
    for its_step, folder in RunFolder(checkpoint_dir).checkpoints():
        if step not in (None, its_step):
            others.append(str(its_step))
            continue
        try:
            return its_step, write_digested(to, Checkpoint(folder).export())[1]
        except DamagedCheckpointError as error:
            logging.getLogger(__name__).warning("%s", error)
    if others:
        raise InputError(
            f"{checkpoint_dir} has no whole checkpoint of step {step}; it has steps {', '.join(others)}"
        )
    raise InputError(
        f"{checkpoint_dir} has no whole checkpoint; the run must have made one, in a folder that this "
        "machine can see"
    )
