"""Keeps a worker to the folders that its operator allows, whatever a run's configuration says."""

import os
from collections.abc import Iterable

from swarmflow.stages.config import Config, parse_config
from swarmflow.stages.errors import InputError
from swarmflow.stages.storage.store import is_object_url
from swarmflow.v1.stage_pb2 import RunIdentity


def _real(path: str) -> str:
    return path if is_object_url(path) else os.path.realpath(path)


class Roots:
    def __init__(self, roots: Iterable[str]) -> None:
        self._roots = [_real(root) for root in roots]

    def allowed(self, run: RunIdentity) -> Config:
        """Gives the run's configuration, if all its paths are allowed."""
        config = parse_config(run.config)
        self.check("data.path", config.data.path)
        self.check("checkpoint.dir", config.checkpoint_dir)
        for key, path in (
            ("model.init_weights", config.model.init_weights),
            ("data.validation_path", config.data.validation_path),
            ("data.tokenizer", config.data.tokenizer_file),
            *(
                ("one of the run's files", file)
                for file in (run.tokens.path, run.validation.path, run.init_weights_file)
            ),
        ):
            if path:
                self.check(key, path)
        if run.HasField("origin"):
            self.check("the checkpoint to start from", run.origin.folder)
        return config

    def check(self, key: str, path: str) -> None:
        # Past a folder that does not exist yet, ".." could lead back to a link that was not followed.
        if not (os.path.isabs(path) or is_object_url(path)) or ".." in path.split("/"):
            raise InputError(f"{key} is {path}, and must be an absolute path without '..'")
        real = _real(path)
        if not any(f"{real}/".startswith(root.rstrip("/") + "/") for root in self._roots):
            raise InputError(
                f"{key} is {real}, and this worker keeps to {', '.join(self._roots)}; "
                "start it with --allow-root for that folder"
            )
