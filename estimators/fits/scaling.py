"""Columns counted from their middle, in a unit of their own size."""

from typing import NamedTuple

import numpy as np

from estimators.arrays import Flags, Floats
from estimators.fits.squares import EPSILON


def size(values: Floats) -> Floats:
    """Each column's root mean square, even where the squares themselves would underflow."""
    squares = np.einsum("i...,i...", values, values)
    if ((squares > 1e-200) & (squares < 1e300)).all():
        return np.asarray(np.sqrt(squares / len(values)))
    largest = np.maximum(abs(values).max(axis=0), 1e-300)
    shares = values / largest
    return np.asarray(largest * np.sqrt(np.einsum("i...,i...", shares, shares) / len(values)))


def constant(values: Floats) -> Flags:
    """The columns that vary by no more than rounding."""
    low, high = values.min(axis=0), values.max(axis=0)
    return np.asarray(high - low <= 4 * EPSILON * abs(high) + 1e-300)


class Scaling(NamedTuple):
    """By column; or for a lone column, one number each."""

    centre: Floats
    unit: Floats

    @staticmethod
    def of(values: Floats, standardise: bool = True) -> Scaling:
        """To a mean of 0 and a variance of 1, or else as they are. A constant keeps its unit."""
        if not standardise:
            return Scaling(np.zeros(values.shape[1:]), np.ones(values.shape[1:]))
        return Scaling.centring(values, True)

    @staticmethod
    def centring(values: Floats, standardise: bool) -> Scaling:
        """To a mean of 0 in either case."""
        # Counted from the first row, a constant column is centred exactly.
        centre = values[0] + (values - values[0]).mean(axis=0)
        if not standardise:
            return Scaling(centre, np.ones(values.shape[1:]))
        return Scaling(centre, np.where(constant(values), 1.0, size(values - centre)))

    def applied(self, values: Floats) -> Floats:
        scaled = values - self.centre
        scaled /= self.unit
        return scaled

    def undone(self, scaled: Floats) -> Floats:
        return scaled * self.unit + self.centre
