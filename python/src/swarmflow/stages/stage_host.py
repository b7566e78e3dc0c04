"""Hosts the stages of any number of runs, and serves their activities."""

import logging
import secrets
import threading
import time
from functools import partial

from swarmflow.stages.arithmetic.models import check_runnable
from swarmflow.stages.errors import InputError, not_held, stage_failure
from swarmflow.stages.hosted_run import HostedRun
from swarmflow.stages.jobs import Kind, Request
from swarmflow.stages.serving import serve
from swarmflow.stages.site import Site
from swarmflow.stages.stage_runner import StageRunner
from swarmflow.stages.storage.run_folder import RunFolder
from swarmflow.stages.storage.store import store_of
from swarmflow.stages.transport import Parcel, TransportError
from swarmflow.v1 import stage_pb2 as pb
from swarmflow.v1.tensor_pb2 import FetchRequest
from swarmflow.v1.types_pb2 import RUN_STATUS_RUNNING
from swarmflow.worker import ActivityContext, ApplicationError, Client, RpcError, Worker
from swarmflow.worker.network import Address

_log = logging.getLogger(__name__)

_END_CHECK_SECONDS = 10  # A run that is terminated cannot say so.
_HAND_OVER_CHECK_SECONDS = 0.02


class StageHost:
    def __init__(self, client: Client, site: Site, listen: Address) -> None:
        self._client = client
        self._site = site
        self._lock = threading.RLock()
        self._runs: dict[str, HostedRun] = {}  # By training id, as is the next.
        self._reserved_bytes: dict[str, int] = {}
        self._leaving = False
        self.instance = secrets.token_hex(8)
        self.address = site.transport.listen(listen, self.instance, self._receive, self._fetch)
        threading.Thread(target=self._tidy_for_ever, name="janitor", daemon=True).start()

    def register(self, worker: Worker) -> None:
        serve(worker, "Vet", pb.RunIdentity, self._vet)
        serve(worker, "Probe", pb.StageWorker, self._probe)
        serve(worker, "Tell", pb.Notice, lambda _, notice: _log.error("%s", notice.text))
        serve(worker, "Survey", pb.ListHeldLayersInput, self._survey)
        serve(worker, "Follow", pb.FollowInput, lambda context, it: self._open(it.run).follow(it, context))
        serve(worker, "Load", pb.LoadInput, self._load)
        serve(worker, "Release", pb.StageKey, self._release)
        serve(worker, "Snapshot", pb.SnapshotInput, self._snapshot)
        serve(worker, "Save", pb.SaveInput, lambda _, it: self._find(it.training_id).save(it.folder))
        serve(worker, "Inspect", pb.StageKey, lambda _, key: self._runner(key).inspect())
        for kind, takes in (
            (Kind.FORWARD, pb.PassInput),
            (Kind.BACKWARD, pb.PassInput),
            (Kind.SUMMARIZE, pb.SummarizeInput),
            (Kind.UPDATE, pb.UpdateInput),
            (Kind.EVALUATE, pb.EvaluateInput),
        ):
            serve(worker, kind.value, takes, partial(self._admit, kind), blocks=False)

    def hand_over(self, patience_seconds: float) -> None:
        """Tells each run that this worker is leaving, and waits for it to take its layers."""
        with self._lock:
            self._leaving = True
        told: set[str] = set()
        deadline = time.monotonic() + patience_seconds
        while time.monotonic() < deadline:
            with self._lock:
                waiting = {id: run for id, run in self._runs.items() if self._reserved_bytes.get(id)}
            if not waiting:
                return
            for id in waiting.keys() - told:
                workflow_id = waiting[id].identity.workflow_id
                try:
                    self._drop_ended_runs()
                    self._client.signal(workflow_id, "leaving", self.instance)
                except RpcError as error:
                    _log.debug("cannot tell a run that this worker is leaving: %s", error)
                else:
                    told.add(id)
                    _log.info("handing over the layers of run %s", workflow_id)
            time.sleep(_HAND_OVER_CHECK_SECONDS)
        _log.warning("leaving before every run has taken its layers; those runs will recover without them")

    def _vet(self, _: ActivityContext, run: pb.RunIdentity) -> pb.CheckWorkerResult:
        try:
            config = self._site.roots.allowed(run)
            check_runnable(config)
            RunFolder(config.checkpoint_dir).expect_owner(run)
            for path in (run.tokens.path or config.data.path, run.validation.path):
                if path and store_of(path).size_of(path) is None:
                    raise InputError(
                        f"cannot read the data file {path}; every worker must see the same data.path"
                    )
        except Exception as error:
            _log.error("this worker cannot take part in run %s: %s", run.workflow_id, error)
            raise
        return pb.CheckWorkerResult(memory_bytes=self._memory_for(run.training_id))

    def _probe(self, _: ActivityContext, other: pb.StageWorker) -> pb.ProbeResult:
        try:
            instance = self._site.transport.ping(other.address)
        except TransportError as error:
            return pb.ProbeResult(error=str(error))
        return pb.ProbeResult(error="" if instance == other.instance else "another worker answers there")

    def _survey(self, _: ActivityContext, survey: pb.ListHeldLayersInput) -> pb.ListHeldLayersResult:
        layers = self._open(survey.run).survey(survey)
        memory = self._memory_for(survey.run.training_id)
        return pb.ListHeldLayersResult(layers=layers, memory_bytes=memory, leaving=self._leaving)

    def _load(self, context: ActivityContext, load: pb.LoadInput) -> None:
        run = self._open(load.run)
        self._reserve(load.run.training_id, load.memory_bytes)
        run.load(load, context)

    def _release(self, _: ActivityContext, key: pb.StageKey) -> None:
        self._find(key.training_id).release(key.placement)
        self._reserve(key.training_id, 0)

    def _snapshot(self, context: ActivityContext, wanted: pb.SnapshotInput) -> pb.SnapshotResult:
        return self._find(wanted.key.training_id).snapshot(wanted, context)

    def _admit(self, kind: Kind, context: ActivityContext, request: Request) -> None:
        self._runner(request.key).admit(kind, request, context)

    def _receive(self, parcel: Parcel) -> str:
        try:
            return self._find(parcel.header.training_id).runner(parcel.header.placement).receive(parcel)
        except ApplicationError as error:
            return str(error)

    def _fetch(self, request: FetchRequest) -> list[Parcel] | None:
        if request.arithmetic != self._site.arithmetic:
            request.ClearField("version")  # Another kind would get other bits from the same update.
        run = self._runs.get(request.training_id)
        return run.layers.fetch(request) if run else None

    def _open(self, run: pb.RunIdentity) -> HostedRun:
        with self._lock:
            if run.training_id not in self._runs:
                self._runs[run.training_id] = HostedRun(run, self._site)
            return self._runs[run.training_id]

    def _find(self, training_id: str) -> HostedRun:
        if run := self._runs.get(training_id):
            return run
        raise not_held("it holds none of the run's layers")

    def _runner(self, key: pb.StageKey) -> StageRunner:
        return self._find(key.training_id).runner(key.placement)

    def _memory_for(self, training_id: str) -> int:
        with self._lock:
            taken = sum(size for id, size in self._reserved_bytes.items() if id != training_id)
        return max(self._site.memory_bytes - taken, 0)

    def _reserve(self, training_id: str, size: int) -> None:
        # Under the lock, so that hand_over either sees the reservation or prevents it.
        with self._lock:
            if size and self._leaving:
                raise stage_failure("Leaving", "it is leaving")
            if size > self._memory_for(training_id):
                raise not_held("another run has just taken its memory")
            if training_id in self._runs:
                self._reserved_bytes[training_id] = size

    def _has_ended(self, run: pb.RunIdentity) -> bool:
        try:
            found = self._client.describe(run.workflow_id)
        except RpcError as error:
            return error.code == "NOT_FOUND"
        return found.run.status != RUN_STATUS_RUNNING or found.chain_id != run.training_id

    def _drop_ended_runs(self) -> None:
        for id, run in list(self._runs.items()):
            if self._has_ended(run.identity):
                with self._lock:
                    self._runs.pop(id, None)
                    self._reserved_bytes.pop(id, None)
                run.stop_work()

    def _tidy_for_ever(self) -> None:
        while True:
            time.sleep(_END_CHECK_SECONDS)
            self._drop_ended_runs()
