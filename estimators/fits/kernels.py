"""How alike two rows are, and the functions that are weighted sums of such likenesses."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack
from scipy.spatial.distance import cdist

from estimators.arrays import Floats, Ints
from estimators.fits.sample import NOTHING, Unfittable, pieces
from estimators.fits.scaling import Scaling
from estimators.fits.squares import finite

EXACT_ROWS = 2000  # up to this many, every row may be a landmark
_CANDIDATES = 3000
_CELLS = 2**20  # likenesses held at a time
# Likenesses stop falling at e to the minus this, since subnormal numbers are slow to factor.
_FADED = 100.0


def some_rows(rows: int, most: int, seed: int) -> Ints | slice:
    """All of them, or `most` at random."""
    if rows <= most:
        return slice(None)
    return np.sort(np.random.default_rng(seed).choice(rows, most, replace=False))


def batches(rows: int, points: int) -> Iterator[slice]:
    return pieces(rows, max(_CELLS // max(points, 1), 1))


class Kernel(NamedTuple):
    """Of two *points* u and v, which are rows once `placed`, at a distance r.

    linear u·v; polynomial (1 + u·v)^degree; rbf exp(−r²/2); matern32 (1 + s)·exp(−s) with
    s = √3·r; matern52 (1 + s + s²/3)·exp(−s) with s = √5·r.
    """

    name: str
    scaling: Scaling  # its units are the length scales
    periods: Floats = NOTHING  # by input, NaN if it has none; or empty
    degree: int = 1

    @staticmethod
    def usual(name: str, x: Floats, scaling: Scaling, given: Floats, degree: int) -> Kernel:
        """Where a length is not `given`, it is as scikit-learn's `gamma="scale"` has it."""
        if name != "linear":
            reach = x.shape[1] * float(scaling.applied(x).var()) / (1 + (name == "rbf"))
            usual = scaling.unit * (math.sqrt(reach) or 1.0)
            scaling = scaling._replace(unit=finite(np.where(np.isnan(given), usual, given)))
        return Kernel(name, scaling, degree=degree if name == "polynomial" else 1)

    @property
    def lengths(self) -> Floats:
        return self.scaling.unit

    def with_lengths(self, lengths: Floats) -> Kernel:
        return self._replace(scaling=self.scaling._replace(unit=lengths))

    @property
    def cyclic(self) -> Ints:
        return np.flatnonzero(self.periods > 0)

    def placed(self, x: Floats) -> Floats:
        """A periodic input is wound on a circle, whose second coordinate goes at the end."""
        points = self.scaling.applied(x)
        if not len(self.periods):
            return points
        cyclic = self.cyclic
        radii = self.periods[cyclic] / self.lengths[cyclic] / math.tau
        angles = points[:, cyclic] / radii
        points[:, cyclic] = radii * np.cos(angles)
        return np.hstack((points, radii * np.sin(angles)))

    def between(self, points: Floats, others: Floats) -> Floats:
        if self.name == "linear":
            return points @ others.T
        if self.name == "polynomial":
            return (1 + points @ others.T) ** self.degree
        return self.falling(points, others, slopes=False)[0]

    def among(self, points: Floats) -> Floats:
        matrix = self.between(points, points)
        # No likeness is greater than those on the diagonal.
        if not math.isfinite(matrix.trace() * len(points)):
            raise Unfittable("The kernel overflows. Give a longer length_scale or a lower degree.")
        return matrix

    def falling(self, points: Floats, others: Floats, slopes: bool) -> tuple[Floats, Floats]:
        """For a kernel k of distance alone: k, and if asked for, −2·dk/d(r²)."""
        s = cdist(points, others, "sqeuclidean")
        if self.name == "rbf":
            s *= -0.5
            np.exp(np.maximum(s, -_FADED, out=s), out=s)
            return s, s
        s *= 3 if self.name == "matern32" else 5
        np.minimum(np.sqrt(s, out=s), _FADED, out=s)
        fall = np.exp(-s)
        first = (1 + s) * fall
        if self.name == "matern32":
            return first, 3 * fall if slopes else NOTHING
        fall *= s
        fall *= s / 3
        fall += first
        return fall, 5 / 3 * first if slopes else NOTHING

    def own(self, points: Floats) -> Floats:
        """Each point's likeness to itself."""
        if self.name not in ("linear", "polynomial"):
            return np.ones(len(points))
        squares = np.einsum("ij,ij->i", points, points)
        return np.asarray((squares + (self.name == "polynomial")) ** self.degree)


class Expansion(NamedTuple):
    """offset + Σ weight · k(x, point): one function, or a column of weights for each of several."""

    kernel: Kernel
    points: Floats
    weights: Floats
    offset: Floats

    def at(self, x: Floats) -> Floats:
        kernel, found = self.kernel, np.empty((len(x), *self.weights.shape[1:]))
        for some in batches(len(x), len(self.points)):
            found[some] = kernel.between(kernel.placed(x[some]), self.points) @ self.weights
        return found + self.offset


class Landmarks(NamedTuple):
    """Points whose likenesses span those of the rest, as far as they can (Nyström)."""

    kernel: Kernel
    points: Floats
    lower: Floats  # the Cholesky factor of their kernel matrix

    @staticmethod
    def of(kernel: Kernel, x: Floats, most: int, tolerance: float, seed: int) -> Landmarks:
        """Pivoting takes the point least covered so far, until all are within the tolerance."""
        points = kernel.placed(x[some_rows(len(x), _CANDIDATES, seed)])
        matrix = kernel.among(points)
        least = tolerance * matrix.diagonal().max()
        lower, pivots, rank, _ = lapack.dpstrf(matrix.T, tol=least, lower=True, overwrite_a=True)
        rank = min(rank, most)
        lower = np.asfortranarray(np.tril(lower[:rank, :rank]), np.float64)
        return Landmarks(kernel, points[pivots[:rank] - 1], lower)

    def features(self, x: Floats) -> tuple[Floats, Floats]:
        """Rows whose inner products are the kernel, and what each lacks of its own likeness."""
        points = self.kernel.placed(x)
        likeness = self.kernel.between(points, self.points).T
        found = blas.dtrsm(1.0, self.lower, likeness, lower=True, overwrite_b=True).T
        return found, np.maximum(self.kernel.own(points) - np.einsum("ij,ij->i", found, found), 0)

    def weights(self, directions: Floats) -> Floats:
        """From columns of weights on the features, to those on the likenesses."""
        return blas.dtrsm(1.0, self.lower, directions, lower=True, trans_a=True)
