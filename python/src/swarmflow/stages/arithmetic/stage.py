"""Takes microbatches through neighbouring layers, and sums their gradients, one step after another."""

import math
from dataclasses import dataclass, field

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from swarmflow.stages.arithmetic import passes, wire
from swarmflow.stages.arithmetic.batch import Batch
from swarmflow.stages.arithmetic.gradient_sum import GradientSum, Piece
from swarmflow.stages.arithmetic.layer import TIED, InvertibleLayer, Tensors
from swarmflow.stages.arithmetic.layer_state import Gradient, LayerState, all_finite
from swarmflow.stages.config import Config
from swarmflow.stages.keyed_random import KeyedRandom
from swarmflow.v1.backend_pb2 import GradientPiece
from swarmflow.v1.stage_pb2 import StepSummary


@dataclass
class _Microbatch:
    """Its numbers stay on the device until the step's end."""

    batch: Batch
    step: int
    draw: int
    # By layer: the input, and the trace unless it will be recomputed. None for a layer that will be inverted.
    kept: list[tuple[Array, passes.Trace | None] | None] = field(default_factory=list)
    embedded: Array | None = None
    loss: Array | None = None
    forward_finite: Array | bool = True
    backward_finite: Array | bool = True
    reconstruction_error: Array | None = None


