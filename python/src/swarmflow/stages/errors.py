"""The types of failure by which the training workflow chooses what to do."""

import errno

from swarmflow.worker import ApplicationError, CanceledError


class InputError(Exception):
    """A file or a setting is wrong in a way that only a person can mend."""


class DamagedCheckpointError(Exception):
    """A checkpoint is not as it was written. An older one may still serve."""


def stage_failure(type: str, message: str) -> ApplicationError:
    return ApplicationError(type, message, non_retryable=True)


def not_held(message: str) -> ApplicationError:
    return stage_failure("NotHeld", message)


def stale_placement(placement: int) -> ApplicationError:
    return stage_failure("StalePlacement", f"placement {placement} has been replaced")


def transfer_failure(peer: str, message: str) -> ApplicationError:
    return ApplicationError("Transfer", message, non_retryable=True, details=peer)


def may_pass(error: OSError) -> bool:
    """Whether the same call may well succeed later, unaided: the store is full, or does not answer."""
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EAGAIN)


def classify(error: Exception) -> Exception:
    match error:
        case ApplicationError() | CanceledError():
            return error
        case DamagedCheckpointError():
            return stage_failure("DamagedCheckpoint", str(error))
        case InputError():
            return stage_failure("NeedsOperator", str(error))
        case OSError():
            return stage_failure("StoreTrouble" if may_pass(error) else "NeedsOperator", str(error))
        case MemoryError():
            return stage_failure("OutOfMemory", "it has run out of memory")
    message = str(error).partition("\n")[0]
    out_of_memory = "RESOURCE_EXHAUSTED" in message or "out of memory" in message.lower()
    return stage_failure("OutOfMemory" if out_of_memory else "Exception", message or type(error).__name__)
