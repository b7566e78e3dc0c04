"""One training run's part on this worker, through all its placements."""

import logging
import threading
import time
from dataclasses import dataclass

from swarmflow.stages.arithmetic.layer_state import LayerState
from swarmflow.stages.arithmetic.models import check_runnable
from swarmflow.stages.errors import not_held, stale_placement
from swarmflow.stages.faults import fault_point
from swarmflow.stages.held_layers import HeldLayers
from swarmflow.stages.layer_loader import LayerLoader
from swarmflow.stages.site import Site
from swarmflow.stages.stage_runner import StageRunner
from swarmflow.stages.stage_work import StageWork
from swarmflow.stages.storage.checkpoint import write_layer_file
from swarmflow.stages.storage.corpus import Corpus
from swarmflow.stages.storage.run_folder import RunFolder
from swarmflow.v1.stage_pb2 import (
    FollowInput,
    LoadInput,
    RunIdentity,
    SaveResult,
    SnapshotInput,
    SnapshotResult,
    ListHeldLayersInput,
)
from swarmflow.worker import ActivityContext

_log = logging.getLogger(__name__)

_FOLLOW_INTERVAL_SECONDS = 0.1
_LONGEST_FOLLOW_SECONDS = 600  # The placement that a worker follows for may never come.


@dataclass(frozen=True)
class _Snapshot:
    folder: str
    step: int
    states: list[LayerState]


class HostedRun:
    """Safe on any thread. A newer placement ends the one before, and an older one is refused."""

    def __init__(self, run: RunIdentity, site: Site) -> None:
        self.identity = run
        self._site = site
        self._config = site.roots.allowed(run)
        check_runnable(self._config)
        self._names = self._config.model.layer_names
        self.layers = HeldLayers(len(self._names))
        self._lock = threading.RLock()
        self._placement = 0
        self._runner: StageRunner | None = None
        self._stop_following = threading.Event()
        self._corpus: Corpus | None = None
        self._snapshot: _Snapshot | None = None

    def survey(self, survey: ListHeldLayersInput) -> list[int]:
        placement = survey.key.placement
        self._begin(placement)
        self.layers.trim(placement, survey.weights.lineage)
        held = []
        for layer in range(len(self._names)):
            if survey.HasField("decision"):
                self.layers.apply(placement, layer, survey.decision)
            state = self.layers.find(layer, survey.weights)
            if state and state.finite():
                held.append(layer)
            elif state:
                self.layers.put(placement, layer, survey.weights, None)
        return held

    def follow(self, follow: FollowInput, context: ActivityContext) -> None:
        self._begin(follow.key.placement)
        self._catch_up(follow, context)
        with self._lock:
            if self._placement == follow.key.placement:
                self._stop_following.set()
                self._stop_following = threading.Event()
                threading.Thread(
                    target=self._keep_up, args=(follow, self._stop_following), daemon=True
                ).start()

    def load(self, load: LoadInput, context: ActivityContext) -> None:
        placement, first, end = load.key.placement, load.first_layer, load.end_layer
        has_embed, has_head = first == 0, end == len(self._names)
        if not (
            first < end <= len(self._names) and load.first_lane <= load.end_lane <= self._config.batch.lanes
        ):
            raise ValueError("the run has no such layers or lanes")
        if has_embed == bool(load.previous_address) or has_head == bool(load.next_address):
            raise ValueError("a stage must have a neighbour on each side that is not an end of the model")
        if self._config.model.tie_embeddings and has_embed and has_head == bool(load.head_address):
            raise ValueError("a tied embedding must be told where the head is")

        self._begin(placement)
        self.layers.trim(
            placement, load.weights.lineage
        )  # First, so that two lineages never need room at once.
        corpus = (self._corpus or Corpus(self._config, self.identity)) if has_embed or has_head else None
        states = []
        for layer in range(first, end):
            context.raise_if_canceled()
            states.append(self._loader(placement, context).load(layer, load))
        with self._lock:
            self._expect(placement)
            if self._runner:  # This is a repeat.
                return
            self._corpus = corpus
            work = StageWork(load, self._config, self.layers, states, corpus)
            self._runner = StageRunner(load, self._config, work, self._site)
        names = "..".join(dict.fromkeys((self._names[first], self._names[end - 1])))
        run, step = self.identity.workflow_id, load.weights.version
        _log.info("run %s: holding %s at step %d, in placement %d", run, names, step, placement)

    def release(self, placement: int) -> None:
        self._begin(placement)
        self.layers.trim(placement, 0, range(0))
        with self._lock:
            if placement == self._placement:
                self.stop_work()
                self._corpus = self._snapshot = None

    def snapshot(self, wanted: SnapshotInput, context: ActivityContext) -> SnapshotResult:
        self._begin(wanted.key.placement)
        self._snapshot = None
        layers = sorted({*wanted.copied_layers, *wanted.compared_layers})
        states = {layer: self.layers.snapshot(layer, wanted.weights, context) for layer in layers}
        copies = [states[layer] for layer in sorted(wanted.copied_layers)]
        for state in copies:
            if not state.finite():
                raise not_held(f"{state.name} is not finite")
        result = SnapshotResult(digests=[states[layer].digest() for layer in wanted.compared_layers])
        with self._lock:
            self._expect(wanted.key.placement)
            self._snapshot = _Snapshot(wanted.folder, wanted.weights.version, copies)
        return result

    def save(self, name: str) -> SaveResult:
        snapshot = self._snapshot
        if not snapshot or snapshot.folder != name:
            raise not_held(f"it has no snapshot for {name}")
        folder = RunFolder(self._config.checkpoint_dir)
        folder.expect_owner(self.identity)
        result = SaveResult()
        for state in snapshot.states:
            result.files.append(write_layer_file(folder.checkpoint_path(name), state.name, state.stored()))
            fault_point("save", snapshot.step)
        with self._lock:
            if self._snapshot is snapshot:
                self._snapshot = None
        return result

    def runner(self, placement: int) -> StageRunner:
        with self._lock:
            if placement < self._placement:
                raise stale_placement(placement)
            if placement > self._placement or not self._runner:
                raise not_held(f"it has not loaded placement {placement}")
            return self._runner

    def stop_work(self) -> None:
        with self._lock:
            self._stop_following.set()
            runner, self._runner = self._runner, None
            if runner:
                runner.abandon(stale_placement(self._placement))

    def _begin(self, placement: int) -> None:
        with self._lock:
            if placement > self._placement:
                self.layers.fence = placement
                self.stop_work()
                self._placement = placement
            self._expect(placement)

    def _expect(self, placement: int) -> None:
        if placement != self._placement:
            raise stale_placement(placement)

    def _loader(self, placement: int, context: ActivityContext | None) -> LayerLoader:
        on_cancel = context.on_cancel if context else None
        return LayerLoader(self.identity, self._config, self._site, self.layers, placement, on_cancel)

    def _catch_up(self, follow: FollowInput, context: ActivityContext | None) -> None:
        loader = self._loader(follow.key.placement, context)
        for layer in sorted({layer for source in follow.sources for layer in source.layers}):
            loader.catch_up(layer, follow.lineage, follow.sources, follows=True)
            fault_point("follow", 0)

    def _keep_up(self, follow: FollowInput, stop: threading.Event) -> None:
        deadline = time.monotonic() + _LONGEST_FOLLOW_SECONDS
        try:
            while not stop.wait(_FOLLOW_INTERVAL_SECONDS) and time.monotonic() < deadline:
                self._catch_up(follow, None)
        except Exception as error:
            _log.debug("stopped following run %s: %s", self.identity.workflow_id, error)
