"""A posterior as draws of equal weight: its summary, its reliability, and what it predicts."""

import math
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import special

from estimators.arrays import Flags, Floats, Ints
from estimators.filters.protocol import LEVEL
from estimators.fits.curve import Curve
from estimators.fits.posterior.mixing import Mixing
from estimators.fits.sample import NOTHING, pieces

SHARES = np.array([(1 - LEVEL) / 2, 0.5, (1 + LEVEL) / 2])
_PREDICTING = 16_000  # draws, at most
_CELLS = 2**17  # at a time


class Effort(NamedTuple):
    draws: int | None
    chains: int
    seed: int

    def count(self, seconds: float) -> int:
        """Unless it is given, it falls from 8,000 to 1,000 as a draw gets dearer."""
        wanted = self.draws or 1000 * min(max(round(2e-3 / seconds), 1), 8)
        return -(-wanted // self.chains) * self.chains


class Summary(NamedTuple):
    mean: Floats
    cov: Floats
    quantiles: Floats  # at SHARES, and then by parameter
    mode: Floats

    @staticmethod
    def of(points: Floats, mode: Floats) -> Summary:
        mean = points[0] + (points - points[0]).mean(axis=0)
        scatter = points - mean
        cov = scatter.T @ scatter / len(points)
        return Summary(mean, cov, np.quantile(points, SHARES, axis=0), mode)


class Reliability(NamedTuple):
    """By parameter, but for k. What a method does not have is empty, or NaN."""

    error: Floats  # of the mean
    effective: Floats = NOTHING  # draws
    tail: Floats = NOTHING
    r_hat: Floats = NOTHING
    k: float = math.nan
    widening: Floats = NOTHING  # of an approximation's std, once its draws are weighed

    @staticmethod
    def of(mixing: Mixing) -> Reliability:
        return Reliability(mixing.error, mixing.effective, mixing.tail, mixing.r_hat)

    def at(self, parameters: Flags) -> Reliability:
        return Reliability._make(
            p[parameters] if isinstance(p, np.ndarray) and len(p) else p for p in self
        )


@cache
def _edges(count: int, parts: int) -> Ints:
    """Of runs of sorted draws, which are short in the tails."""
    reach = -special.ndtri(min(2 / count, 0.25))
    inner = special.ndtr(np.linspace(-reach, reach, parts - 1)) * count
    return np.unique(np.concatenate(([0], inner.round(), [count])).astype(np.int64))


class Draws(NamedTuple):
    points: Floats  # draws × parameters, one chain after another
    noises: Floats  # by draw, the variance of a new reading about its curve
    chains: int  # zero if they are independent

    def curve(self, curves: Callable[[Floats, Floats], Floats], x: Floats) -> Curve:
        """`curves` gives rows × draws, from points and rows.

        Draws of like noise and like value become one normal part with their own mean and variance,
        so that a quantile costs a hundred parts in place of thousands of draws.
        """
        stride = -(-len(self.points) // _PREDICTING)
        points, noises = self.points[::stride], self.noises[::stride]
        groups, parts = np.array([0, len(points)]), 64
        if noises.min() < noises.max():
            order = np.argsort(noises)
            points, noises = points[order], noises[order]
            groups, parts = _edges(len(points), 12), 16
        spans = list(pairwise(groups.tolist()))
        runs = [first + _edges(end - first, parts)[:-1] for first, end in spans]
        starts = np.concatenate(runs)
        sizes = np.diff(starts, append=len(points))
        noise = [noises[first:end].mean() for first, end in spans]
        means, variances = np.empty((2, len(x), len(starts)))
        for some in pieces(len(x), max(_CELLS // len(points), 1)):
            values = curves(points, x[some])
            centre = values[:, len(points) // 2, None].copy()
            values -= centre
            for first, end in spans:
                values[:, first:end].sort()
            own = np.add.reduceat(values, starts, axis=1) / sizes
            values *= values
            variances[some] = np.maximum(
                np.add.reduceat(values, starts, axis=1) / sizes - own**2, 0
            )
            means[some] = centre + own
        means[~np.isfinite(variances.sum(axis=1))] = np.nan
        noises = np.repeat(noise, [len(own) for own in runs])
        return Curve(means, variances, noises, sizes / len(points))
