"""A run's random numbers. Each depends on what it is for, so placement and recovery cannot change it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_MASK = (1 << 64) - 1


@dataclass(frozen=True)
class KeyedRandom:
    """The mixing is SplitMix64's."""

    state: int

    @classmethod
    def of(cls, seed: int, purpose: str) -> "KeyedRandom":
        random = cls(seed)
        for letter in purpose.encode():
            random = random.branch(letter)
        return random

    def branch(self, index: int) -> "KeyedRandom":
        return KeyedRandom(int(self.bits(index, 1)[0]))

    def bits(self, first: int, count: int) -> NDArray[np.uint64]:
        """The numbers at `first` and the indices after it. Indices count modulo 2**64."""
        bits = np.arange(count, dtype=np.uint64) + np.uint64((first + 1) & _MASK)
        bits = bits * np.uint64(0x9E3779B97F4A7C15) + np.uint64(self.state)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        return bits ^ (bits >> np.uint64(31))

    def uniform(self, count: int) -> NDArray[np.float64]:
        """In [0, 1)."""
        return (self.bits(0, count) >> np.uint64(11)).astype(np.float64) * 2.0**-53
