"""Whether chains have mixed, and running them until they have.

The measures are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).
Draws are quantities × chains × steps.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import fft, special

from estimators.arrays import Floats

MOST_R_HAT, LEAST_EFFECTIVE = 1.01, 400
_WANTED = 0.25  # effective draws for each draw that is kept
_MOST_STEPS, _SECONDS_A_DRAW = 512, 1e-3  # for each draw that is kept
_CHEAP = 2e-6  # seconds of steps for each draw, which cost no more than the rest of a request


def _halves(draws: Floats) -> Floats:
    half = draws.shape[2] // 2
    return np.concatenate((draws[..., :half], draws[..., -half:]), axis=1)


@lru_cache(maxsize=2)
def _scores(count: int) -> Floats:
    """By twice the rank from zero, since tied draws share a mean rank that may be a half."""
    return np.asarray(special.ndtri((np.arange(2 * count - 1) / 2 + 0.625) / (count + 0.25)))


def _ranked(draws: Floats) -> Floats:
    """As normal scores, which have a variance whatever the draws' tails."""
    ranked = np.empty((len(draws), draws[0].size))
    for own, scores in zip(draws.reshape(ranked.shape), ranked, strict=True):
        order = np.argsort(own)
        edges = np.flatnonzero(np.diff(own[order], prepend=np.nan, append=np.nan))
        scores[order] = np.repeat(_scores(len(own))[edges[:-1] + edges[1:] - 1], np.diff(edges))
    return ranked.reshape(draws.shape)


def _variances(draws: Floats) -> tuple[Floats, Floats]:
    """Within the chains, and of them all."""
    within, steps = draws.var(axis=2, ddof=1).mean(axis=1), draws.shape[2]
    return within, within * (1 - 1 / steps) + draws.mean(axis=2).var(axis=1, ddof=1)


def _r_hat(draws: Floats) -> Floats:
    within, whole = _variances(draws)
    return np.sqrt(whole / within)


def _effective(draws: Floats) -> Floats:
    """By Geyer's initial monotone sequence of paired autocorrelations."""
    _, chains, steps = draws.shape
    within, whole = _variances(draws)
    size = fft.next_fast_len(2 * steps, real=True)
    spectra = fft.rfft(draws - draws.mean(axis=2, keepdims=True), size)
    lagged = fft.irfft((spectra.real**2 + spectra.imag**2).mean(axis=1), size)[:, : steps & -2]
    correlations = 1 - (within[:, None] - lagged / steps) / whole[:, None]
    correlations[:, 0] = 1.0
    pairs = np.minimum.accumulate(correlations[:, ::2] + correlations[:, 1::2], axis=1)
    times = 2 * np.maximum(pairs, 0).sum(axis=1) - 1
    return np.asarray(chains * steps / np.maximum(times, 1 / math.log10(chains * steps)))


class Mixing(NamedTuple):
    """By quantity. One that never moves has NaN."""

    r_hat: Floats
    effective: Floats  # draws, for the bulk of the distribution
    tail: Floats  # for its 5% and 95% quantiles
    error: Floats  # of its mean

    @staticmethod
    def of(draws: Floats) -> Mixing:
        halves = _halves(draws)
        low, median, high = np.quantile(halves, [0.05, 0.5, 0.95], axis=(1, 2), keepdims=True)
        ranked, centred = _ranked(halves), halves - median
        r_hat = np.fmax(_r_hat(ranked), _r_hat(_ranked(abs(centred))))
        tail = np.fmin(*(_effective((halves <= end).astype(np.float64)) for end in (low, high)))
        unit = abs(centred).max(axis=(1, 2), keepdims=True)
        centred /= unit
        error = unit.ravel() * centred.std(axis=(1, 2)) / np.sqrt(_effective(centred))
        return Mixing(r_hat, _effective(ranked), tail, error)

    @property
    def fewest(self) -> Floats:
        return np.nan_to_num(np.fmin(self.effective, self.tail))


def until_mixed(run: Callable[[int], Floats], seconds: float) -> tuple[Floats, Mixing]:
    """Ever longer runs, each of which is the next one's warm-up, to a limit that no clock sets.

    `run` takes the steps between two draws that it keeps, and `seconds` is what a step takes.
    """
    steps = min(math.ceil(_CHEAP / seconds), 3)
    left = min(_SECONDS_A_DRAW / seconds, _MOST_STEPS) - steps
    while True:
        mixing = Mixing.of(draws := run(steps))
        share = mixing.fewest.min() / draws[0].size
        if (share >= _WANTED and mixing.r_hat.max() < MOST_R_HAT) or left < 2 * steps:
            return draws, mixing
        steps *= 2
        left -= steps
