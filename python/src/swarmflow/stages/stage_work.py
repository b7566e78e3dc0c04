"""What a stage's activities compute, with no thought of when. StageRunner calls it on several threads."""

import threading
from dataclasses import dataclass, field

from swarmflow.stages.arithmetic.layer_state import LayerState
from swarmflow.stages.arithmetic.stage import Stage
from swarmflow.stages.config import Config
from swarmflow.stages.faults import fault_point
from swarmflow.stages.held_layers import HeldLayers
from swarmflow.stages.storage.corpus import Corpus, DataSplit
from swarmflow.stages.transport import Parcel
from swarmflow.v1.stage_pb2 import Decision, LoadInput, PassInput, StepSummary, SummarizeInput
from swarmflow.v1.tensor_pb2 import TensorHeader


@dataclass(frozen=True)
class Outcome:
    # Addresses and parcels, whose headers lack the run, the placement and the step.
    mail: list[tuple[str, Parcel]] = field(default_factory=list)
    summary: StepSummary | None = None
    loss_sum: float | None = None


def _mail_to(address: str, kind: TensorHeader.Kind, index: int, tensors: list[bytes]) -> Outcome:
    return Outcome([(address, Parcel(TensorHeader(kind=kind, index=index), tensors))] if address else [])


class StageWork:
    def __init__(
        self,
        load: LoadInput,
        config: Config,
        layers: HeldLayers,
        states: list[LayerState],
        corpus: Corpus | None,
    ) -> None:
        self._load = load
        self._placement = load.key.placement
        self._range = range(load.first_layer, load.end_layer)
        self._layers = layers
        self._states = states
        self._corpus = corpus  # Only the two ends of the model read tokens.
        self._split = DataSplit(config, load.run)
        self._stage = Stage(config, load.first_layer, states)
        self._trimmed = False
        self._tied_index = len(config.model.layer_names)
        self._tied_lock = threading.Lock()
        self._tied_version = -1  # The last that was lent or borrowed.

        tied, has_embed, has_head = (
            config.model.tie_embeddings,
            not load.previous_address,
            not load.next_address,
        )
        others = config.batch.lanes - (load.end_lane - load.first_lane)
        # Whether a step's passes need a TIED_WEIGHT parcel first.
        self.borrows = tied and has_head and not has_embed
        # For how many lanes' sums a summary waits, and whether it begins with `share`.
        self.lanes_to_receive = others * len(self._range)
        if tied and has_embed:
            self.lanes_to_receive += others if has_head else config.batch.lanes
        self.exchanges = bool(self.lanes_to_receive or load.replicas or load.embedding_addresses)

    def borrow(self, weight: Parcel) -> None:
        """Does nothing the second time."""
        with self._tied_lock:
            if self._tied_version != weight.header.step:
                self._stage.borrow_tied_weight(weight.tensors[0])
                self._tied_version = weight.header.step

    def forward(self, work: PassInput, packed: list[bytes]) -> Outcome:
        self._begin_work()
        tokens = self._corpus.training_batch(work.step, work.microbatch, work.draw) if self._corpus else None
        output = self._stage.forward(work.microbatch, tokens, packed, work.step, work.draw)
        return self._lend(
            work.step, _mail_to(self._load.next_address, TensorHeader.FORWARD, work.microbatch, output)
        )

    def backward(self, work: PassInput, packed: list[bytes]) -> Outcome:
        fault_point("backward", work.step)
        output = self._stage.backward(work.microbatch, work.loss_scale, packed)
        return _mail_to(self._load.previous_address, TensorHeader.BACKWARD, work.microbatch, output)

    def share(self) -> Outcome:
        self._begin_work()
        mail = []
        for layer, piece, data in self._stage.share(bool(self._load.replicas)):
            header = TensorHeader(
                kind=TensorHeader.GRADIENT, index=layer, first_lane=piece.first, end_lane=piece.end
            )
            replicas = [each.address for each in self._load.replicas if layer in each.layers]
            addresses = self._load.embedding_addresses if layer == self._tied_index else replicas
            mail += [(address, Parcel(header, [data])) for address in addresses]
        return Outcome(mail)

    def summarize(self, work: SummarizeInput, pieces: list[Parcel]) -> Outcome:
        for piece in pieces:
            self._stage.take(
                piece.header.index, piece.header.first_lane, piece.header.end_lane, piece.tensors[0]
            )
        found = self._stage.finish(work.loss_scale)
        summary = StepSummary(
            losses=found.losses,
            reconstruction_error=found.reconstruction_error,
            forward_not_finite=not found.forward_finite,
            backward_not_finite=not found.backward_finite,
        )
        for index, layer in enumerate(self._range):
            self._layers.keep_gradient(self._placement, layer, found.gradients[index])
            digest = self._states[index].digest() if self._load.replicas else 0
            summary.layers.add(squared_norms=found.squared_norms[index], digest=digest)
        return Outcome(summary=summary)

    def update(self, decision: Decision) -> Outcome:
        for layer in self._range:
            self._layers.apply(self._placement, layer, decision)
            if self._layers.version_of(layer, self._load.weights.lineage) != decision.step + 1:
                raise ValueError("the decision is not on this stage's gradient")
        fault_point("update", decision.step + 1)
        return Outcome()

    def evaluate(self, step: int, batch: int, packed: list[bytes]) -> Outcome:
        rows = len(self._split.validation_starts(batch))
        output = self._stage.evaluate(
            rows, self._corpus.validation_batch(batch) if self._corpus else None, packed
        )
        if isinstance(output, list):
            return self._lend(step, _mail_to(self._load.next_address, TensorHeader.EVALUATE, batch, output))
        return Outcome(loss_sum=output)

    def _lend(self, version: int, outcome: Outcome) -> Outcome:
        """Adds the tied weight to the first mail of each version."""
        with self._tied_lock:
            if self._load.head_address and self._tied_version != version:
                weight = Parcel(TensorHeader(kind=TensorHeader.TIED_WEIGHT), [self._stage.lend_tied_weight()])
                outcome.mail.append((self._load.head_address, weight))
                self._tied_version = version
        return outcome

    def _begin_work(self) -> None:
        """Work comes only when every stage has loaded, so nobody needs our other layers any more."""
        if not self._trimmed:
            self._layers.trim(self._placement, self._load.weights.lineage, self._range)
            self._trimmed = True
