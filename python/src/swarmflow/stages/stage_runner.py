"""Runs one stage for one placement."""

import logging
import threading
import time
from dataclasses import dataclass, field
from functools import partial

from swarmflow.stages.config import Config
from swarmflow.stages.errors import classify, stage_failure, transfer_failure
from swarmflow.stages.faults import fault_point
from swarmflow.stages.jobs import Job, JobKey, Kind, Request
from swarmflow.stages.site import Site
from swarmflow.stages.stage_work import Outcome, StageWork
from swarmflow.stages.transport import Parcel
from swarmflow.v1.stage_pb2 import (
    EvaluateInput,
    EvaluateResult,
    Inspection,
    LoadInput,
    PassInput,
    StepSummary,
    SummarizeInput,
    UpdateInput,
)
from swarmflow.v1.tensor_pb2 import TensorHeader
from swarmflow.worker import ActivityContext, CanceledError

# The workflow sends a step's worth at most; this stops anything else from filling memory.
_MAX_WAITING_PARCELS = 10_000
_MAX_NOTED_PASSES = 128
_INPUT_KINDS = {
    Kind.FORWARD: TensorHeader.FORWARD,
    Kind.BACKWARD: TensorHeader.BACKWARD,
    Kind.EVALUATE: TensorHeader.EVALUATE,
}

type _ParcelKey = tuple[int, int, int, int]  # The step, the kind, the index and the first lane.


@dataclass(frozen=True)
class _Turn:
    """What a thread does without the lock."""

    key: JobKey
    job: Job
    number: int
    inputs: list[Parcel]
    tied_weight: Parcel | None


@dataclass(frozen=True, eq=False)
class _Busy:
    """A computation or a transfer that is under way."""

    state: Inspection.State
    key: JobKey
    peer: str = ""
    since: float = field(default_factory=time.monotonic)


