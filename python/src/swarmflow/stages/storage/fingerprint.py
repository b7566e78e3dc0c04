"""Notices that a file has changed, at a cost that does not grow with it."""

import hashlib
from collections.abc import Callable

from swarmflow.stages.errors import InputError
from swarmflow.v1.stage_pb2 import Fingerprint

_WHOLE_UP_TO = 256 << 20
_BLOCK = 64 << 10
_BLOCKS = 1024


def fingerprint_of(size: int, read: Callable[[int, int], bytes]) -> Fingerprint:
    """`read` takes an offset and a length."""
    sampled = ((size - _BLOCK) * index // (_BLOCKS - 1) for index in range(_BLOCKS))
    digest = hashlib.sha256()
    for start in range(0, size, _BLOCK) if size <= _WHOLE_UP_TO else sampled:
        digest.update(read(start, _BLOCK))
    return Fingerprint(size=size, digest=digest.hexdigest())


def expect_unchanged(what: str, path: str, then: Fingerprint, now: Fingerprint) -> None:
    if (then.size, then.digest) != (now.size, now.digest):
        raise InputError(
            f"{what} {path} has changed since the run began: it had {then.size} bytes with digest "
            f"{then.digest:.12}, and has {now.size} with digest {now.digest:.12}; "
            "put the original back, or start a new run"
        )
