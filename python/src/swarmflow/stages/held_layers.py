"""The layers of one run that a worker holds, each at some version. They outlive placements."""

import contextlib
import copy
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from swarmflow.stages.arithmetic.layer import Tensors
from swarmflow.stages.arithmetic.layer_state import LayerState
from swarmflow.stages.errors import not_held, stale_placement
from swarmflow.stages.transport import Parcel
from swarmflow.v1.stage_pb2 import Decision, WeightsId
from swarmflow.v1.tensor_pb2 import FetchRequest, TensorHeader
from swarmflow.worker import ActivityContext

# A follower that is further behind gets a whole copy, which is as large as three updates.
_LOGGED_UPDATES = 3
_CANCELLATION_CHECK_SECONDS = 0.1


@dataclass
class _Held:
    state: LayerState
    lineage: int
    version: int
    gradient: Tensors | None = None
    gradient_placement: int = 0
    # The last updates, while somebody follows.
    log: deque[tuple[Decision, Tensors]] = field(default_factory=lambda: deque(maxlen=_LOGGED_UPDATES))
    updates_to_log: int = 0


@dataclass
class _Slot:
    changed: threading.Condition = field(default_factory=threading.Condition)
    held: _Held | None = None

    def of(self, lineage: int) -> _Held | None:
        return self.held if self.held and self.held.lineage == lineage else None

    def replace(self, held: _Held | None) -> None:
        self.held = held
        self.changed.notify_all()


class HeldLayers:
    """Safe on any thread.

    A method that changes the layers names the placement that it acts for, and raises if that has been fenced
    off: a thread that was slow or stuck can then do no harm.
    """

    def __init__(self, count: int) -> None:
        self._slots = [_Slot() for _ in range(count)]
        self.fence = 0  # Earlier placements are refused. It only rises.

    def put(self, placement: int, layer: int, weights: WeightsId, state: LayerState | None) -> None:
        with self._lock_for(placement, layer) as slot:
            slot.replace(_Held(state, weights.lineage, weights.version) if state else None)

    def trim(self, placement: int, lineage: int, kept: range | None = None) -> None:
        """Drops the layers of other lineages, and those that are not in `kept`."""
        for layer in range(len(self._slots)):
            with self._lock_for(placement, layer) as slot:
                if not slot.of(lineage) or (kept is not None and layer not in kept):
                    slot.replace(None)

    def keep_gradient(self, placement: int, layer: int, gradient: Tensors) -> None:
        """Keeps the gradient that `placement` has summed, for the decision on it."""
        with self._lock_for(placement, layer) as slot:
            if slot.held:
                slot.held.gradient, slot.held.gradient_placement = gradient, placement

    def apply(self, placement: int, layer: int, decision: Decision) -> None:
        """Does nothing unless the layer is at the decision's step, with the gradient decided on."""
        with self._lock_for(placement, layer) as slot:
            if (held := slot.held) and held.gradient and held.gradient_placement == decision.placement:
                self._advance(layer, held, decision, held.gradient)

    def replay(self, placement: int, layer: int, decision: Decision, gradient: bytes) -> None:
        """The same, with the bytes of another holder's gradient."""
        with self._lock_for(placement, layer) as slot:
            if slot.held:
                self._advance(layer, slot.held, decision, slot.held.state.parse_gradient(gradient))

    def version_of(self, layer: int, lineage: int) -> int | None:
        with self._slots[layer].changed:
            held = self._slots[layer].of(lineage)
            return held.version if held else None

    def find(self, layer: int, weights: WeightsId) -> LayerState | None:
        with self._slots[layer].changed:
            held = self._slots[layer].of(weights.lineage)
            return held.state if held and held.version == weights.version else None

    def snapshot(self, layer: int, weights: WeightsId, context: ActivityContext) -> LayerState:
        """Waits while the layer is behind `weights`, and gives a copy that later updates leave alone."""
        slot = self._slots[layer]
        with slot.changed:
            while (held := slot.of(weights.lineage)) and held.version < weights.version:
                context.raise_if_canceled()
                slot.changed.wait(_CANCELLATION_CHECK_SECONDS)
            if not held or held.version != weights.version:
                raise not_held(f"it does not hold layer {layer} at step {weights.version}")
            return copy.copy(held.state)

    def fetch(self, request: FetchRequest) -> list[Parcel] | None:
        if request.layer >= len(self._slots):
            return None
        with self._slots[request.layer].changed:
            held = self._slots[request.layer].of(request.lineage)
            if not held:
                return None
            if request.follows:
                held.updates_to_log = _LOGGED_UPDATES
            state, version, log = copy.copy(held.state), held.version, list(held.log)
        behind = version - request.version
        if not request.HasField("version") or not 0 <= behind <= len(log):
            return [Parcel(TensorHeader(kind=TensorHeader.STATE, step=version), [state.serialize()])]
        return [
            Parcel(
                TensorHeader(kind=TensorHeader.UPDATE, step=made.step, decision=made),
                [state.to_bytes(gradient)],
            )
            for made, gradient in log[len(log) - behind :]
        ]

    @contextlib.contextmanager
    def _lock_for(self, placement: int, layer: int) -> Iterator[_Slot]:
        with self._slots[layer].changed:
            if placement < self.fence:
                raise stale_placement(placement)
            yield self._slots[layer]

    def _advance(self, layer: int, held: _Held, decision: Decision, gradient: Tensors) -> None:
        if held.version != decision.step:
            return
        if len(decision.clip_factors) != len(self._slots):
            raise ValueError("a decision needs one clip factor for each layer")
        factor = decision.clip_factors[layer] / decision.loss_scale
        held.state.update(decision.step, decision.learning_rate, gradient, factor)
        held.version += 1
        held.gradient = None
        if held.updates_to_log:
            held.log.append((decision, gradient))
            held.updates_to_log -= 1
        else:
            held.log.clear()
        self._slots[layer].changed.notify_all()
