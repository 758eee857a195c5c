"""The other hyperparameters that a few rows allow a Gaussian process, and the doubt that they add.

The likeliest ones often explain a few rows too well. Error bars that take them as known are then
far too narrow.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from estimators.arrays import Floats
from estimators.fits.kernels import Kernel
from estimators.fits.marginal import NOISE, SIGNAL, Freedom, Marginal
from estimators.fits.sample import NOTHING, Check, Unfittable

_ROWS_EACH, _MOST_ROWS = 5, 200
_STEPS = 400
_COUNT, _SWEEPS = 12, 30


def are_few(rows: int, hyperparameters: int) -> bool:
    return rows < min(_ROWS_EACH * hyperparameters, _MOST_ROWS)


def _drawn(marginal: Marginal, freedom: Freedom, peak: Floats, seed: int, check: Check) -> Floats:
    """By Metropolis's method, under broad normal priors on the logarithms."""
    rng, free, found = np.random.default_rng(seed), freedom.free, []
    centres, widths = np.zeros(len(peak)), np.full(len(peak), 1.5)
    centres[NOISE], widths[SIGNAL:] = -3.0, (2.0, 4.0)

    def height(logs: Floats) -> float:
        try:
            value = marginal.factored(logs, marginal.likeness(logs))[2]
        except Unfittable:
            return -math.inf
        return value - float(np.sum(((logs - centres) / widths)[free] ** 2)) / 2

    level, sweeps = height(logs := peak), max(_STEPS // len(free), _SWEEPS)
    for _ in range(sweeps):
        check()
        for place in free:
            trial = logs.copy()
            trial[place] += widths[place] * rng.normal() * rng.choice((0.2, 1.0))
            if (there := height(trial := freedom.kept(trial))) > level - rng.exponential():
                logs, level = trial, there
        found.append(logs)
    return np.take(found, np.linspace(sweeps // 4, sweeps - 1, _COUNT).astype(int), axis=0)


class Rivals(NamedTuple):
    """By rival, in the target's own units."""

    x: Floats = NOTHING  # the fitted rows
    lengths: Floats = NOTHING
    weights: Floats = NOTHING
    roots: Floats = NOTHING  # as a `Process` has one
    variances: Floats = NOTHING  # of the signal, and of a reading's noise

    @staticmethod
    def of(
        marginal: Marginal, freedom: Freedom, peak: Floats, unit: float, seed: int, check: Check
    ) -> Rivals:
        found = []
        for logs in _drawn(marginal, freedom, peak, seed, check):
            lower, weights, _ = marginal.factored(logs, marginal.likeness(logs))
            root, variances = (
                lapack.dtrtri(lower, lower=True)[0],
                np.exp(logs[SIGNAL:]) * unit * unit,
            )
            found.append((marginal.stretched(logs).lengths, weights * unit, root, variances))
        return Rivals(marginal.x, *map(np.array, zip(*found, strict=True)))

    def spread(self, kernel: Kernel, x: Floats, about: Floats) -> tuple[Floats, float]:
        """The mean square of the curve's distance from a centred one, and the noise's variance."""
        squares = np.zeros(len(x))
        for lengths, weights, root, (signal, _) in zip(*self[1:], strict=True):
            own = kernel.with_lengths(lengths)
            likeness = own.between(own.placed(x), own.placed(self.x))
            explained = np.sum((likeness @ root.T) ** 2, axis=1)
            squares += signal * np.maximum(1 - explained, 0) + (likeness @ weights - about) ** 2
        return squares / len(self.lengths), float(self.variances[:, NOISE].mean())
