"""How an activity fails."""

from swarmflow.v1.types_pb2 import Failure, Payload
from swarmflow.worker import payloads

_MAX_CAUSES = 16
_MAX_TYPE_BYTES = 255
_MAX_MESSAGE_BYTES = 16384


class ApplicationError(Exception):
    """A failure with a type that workflows and retry policies can tell apart.

    Any other exception fails the attempt too, with its class's name as the type.
    """

    def __init__(
        self,
        type: str,
        message: str,
        *,
        non_retryable: bool = False,
        details: object = None,
        next_retry_seconds: float = 0,
    ) -> None:
        super().__init__(message)
        self.type = type
        self.non_retryable = non_retryable
        self.details = None if details is None else checked_payload("the failure's details", details)
        self.next_retry_seconds = next_retry_seconds


class CanceledError(Exception):
    """The activity has stopped because it was asked to."""


def checked_payload(what: str, value: object) -> Payload:
    payload = payloads.encode(value)
    if len(payload.data) > payloads.MAX_PAYLOAD_BYTES:
        raise ApplicationError(
            "PayloadTooLarge",
            f"{what} is {len(payload.data)} bytes, and the limit is {payloads.MAX_PAYLOAD_BYTES}; "
            "store large data elsewhere and pass its name",
            non_retryable=True,
        )
    return payload


def _clipped(text: str, most_bytes: int) -> str:
    return text.encode(errors="replace")[:most_bytes].decode(errors="ignore")


def to_failure(error: BaseException, depth: int = 0) -> Failure:
    if isinstance(error, CanceledError):
        return Failure(kind=Failure.CANCELED, message="canceled")
    failure = Failure(type=type(error).__name__, message=_clipped(str(error), _MAX_MESSAGE_BYTES))
    if isinstance(error, ApplicationError):
        failure.type = _clipped(error.type, _MAX_TYPE_BYTES)
        failure.non_retryable = error.non_retryable
        failure.next_retry_ms = round(1000 * error.next_retry_seconds)
        if error.details is not None:
            failure.details.CopyFrom(error.details)
    if error.__cause__ is not None and depth < _MAX_CAUSES:
        failure.cause.CopyFrom(to_failure(error.__cause__, depth + 1))
    return failure