class StageRunner:
    """Admits activities as they come, and its threads do whichever are ready, backward passes first.

    A waiting activity holds no thread. Safe on any thread. Nobody waits for its threads, which may be stuck.
    """

    def __init__(self, load: LoadInput, config: Config, work: StageWork, site: Site) -> None:
        self._load = load
        self._work = work
        self._microbatches = range(
            config.batch.lane_start(load.first_lane), config.batch.lane_start(load.end_lane)
        )
        self._changed = threading.Condition()
        self._abandoned: Exception | None = None
        self._jobs: dict[JobKey, Job] = {}
        self._parcels: dict[_ParcelKey, Parcel] = {}
        self._busy: list[_Busy] = []
        self._progress_at = time.monotonic()
        self._begin_step(load.weights.version)
        addresses = {load.previous_address, load.next_address, *(each.address for each in load.replicas)}
        addresses |= {load.head_address, *load.embedding_addresses}
        self._peers = {address: site.transport.connect(address) for address in addresses if address}
        for _ in range(site.threads):
            threading.Thread(target=self._run, name="stage", daemon=True).start()

    def admit(self, kind: Kind, request: Request, attempt: ActivityContext) -> None:
        key = JobKey.of(kind, request)
        with self._changed:
            if self._abandoned:
                attempt.fail(self._abandoned)
                return
            if key not in self._jobs:
                if key.step < self._version:
                    raise stage_failure("StaleStep", f"step {key.step} has been retired")
                self._jobs[key] = self._new_job(kind, request)
            self._jobs[key].attempts.append(attempt)
            self._jobs[key].complete_if_done()
            self._changed.notify()
        attempt.on_cancel(lambda: None if attempt.finished else self.abandon(CanceledError()))

    def receive(self, parcel: Parcel) -> str:
        """Gives nothing, or why the parcel is refused."""
        header = parcel.header
        with self._changed:
            if len(self._parcels) >= _MAX_WAITING_PARCELS:
                return "too many tensors wait there"
            # Whatever ended the placement here is being reported, and a refusal would only hide it. A repeat
            # of a parcel that has been used lies here until its step is retired.
            if not self._abandoned and header.step >= self._version:
                self._parcels.setdefault((header.step, header.kind, header.index, header.first_lane), parcel)
                self._changed.notify()
        return ""

    def abandon(self, error: Exception) -> None:
        """Fails every job, now and later, with `error`."""
        with self._changed:
            if self._abandoned:
                return
            self._abandoned = error
            for job in self._jobs.values():
                while job.attempts:
                    job.attempts.pop().fail(error)
            self._jobs.clear()
            self._parcels.clear()
            self._changed.notify_all()
        for peer in self._peers.values():
            peer.close()

    def inspect(self) -> Inspection:
        with self._changed:
            awaited = []
            if self._awaiting_backward:
                awaited.append((Kind.BACKWARD, min(self._awaiting_backward), self._load.next_address))
            if self._next_forward in self._microbatches:
                awaited.append((Kind.FORWARD, self._next_forward, self._load.previous_address))
            if not self._summarized:
                awaited.append((Kind.SUMMARIZE, 0, ""))
            waits = [
                _Busy(Inspection.RECEIVING, key, peer, self._progress_at)
                for kind, number, peer in awaited
                if (key := JobKey(self._version, kind, number)) in self._jobs
            ]
            # The oldest of each state comes first.
            root = max(self._busy + waits, key=lambda each: each.state, default=None)
        if root is None:
            return Inspection()
        subject = root.key.subject(of_tensor=root.state != Inspection.COMPUTING)
        return Inspection(
            state=root.state, subject=subject, peer=root.peer, seconds=time.monotonic() - root.since
        )

    def _new_job(self, kind: Kind, request: Request) -> Job:
        if isinstance(request, EvaluateInput):
            return Job(
                request, turns=max(request.end_batch - request.first_batch, 0), result=EvaluateResult()
            )
        return Job(request, turns=2 if kind == Kind.SUMMARIZE and self._work.exchanges else 1)

    def _begin_step(self, version: int) -> None:
        # The step that has just ended stays, for repeats. Those before it are retired.
        self._jobs = {key: job for key, job in self._jobs.items() if key.step >= version - 1}
        self._parcels = {key: parcel for key, parcel in self._parcels.items() if key[0] >= version}
        self._version = version
        self._next_forward = self._microbatches.start
        self._gone_backward = 0
        self._awaiting_backward: set[int] = set()
        self._summarized = False
        self._tied_weight: Parcel | None = None
        self._timing = StepSummary()

    def _run(self) -> None:
        while True:
            with self._changed:
                while not self._abandoned and not (turn := self._next_turn()):
                    self._changed.wait()
                if self._abandoned or not turn:
                    return
                self._busy.append(busy := _Busy(Inspection.COMPUTING, turn.key))
                self._changed.notify()  # There may be more.
            try:
                outcome = self._compute(turn)
                with self._changed:
                    self._busy.remove(busy)
                    if not self._abandoned:
                        self._record(turn, outcome, time.monotonic() - busy.since)
            except Exception as error:
                if not self._abandoned:
                    logging.getLogger(__name__).warning("a stage failed: %r", error)
                self.abandon(classify(error))
                return

    def _next_turn(self) -> _Turn | None:
        for microbatch in sorted(self._awaiting_backward):
            if turn := self._take_if_ready(Kind.BACKWARD, microbatch):
                self._awaiting_backward.remove(microbatch)
                return turn
        # In order, or two stages could fill their windows with different microbatches.
        in_flight = self._next_forward - self._microbatches.start - self._gone_backward
        has_room = self._next_forward in self._microbatches and in_flight < max(self._load.window, 1)
        if has_room and (turn := self._take_if_ready(Kind.FORWARD, self._next_forward)):
            self._next_forward += 1
            return turn
        for number in sorted(key.number for key in self._jobs if key[:2] == (self._version, Kind.EVALUATE)):
            if turn := self._take_if_ready(Kind.EVALUATE, number):
                return turn
        if self._gone_backward < len(self._microbatches):
            return None
        return self._take_if_ready(Kind.UPDATE if self._summarized else Kind.SUMMARIZE, 0)

    def _take_if_ready(self, kind: Kind, number: int) -> _Turn | None:
        key = JobKey(self._version, kind, number)
        job = self._jobs.get(key)
        if not job or job.begun == job.turns or (kind == Kind.SUMMARIZE and job.begun > job.ended):
            return None
        if self._work.borrows and not self._tied_weight and kind in (Kind.FORWARD, Kind.EVALUATE):
            self._tied_weight = self._parcels.pop((self._version, TensorHeader.TIED_WEIGHT, 0, 0), None)
            if not self._tied_weight:
                return None
        inputs = self._inputs_if_here(key, job)
        if inputs is None:
            return None
        job.begun += 1
        return _Turn(key, job, job.begun - 1, [self._parcels.pop(each) for each in inputs], self._tied_weight)

    def _inputs_if_here(self, key: JobKey, job: Job) -> list[_ParcelKey] | None:
        if key.kind == Kind.UPDATE or (key.kind == Kind.SUMMARIZE and job.begun == 0):
            return []
        if key.kind == Kind.SUMMARIZE:
            pieces = [each for each in self._parcels if each[:2] == (key.step, TensorHeader.GRADIENT)]
            lanes = sum(self._parcels[each].header.end_lane - each[3] for each in pieces)
            return pieces if lanes >= self._work.lanes_to_receive else None
        if not (self._load.next_address if key.kind == Kind.BACKWARD else self._load.previous_address):
            return []
        wanted = (key.step, _INPUT_KINDS[key.kind], key.number + job.begun, 0)
        return [wanted] if wanted in self._parcels else None

    def _compute(self, turn: _Turn) -> Outcome:
        packed = turn.inputs[0].tensors if turn.inputs else []
        if turn.tied_weight:
            self._work.borrow(turn.tied_weight)
        match request := turn.job.request:
            case PassInput() if turn.key.kind == Kind.FORWARD:
                return self._work.forward(request, packed)
            case PassInput():
                return self._work.backward(request, packed)
            case SummarizeInput() if turn.number + 1 < turn.job.turns:
                return self._work.share()
            case SummarizeInput():
                return self._work.summarize(request, turn.inputs)
            case UpdateInput():
                return self._work.update(request.decision)
        return self._work.evaluate(turn.key.step, turn.key.number + turn.number, packed)

    def _record(self, turn: _Turn, outcome: Outcome, seconds: float) -> None:
        job, kind = turn.job, turn.key.kind
        self._progress_at = time.monotonic()
        job.ended += 1
        if kind == Kind.FORWARD:
            self._awaiting_backward.add(turn.key.number)
        if kind == Kind.BACKWARD:
            self._gone_backward += 1
        if kind in (Kind.FORWARD, Kind.BACKWARD, Kind.SUMMARIZE):  # The last waits for the device.
            self._timing.busy_seconds += seconds
        if kind in (Kind.FORWARD, Kind.BACKWARD):
            self._note_pass(turn.key, seconds)
        if outcome.summary is not None:
            self._summarized = True
            outcome.summary.MergeFrom(self._timing)
            job.result = outcome.summary
        if outcome.loss_sum is not None and isinstance(job.result, EvaluateResult):
            job.result.loss_sums.extend([0.0] * (job.turns - len(job.result.loss_sums)))
            job.result.loss_sums[turn.number] = outcome.loss_sum
        for _, parcel in outcome.mail:  # All before any is sent, since replicas share a header.
            parcel.header.training_id = self._load.key.training_id
            parcel.header.placement = self._load.key.placement
            parcel.header.step = turn.key.step
        for address, parcel in outcome.mail:
            job.unsent += 1
            self._busy.append(busy := _Busy(Inspection.SENDING, turn.key, address))
            self._peers[address].send(parcel, partial(self._on_sent, job, busy))
        job.complete_if_done()
        if kind == Kind.UPDATE:
            self._begin_step(self._version + 1)

    def _note_pass(self, key: JobKey, seconds: float) -> None:
        timing, end = self._timing, time.time_ns() // 1000
        start = end - round(1e6 * seconds)
        if not timing.passes:
            timing.began_time_us = start
        if len(timing.passes) < _MAX_NOTED_PASSES:
            timing.passes.add(
                microbatch=key.number,
                backward=key.kind == Kind.BACKWARD,
                start_us=start - timing.began_time_us,
                end_us=end - timing.began_time_us,
            )

    def _on_sent(self, job: Job, busy: _Busy, error: str) -> None:
        if busy.key.kind == Kind.SUMMARIZE:
            fault_point("exchange", busy.key.step)
        if error:
            self.abandon(transfer_failure(busy.peer, error))
        with self._changed:
            self._busy.remove(busy)
            job.unsent -= 1
            job.complete_if_done()
