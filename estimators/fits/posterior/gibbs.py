"""Gibbs sampling of coefficients whose variances each have an inverse-gamma prior.

With its variance integrated out, a coefficient's prior is Student's t.
"""

import math
from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats
from estimators.compiled import entry, inline, kernel
from estimators.fits.posterior.priors import Noise
from estimators.lanes import LANES, load, spread, store


class Shrinkage(NamedTuple):
    """The sum of squares at coefficients c is `rest` + |G·c − h|²."""

    upper: Floats  # the triangle G, then h as a column, then zeros up to a multiple of LANES
    rest: float
    shape: float
    scales: Floats
    noise: Noise

    @staticmethod
    def of(triangle: Floats, rest: float, shape: float, scales: Floats, noise: Noise) -> Shrinkage:
        """From the triangular factor of [G, h]."""
        count = len(scales)
        upper = np.zeros((count, count + LANES & -LANES))
        upper[:, : count + 1] = triangle[:count]
        return Shrinkage(
            upper, rest + float(triangle[count, count]) ** 2, float(shape), scales, noise
        )


def seconds(count: int) -> float:
    """That a step takes, roughly, with so many coefficients."""
    return 1e-7 + 2e-7 * count + 8e-9 * count**2 + 3e-11 * count**3


@kernel
def _misses(model: Shrinkage, c: Floats, misses: Floats) -> float:
    rss = model.rest
    for i in range(len(c)):
        miss = model.upper[i, len(c)]
        for j in range(i, len(c)):
            miss -= model.upper[i, j] * c[j]
        misses[i] = miss
        rss += miss * miss
    return rss


@kernel
def _solve(model: Shrinkage, holds: Floats, jolts: Floats, work: Floats, c: Floats) -> None:
    """The least |G·c − h|² + |holds∘c|², by Givens rotations, moved by its root times `jolts`."""
    count, width = len(c), model.upper.shape[1]
    for i in range(count):
        for k in range(0, width, LANES):
            store(work, (i, k), load(model.upper, (i, k)))
    for j in range(count):
        for k in range(0, width, LANES):
            store(work, (count, k), spread(0.0))
        work[count, j] = holds[j]
        for i in range(j, count):
            a, b = work[i, i], work[count, i]
            if b != 0:
                length = math.sqrt(a * a + b * b)
                cosine, sine = a / length, b / length
                for k in range(i & -LANES, width, LANES):
                    upper, lower = load(work, (i, k)), load(work, (count, k))
                    store(work, (i, k), upper * cosine + lower * sine)
                    store(work, (count, k), lower * cosine - upper * sine)
    for i in range(count - 1, -1, -1):
        side = work[i, count] + jolts[i]
        for j in range(i + 1, count):
            side -= work[i, j] * c[j]
        c[i] = side / work[i, i]


@inline
def _log_weight(value: float, shape: float, scale: float, centre: float, std: float) -> float:
    """Of the product of a coefficient's prior and likelihood, over their sum."""
    prior = math.lgamma(shape + 0.5) - math.lgamma(shape) - math.log(math.tau * scale) / 2
    prior -= (shape + 0.5) * math.log1p(value * value / (2 * scale))
    rows = -(((value - centre) / std) ** 2) / 2 - math.log(std * math.sqrt(math.tau))
    return min(prior, rows) - math.log1p(math.exp(-abs(prior - rows)))


@entry
def sweep(model: Shrinkage, rng: np.random.Generator, c: Floats, steps: int, trail: Floats) -> None:
    """Each row of the trail gets the coefficients, their sum of squares and the noise's variance.

    A coefficient may have one peak at zero and one where the rows put it, which Gibbs steps alone
    seldom cross. So each also tries a Metropolis jump to a draw from its prior or its likelihood.
    """
    count, G, noise, shape = len(c), model.upper, model.noise, model.shape
    misses, holds, jolts = np.empty(count), np.empty(count), np.empty(count)
    work, variance = np.empty((count + 1, G.shape[1])), noise.variance
    rss = _misses(model, c, misses)
    for n in range(len(trail) * steps):
        if math.isnan(noise.variance):
            variance = (noise.offset + rss / 2) / rng.standard_gamma(noise.power)
        for j in range(count):
            scale, squares, pull = model.scales[j], 0.0, 0.0
            for i in range(j + 1):
                squares, pull = squares + G[i, j] ** 2, pull + G[i, j] * misses[i]
            centre, std = c[j] + pull / squares, math.sqrt(variance / squares)
            if rng.random() < 0.5:
                new = centre + std * rng.standard_normal()
            else:
                new = math.sqrt(scale / rng.standard_gamma(shape)) * rng.standard_normal()
            gain = _log_weight(new, shape, scale, centre, std)
            if gain - _log_weight(c[j], shape, scale, centre, std) > -rng.standard_exponential():
                for i in range(j + 1):
                    misses[i] -= G[i, j] * (new - c[j])
                c[j] = new
            holds[j] = math.sqrt(
                variance * rng.standard_gamma(shape + 0.5) / (scale + c[j] ** 2 / 2)
            )
            jolts[j] = math.sqrt(variance) * rng.standard_normal()
        _solve(model, holds, jolts, work, c)
        rss = _misses(model, c, misses)
        for j in range(count):
            trail[n // steps, j] = c[j]
        trail[n // steps, count], trail[n // steps, count + 1] = rss, variance


@entry
def ascend(model: Shrinkage, c: Floats, steps: int) -> float:
    """Steps of expectation-maximisation toward a mode. Returns the sum of squares there."""
    count, noise = len(c), model.noise
    misses, holds, jolts = np.empty(count), np.empty(count), np.zeros(count)
    work, variance = np.empty((count + 1, model.upper.shape[1])), noise.variance
    for _ in range(steps):
        if math.isnan(noise.variance):
            variance = (noise.offset + _misses(model, c, misses) / 2) / noise.power
        for j in range(count):
            holds[j] = math.sqrt(variance * (model.shape + 0.5) / (model.scales[j] + c[j] ** 2 / 2))
        _solve(model, holds, jolts, work, c)
    return _misses(model, c, misses)