class Stage:
    """As the Stage of activities/backends/backend.h. Passes of different microbatches may run at once."""

    def __init__(self, config: Config, first: int, states: list[LayerState]) -> None:
        self._config = config
        self.context = config.model.context
        self._first = first
        self._states = states
        self._has_embed = first == 0
        self._has_head = first + len(states) == len(config.model.layer_names)
        self._inverting = config.model.backward == "invert"
        self._sums = [GradientSum(config.batch) for _ in states]
        self._microbatches: dict[int, _Microbatch] = {}
        self._shared_finite: bool | None = None
        self._tied_sum = GradientSum(config.batch)
        self._tied_name = states[0].layer.parameters()[0].name  # In a stage with the embedding.
        self._borrowed: Array | None = None

    def lend_tied_weight(self) -> bytes:
        return np.asarray(self._states[0].weights[self._tied_name]).tobytes()

    def borrow_tied_weight(self, data: bytes) -> None:
        self._borrowed = self._parse_tied(data)

    def forward(
        self, microbatch: int, batch: Batch, packed: list[bytes], step: int, draw: int
    ) -> list[bytes]:
        format = self._config.wire.activations
        own = self._microbatches[microbatch] = _Microbatch(batch, step, draw)
        x = self._input(batch, packed)
        for index, state in enumerate(self._states):
            if index:
                x = wire.round_trip(x, format)
            if self._inverting and isinstance(state.layer, InvertibleLayer):
                own.kept.append(None)
                x = passes.forward(state.layer, state.weights, x, None)
                continue
            y, trace = self._trace(state, microbatch, x)
            recomputed = self._config.model.backward == "recompute" and state.name.startswith("layers.")
            own.kept.append((x, None if recomputed else trace))
            if self._inverting and self._has_embed and index == 0:
                own.embedded = y
            x = y
        if self._has_head:
            own.loss = x
            return []
        own.forward_finite = all_finite(x)
        return [wire.pack(x, format)]

    def backward(self, microbatch: int, loss_scale: float, packed: list[bytes]) -> list[bytes]:
        formats, batch = self._config.wire, self._config.batch
        own = self._microbatches[microbatch]
        y = None  # The output of the layer at hand, as the layer above knew or rebuilt it.
        if self._has_head:
            dy = jax.device_put(np.float32(loss_scale / batch.microbatches))
        else:
            dy = self._unpack(packed, 0, formats.gradients, own.batch)
            if self._inverting:
                y = self._unpack(packed, 1, formats.reconstructed, own.batch)
        for index, state in reversed(list(enumerate(self._states))):
            if index < len(self._states) - 1:
                dy = wire.round_trip(dy, formats.gradients)
                y = None if y is None else wire.round_trip(y, formats.reconstructed)
            if index == 0 and own.embedded is not None:
                truth, own.embedded = wire.round_trip(own.embedded, formats.activations), None
                own.reconstruction_error = passes.relative_error(y, truth)
            if (kept := own.kept.pop()) is None:
                y, dy, gradients = passes.invert(state.layer, state.weights, y, dy)
            else:
                trace = self._trace(state, microbatch, kept[0])[1] if kept[1] is None else kept[1]
                gradients, dy = passes.backward(trace, dy)
                y = kept[0] if self._inverting else None
            if TIED in gradients:
                self._tied_sum.add(microbatch, {TIED: gradients.pop(TIED)})
            self._sums[index].add(microbatch, gradients)
        if self._has_embed:
            return []
        own.backward_finite = all_finite([dy, y])
        rebuilt = [] if y is None else [wire.pack(y, formats.reconstructed)]
        return [wire.pack(dy, formats.gradients), *rebuilt]

    def share(self, layer: int) -> list[tuple[GradientPiece, bytes]]:
        """Gives away the largest subtrees of a layer's sum that are complete."""
        if layer == len(self._config.model.layer_names):
            pieces = self._tied_sum.take_pieces()
            data = [np.asarray(piece.sum[TIED]).tobytes() for piece in pieces]
        else:
            index = layer - self._first
            pieces = self._sums[index].take_pieces()
            data = [Gradient(self._states[index].parameters, piece.sum).serialize() for piece in pieces]
        finite = all(bool(all_finite(piece.sum)) for piece in pieces)
        self._shared_finite = finite and self._shared_finite is not False
        return [
            (GradientPiece(layer=layer, first_lane=piece.first, end_lane=piece.end), each)
            for piece, each in zip(pieces, data, strict=True)
        ]

    def take(self, piece: GradientPiece, data: bytes) -> None:
        if piece.layer == len(self._config.model.layer_names):
            self._tied_sum.add_piece(Piece(piece.first_lane, piece.end_lane, {TIED: self._parse_tied(data)}))
            return
        index = piece.layer - self._first
        if not 0 <= index < len(self._states):
            raise ValueError(
                f"a replica sent the gradient of layer {piece.layer}, which is not in this stage"
            )
        gradient = self._states[index].parse_gradient(data)
        self._sums[index].add_piece(Piece(piece.first_lane, piece.end_lane, gradient.values))

    def finish(self, loss_scale: float) -> tuple[list[Gradient], StepSummary]:
        """Ends the step, which must have every lane's gradient by now."""
        gradients = [each.take() for each in self._sums]
        if self._has_embed and not self._tied_sum.empty():
            gradients[0][self._tied_name] += self._tied_sum.take()[TIED]
        total_is_own = self._shared_finite is None
        summary = self.end_passes()
        for state, parts in zip(
            self._states, jax.device_get(list(map(passes.norm_parts, gradients))), strict=True
        ):
            pairs = (parts[parameter.name].tolist() for parameter in state.parameters)
            norms = [(unit / loss_scale) * (unit / loss_scale) * total for unit, total in pairs]
            summary.layers.add(squared_norms=norms)
            if total_is_own and not all(map(math.isfinite, norms)):
                summary.backward_not_finite = True
        return [
            Gradient(state.parameters, values) for state, values in zip(self._states, gradients, strict=True)
        ], summary

    def end_passes(self) -> StepSummary:
        """Ends a step whose sums have all been given away, and tells of its passes."""
        sums_finite, self._shared_finite = self._shared_finite is not False, None
        done = [self._microbatches.pop(index) for index in sorted(self._microbatches)]
        losses = [float(each.loss) for each in done if each.loss is not None]
        errors = [float(each.reconstruction_error) for each in done if each.reconstruction_error is not None]
        return StepSummary(
            losses=losses,
            reconstruction_error=max(0.0, *errors) if errors else None,
            forward_not_finite=not (
                all(map(math.isfinite, losses)) and all(each.forward_finite for each in done)
            ),
            backward_not_finite=not (sums_finite and all(each.backward_finite for each in done)),
        )

    def evaluate(self, batch: Batch, packed: list[bytes]) -> list[bytes] | float:
        """Gives the packed output or, in the last stage, the loss summed over the targets."""
        format = self._config.wire.activations
        x = self._input(batch, packed)
        for index, state in enumerate(self._states):
            x = wire.round_trip(x, format) if index else x
            targets = batch.targets if state.name == "head" else None
            x = passes.forward(state.layer, self._weights(state) | state.frozen | batch.fixed, x, targets)
        if not self._has_head:
            return [wire.pack(x, format)]
        assert batch.targets is not None
        return float(x) * batch.rows * batch.time if batch.targets[1] is None else float(x)

    def predict(self, tokens: Array) -> Array:
        """For a stage that is the whole model: the logits after the last token of one row."""
        x = tokens
        for index, state in enumerate(self._states):
            x = wire.round_trip(x, self._config.wire.activations) if index else x
            x = passes.forward(state.layer, self._weights(state) | state.frozen, x, None)
        return x[0, -1]

    def _trace(self, state: LayerState, microbatch: int, x: Array) -> tuple[Array, passes.Trace]:
        own = self._microbatches[microbatch]
        keys = self._dropout_keys(state, own.step, own.draw, microbatch)
        targets = own.batch.targets if state.name == "head" else None
        fixed = state.frozen | own.batch.fixed
        traced: tuple[Array, passes.Trace] = passes.forward_traced(
            state.layer, self._weights(state), fixed, x, targets, keys
        )
        return traced

    def _weights(self, state: LayerState) -> Tensors:
        if not self._config.model.shares_tied_weight or state.name != "head":
            return state.weights
        tied = self._states[0].weights[self._tied_name] if self._has_embed else self._borrowed
        assert tied is not None
        return state.weights | {TIED: tied}

    def _parse_tied(self, data: bytes) -> Array:
        model = self._config.model
        tensor: Array = jax.device_put(np.frombuffer(data, np.float32).reshape(model.vocab, model.width))
        return tensor

    def _dropout_keys(
        self, state: LayerState, step: int, draw: int, microbatch: int
    ) -> NDArray[np.uint32] | None:
        if not (self._config.model.dropout or self._config.model.lora.dropout) or not state.layer.masks:
            return None
        random = KeyedRandom.of(self._config.seed, f"dropout.{state.name}").branch(step).branch(draw)
        rows = self._config.batch.microbatch_size
        by_sample = [random.branch(microbatch * rows + row).bits(0, state.layer.masks) for row in range(rows)]
        return np.stack(by_sample, 1).astype(np.uint32)

    def _input(self, batch: Batch, packed: list[bytes]) -> Array:
        if not self._has_embed:
            return self._unpack(packed, 0, self._config.wire.activations, batch)
        assert batch.inputs is not None
        return batch.inputs

    def _unpack(self, packed: list[bytes], index: int, format: str, batch: Batch) -> Array:
        if index >= len(packed):
            raise ValueError("a message from another worker lacks a tensor")
        return wire.unpack(packed[index], format, (batch.rows, batch.time, self._config.model.width))
