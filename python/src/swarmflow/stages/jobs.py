"""The activities of a step, as a stage keeps them."""

import enum
from dataclasses import dataclass, field
from typing import NamedTuple

from google.protobuf.message import Message

from swarmflow.v1.stage_pb2 import EvaluateInput, PassInput, SummarizeInput, UpdateInput
from swarmflow.worker import ActivityContext

type Request = PassInput | SummarizeInput | UpdateInput | EvaluateInput


class Kind(enum.Enum):
    """Each value is an activity's type."""

    FORWARD = "Forward"
    BACKWARD = "Backward"
    SUMMARIZE = "Summarize"
    UPDATE = "Update"
    EVALUATE = "Evaluate"


class JobKey(NamedTuple):
    """Names a job. A job is done once: a repeat gets the same result."""

    step: int
    kind: Kind
    number: int = 0  # The microbatch, or the first validation batch.

    @classmethod
    def of(cls, kind: Kind, request: Request) -> "JobKey":
        match request:
            case PassInput():
                return cls(request.step, kind, request.microbatch)
            case EvaluateInput():
                return cls(request.step, kind, request.first_batch)
            case UpdateInput():
                return cls(request.decision.step, kind)
        return cls(request.step, kind)

    def subject(self, *, of_tensor: bool) -> str:
        which = f"step {self.step + 1}, microbatch {self.number}"
        return {
            Kind.FORWARD: f"the {'activations' if of_tensor else 'forward pass'} of {which}",
            Kind.BACKWARD: f"the {'gradient' if of_tensor else 'backward pass'} of {which}",
            Kind.SUMMARIZE: f"the summed gradient of step {self.step + 1}",
            Kind.UPDATE: f"the update of step {self.step + 1}",
            Kind.EVALUATE: f"a validation batch of step {self.step}",
        }[self.kind]


@dataclass
class Job:
    request: Request
    turns: int = 1  # One for each validation batch; two to share and then sum a gradient.
    begun: int = 0
    ended: int = 0
    unsent: int = 0
    result: Message | None = None
    attempts: list[ActivityContext] = field(default_factory=list)

    def complete_if_done(self) -> None:
        """It waits until its output has been taken, so that a broken link fails a job and strands none."""
        while self.attempts and self.ended == self.turns and not self.unsent:
            self.attempts.pop().complete(self.result)
