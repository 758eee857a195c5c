"""What every fit is given, and how it refuses."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from estimators.arrays import Flags, Floats, Ints

Check = Callable[[], None]  # raises when the time is up
SLICE = 0.02  # seconds of compiled work between two checks
NOTHING: Floats = np.empty(0)


class Unfittable(Exception):
    """These rows give no such fit. The message is whole sentences, with the remedy."""


class Sample(NamedTuple):
    """Complete rows: every number is finite."""

    x: Floats  # rows × features, in either order of memory
    y: Floats = NOTHING  # empty where there is no target
    stds: Floats = NOTHING  # each row's known error, above zero; or empty
    std: float = math.nan  # the known error of any row, once divided by its `stds`; or NaN

    @property
    def rows(self) -> int:
        return len(self.x)

    @property
    def typical(self) -> float:
        """What `std` is multiplied by for a new reading whose own error is not given."""
        return float(np.sqrt(np.mean(self.stds**2))) if len(self.stds) else 1.0

    def weighed(self, numbers: Floats) -> Floats:
        """Over each row's own error, if it has one. Rows run along the last axis."""
        return numbers / self.stds if len(self.stds) else numbers

    def at(self, rows: Ints | Flags | slice) -> Sample:
        y, stds = (part[rows] if len(part) else part for part in (self.y, self.stds))
        return Sample(self.x[rows], y, stds, self.std)


def pieces(rows: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, rows, size))
