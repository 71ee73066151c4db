"""Random draws, short enough to write inline and cheap enough to make one at a time."""

from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

T = TypeVar("T")
Values: TypeAlias = Any  # one number, or an array with one for each object
Span: TypeAlias = tuple[float, float]


class Dice:
    """Draws one value, or an array of them when given a count."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def __call__(self, low: Values, high: Values, count: int | None = None) -> Values:
        return low + (high - low) * self.rng.random(count)

    def log(self, low: float, high: float, count: int | None = None) -> Values:
        """Uniform in the logarithm, so that small values are as well covered as large ones."""
        return low * (high / low) ** self.rng.random(count)

    def angle(self, count: int | None = None) -> Values:
        return self(0, 2 * np.pi, count)

    def chance(self, probability: Values, count: int | None = None) -> Values:
        return self.rng.random(count) < probability

    def integer(self, low: int, high: int) -> int:
        """From `low` to `high`, both included."""
        return int(self(low, high + 1))

    def pick(self, options: Sequence[T]) -> T:
        return options[self.integer(0, len(options) - 1)]
