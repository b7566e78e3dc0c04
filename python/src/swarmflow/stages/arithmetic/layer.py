"""What a model's layer must give."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from jax import Array

# A layer's parameters, or their gradients or moments, by their names within the layer.
type Tensors = dict[str, Array]

# The name under which the head finds the embedding's first parameter.
TIED = "tied"
# With packed rows, every layer finds the tokens' places in their examples here, as int32 [batch, time].
POSITIONS = "positions"


@dataclass(frozen=True)
class Parameter:
    """It starts as `mean`, plus `spread` times a unit normal that is restricted to [-2, 2].

    With `uniform`, a number from [-1, 1) takes the normal's place.
    """

    name: str  # Within its layer, such as "mlp.up.weight".
    shape: tuple[int, ...]
    spread: float = 0
    mean: float = 0
    uniform: bool = False
    frozen: str | None = None  # For a weight that is not trained: "float32" or "bfloat16".

    @property
    def count(self) -> int:
        return math.prod(self.shape)


class Layer(ABC):
    """Pure functions for JAX to trace. Make it a frozen dataclass: equal layers share compiled code."""

    @property
    def masks(self) -> int:
        """How often it applies dropout in a pass, at most."""
        return 0

    @abstractmethod
    def parameters(self) -> list[Parameter]:
        """In the order in which they are stored, sent and normed."""

    @abstractmethod
    def forward(self, weights: Tensors, x: Array, keys: Array | None) -> Array:
        """The first takes tokens, and the last gives logits. The rest is float32 [batch, time, width].

        While training with dropout, `keys` is uint32 [masks, batch]. A tied head's weights include TIED.
        """


class InvertibleLayer(Layer):
    @abstractmethod
    def invert(self, weights: Tensors, y: Array, dy: Array) -> tuple[Array, Array, Tensors]:
        """From the output and its gradient, gives the input, its gradient and those of the weights."""
