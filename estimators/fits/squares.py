"""Least squares by orthogonal factors, with the directions that the rows leave open."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from estimators.arrays import Flags, Floats
from estimators.fits.sample import Sample, Unfittable

EPSILON = float(np.finfo(np.float64).eps)
_OVERFLOW = "The fit's numbers overflow. Use units that bring the columns nearer to 1."


def finite(numbers: Floats) -> Floats:
    if not np.isfinite(numbers).all():
        raise Unfittable(_OVERFLOW)
    return numbers


def lengths(matrix: Floats) -> Floats:
    """Of its columns, even where their squares would overflow."""
    return np.asarray(np.hypot.reduce(matrix, axis=0, initial=0.0))


@contextmanager
def in_range() -> Iterator[None]:
    """Python's own floats, and LAPACK, raise where NumPy would give infinity."""
    try:
        yield
    except (OverflowError, ZeroDivisionError, np.linalg.LinAlgError) as error:
        raise Unfittable(_OVERFLOW) from error


def triangle(blocks: Iterable[Floats], width: int) -> Floats:
    """The square R with RᵀR = AᵀA, for the rows A of all the blocks, which are overwritten."""
    upper = np.zeros((width, width), order="F")
    for block in blocks:
        stride = min(width, max(4, min(width // 6, 16)))
        upper = lapack.dtpqrt(0, stride, upper, block, overwrite_a=True, overwrite_b=True)[0]
    return finite(np.asarray(upper, np.float64))


def rounding(rows: int) -> float:
    """The share of a column's length that factoring this many rows may disturb."""
    return 32 * EPSILON * math.sqrt(rows)


class Solution(NamedTuple):
    """Of A·w ≈ b. Where there are many, `mean` is one, and `null` leads to the others."""

    mean: Floats
    root: Floats  # unknowns × rank: root·rootᵀ is a (generalised) inverse of AᵀA
    null: Floats  # unknowns × the rest. A times each of these is within the blur

    def spread(self, rows: Floats) -> Floats:
        """rows·root, with NaN for each of these sums of the unknowns that is not determined."""
        spread = rows @ self.root
        if self.null.shape[1]:
            spread[self.leaves_open(rows)] = np.nan
        return spread

    def leaves_open(self, rows: Floats) -> Flags:
        # The blur can tilt `null` toward the determined directions by as much as `root`.
        tilt = 4 * np.linalg.norm(rows @ self.root, axis=1, keepdims=True)
        lost = 16 * EPSILON * (abs(rows) @ abs(self.null))
        return np.asarray(~(abs(rows @ self.null) <= tilt + lost).all(axis=1))


def solve(matrix: Floats, sides: Floats, blur: Floats) -> Solution:
    """`blur` is the length of the error in each column. Closer than that, columns are collinear.

    Rows go largest first and columns are pivoted, so that a heavy row spoils no other (Cox and
    Higham 1998).
    """
    count = matrix.shape[1]
    if not count:
        return Solution(np.empty(0), np.empty((0, 0)), np.empty((0, 0)))
    blur = np.maximum(blur, 1e-100)
    scaled = finite(matrix / blur)
    order = np.argsort(-abs(scaled).max(axis=1), kind="stable")
    packed, pivots, reflections, _, _ = lapack.dgeqp3(scaled[order], lwork=64 * count + 64)
    rank, places = int(np.count_nonzero(abs(packed.diagonal()) > 1)), pivots - 1
    root, null = np.zeros((count, rank)), np.zeros((count, count - rank))
    mean = np.zeros(count)
    if rank:
        upper, turns = packed[:rank, :rank], packed[:, : len(reflections)]
        turned = lapack.dormqr("L", "T", turns, reflections, sides[order, None], 64)[0]
        mean[places[:rank]] = lapack.dtrtrs(upper, turned[:rank])[0][:, 0]
        root[places[:rank]] = inverse = np.triu(lapack.dtrtri(upper)[0])
        null[places[:rank]] = -inverse @ packed[:rank, rank:]
    null[places[rank:], np.arange(count - rank)] = 1.0
    null /= abs(null).sum(axis=0)
    return Solution(mean / blur, root / blur[:, None], null / blur[:, None])


class Goodness(NamedTuple):
    """How well a curve meets its rows, each divided by its own error if it has one."""

    rows: int
    spent: float  # degrees of freedom: the rank, or less under a penalty
    rss: float
    total: float  # the sum of squares that `r2` compares with
    std: float  # as in the sample
    log_stds: float

    @staticmethod
    def of(sample: Sample, spent: float, rss: float, total: float) -> Goodness:
        return Goodness(
            sample.rows, spent, rss, total, sample.std, float(np.log(sample.stds).sum())
        )

    @property
    def known(self) -> bool:
        return not math.isnan(self.std)

    @property
    def left(self) -> float:
        """The residuals' degrees of freedom."""
        return left if (left := self.rows - self.spent) > 1e-6 else 0.0

    @property
    def residual_variance(self) -> float:
        return self.rss / self.left if self.left else math.nan

    @property
    def variance(self) -> float:
        """Of the noise: as it is known, or else without bias."""
        return self.std**2 if self.known else self.residual_variance

    @property
    def dof(self) -> float:
        """Of the Student's t that intervals follow."""
        return math.inf if self.known else self.left

    @property
    def log_likelihood(self) -> float:
        """At the known noise, or else the likeliest. NaN if the curve could meet any rows."""
        if self.known:
            variance, misfit = self.std**2, self.rss / self.std**2
        elif self.left:
            variance, misfit = max(self.rss / self.rows, 1e-320), self.rows
        else:
            return math.nan
        return -(self.rows * math.log(math.tau * variance) + misfit) / 2 - self.log_stds
