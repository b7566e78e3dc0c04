"""Adds a layer's gradients in a tree whose shape depends only on the configuration."""

import threading
from dataclasses import dataclass
from itertools import pairwise

import jax

from swarmflow.stages.arithmetic.layer import Tensors
from swarmflow.stages.config import BatchConfig


@jax.jit
def _add(left: Tensors, right: Tensors) -> Tensors:
    return {name: left[name] + right[name] for name in left}


@dataclass(frozen=True)
class Piece:
    """The sum over lanes [first, end), which are a whole subtree."""

    first: int
    end: int
    sum: Tensors


class GradientSum:
    """The order in which terms come, and which replica computed them, leave no trace. Safe on any thread."""

    def __init__(self, batch: BatchConfig) -> None:
        self._batch = batch
        self._lock = threading.Lock()
        # By first microbatch, with the end: each unfinished lane so far, and what has come early.
        self._runs: dict[int, tuple[int, Tensors]] = {}
        self._pieces: list[Piece] = []

    def add(self, microbatch: int, gradients: Tensors) -> None:
        lane = microbatch * self._batch.lane_count // self._batch.microbatches
        start, lane_end = self._batch.lane_start(lane), self._batch.lane_start(lane + 1)
        with self._lock:
            self._runs[microbatch] = microbatch + 1, gradients
            if start not in self._runs:
                return
            end, total = self._runs.pop(start)
            while end < lane_end and end in self._runs:
                end, term = self._runs.pop(end)
                total = _add(total, term)
            if end < lane_end:
                self._runs[start] = end, total
            else:
                self._join(Piece(lane, lane + 1, total))

    def add_piece(self, piece: Piece) -> None:
        with self._lock:
            self._join(piece)

    def take_pieces(self) -> list[Piece]:
        """Gives away the largest subtrees that are complete."""
        with self._lock:
            pieces, self._pieces = self._pieces, []
            return pieces

    def empty(self) -> bool:
        with self._lock:
            return not self._pieces

    def take(self) -> Tensors:
        """Gives the whole sum, and starts again."""
        with self._lock:
            if [(piece.first, piece.end) for piece in self._pieces] != [(0, self._batch.lane_count)]:
                raise RuntimeError("the step's gradient is not complete")
            return self._pieces.pop().sum

    def _join(self, piece: Piece) -> None:
        self._pieces = sorted([*self._pieces, piece], key=lambda each: each.first)
        for index, (left, right) in enumerate(pairwise(self._pieces)):
            size = left.end - left.first
            is_left_child = size.bit_count() == 1 and left.first % (2 * size) == 0
            if is_left_child and (right.first, right.end) == (
                left.end,
                min(left.end + size, self._batch.lane_count),
            ):
                del self._pieces[index : index + 2]
                self._join(Piece(left.first, right.end, _add(left.sum, right.sum)))
                return
