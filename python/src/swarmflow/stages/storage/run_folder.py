"""A run's checkpoint.dir: run.json, checkpoints named by step and placement, and the parts of its log."""

import json
import os
import posixpath
import re

from swarmflow.stages.errors import InputError, may_pass
from swarmflow.stages.storage.checkpoint import write_json
from swarmflow.stages.storage.store import is_object_url, store_of
from swarmflow.v1.stage_pb2 import RunIdentity

_RUN_FORMAT = 1
_CHECKPOINT_NAME = re.compile(r"step-([0-9]{8,})-p([0-9]+)")
_LOG_NAME = re.compile(r"([0-9]{8,})\.jsonl")


def _describe(owner: RunIdentity) -> str:
    return f"'{owner.workflow_id}' with training id {owner.training_id}"


class RunFolder:
    def __init__(self, path: str) -> None:
        self._path = path.rstrip("/") or "/"
        self._store = store_of(path)
        self._run_file = self.within("run.json")

    def check_available(self, run: RunIdentity) -> None:
        """Refuses a folder with another run's checkpoints, unless the run starts from one of them."""
        owner = self._owner()
        continues = run.HasField("origin") and posixpath.dirname(run.origin.folder) == self._path
        if not continues and self.checkpoints() and (not owner or owner.training_id != run.training_id):
            raise InputError(
                f"{self._path} holds the checkpoints of another run "
                f"({_describe(owner) if owner else 'which left no run.json'}); choose another "
                "checkpoint.dir. To go on from those weights, use `swarmctl train start --from`"
            )

    def claim(self, run: RunIdentity) -> None:
        self.check_available(run)
        claim = {
            "format": _RUN_FORMAT,
            "training_id": run.training_id,
            "workflow_id": run.workflow_id,
            "data": {"size": run.data.size, "digest": run.data.digest},
            "config": json.loads(run.config),
        }
        try:
            write_json(self._run_file, claim)
        except OSError as error:
            if may_pass(error):
                raise
            raise InputError(f"{error}; choose another checkpoint.dir") from None

    def expect_owner(self, run: RunIdentity) -> None:
        owner = self._owner()
        if owner is None:
            raise InputError(
                f"{self._run_file} is missing; every worker must see the same checkpoint.dir, "
                "and it must stay in place"
            )
        if owner.training_id != run.training_id:
            raise InputError(
                f"{self._path} has been taken by another run ({_describe(owner)}); "
                "give each run its own checkpoint.dir"
            )

    def checkpoint_path(self, name: str) -> str:
        """Refuses a name that is not a checkpoint folder's, and so can lead nowhere else."""
        if not _CHECKPOINT_NAME.fullmatch(name):
            raise InputError(f"'{name:.100}' is not the name of a checkpoint")
        return self.within(name)

    def checkpoints(self) -> list[tuple[int, str]]:
        """The steps and paths of the folders that have a manifest, newest first."""
        # By placement first, since a rollback leaves higher steps behind.
        return [
            (step, self.within(name))
            for _, step, name in sorted(self._folders(), reverse=True)
            if self._store.size_of(self.within(name, "manifest.json")) is not None
        ]

    def last_placement(self) -> int:
        return max((placement for placement, _, _ in self._folders()), default=0)

    def log_parts(self) -> list[int]:
        names = map(_LOG_NAME.fullmatch, self._store.names_in(self.within("log")))
        return sorted(int(name[1]) for name in names if name)

    def read_log(self, part: int) -> str:
        return self._store.read(self.within("log", f"{part:08}.jsonl")).decode()

    def write_log(self, part: int, lines: str) -> None:
        self._store.write(self.within("log", f"{part:08}.jsonl"), [lines.encode()])

    def delete(self, name: str) -> None:
        # The manifest goes first, so that what a crash leaves does not count as a checkpoint.
        path = self.checkpoint_path(name)
        if is_object_url(path) or not os.path.islink(path):
            self._store.delete(posixpath.join(path, "manifest.json"))
        self._store.delete(path)

    def within(self, *names: str) -> str:
        return posixpath.join(self._path, *names)

    def _folders(self) -> list[tuple[int, int, str]]:
        """The placement, step and name of each."""
        names = map(_CHECKPOINT_NAME.fullmatch, self._store.names_in(self._path))
        return [(int(name[2]), int(name[1]), name[0]) for name in names if name]

    def _owner(self) -> RunIdentity | None:
        if self._store.size_of(self._run_file) is None:
            return None
        try:
            claim = json.loads(self._store.read(self._run_file))
            if claim["format"] != _RUN_FORMAT:
                raise ValueError(f"its format is {claim['format']}, not {_RUN_FORMAT}")
            return RunIdentity(training_id=claim["training_id"], workflow_id=claim["workflow_id"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{self._run_file} is not a file that this release wrote ({error}); "
                "choose another checkpoint.dir"
            ) from None
