"""What each hidden state makes the sensors read."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from estimators.arrays import Floats, Ints
from estimators.compiled import inline
from estimators.quantiles import band, tails

GAUSSIAN, POISSON, CATEGORICAL = range(3)
_HALF_LOG_TAU = math.log(math.tau) / 2
# Past this many standard deviations a reading is impossible, so that no sum of logs overflows.
_FARTHEST = 1e140


class Sensor(NamedTuple):
    """By channel and state. A categorical sensor has a channel of ones and zeros for each label."""

    kind: int
    means: Floats
    stds: Floats

    @staticmethod
    def gaussian(means: Floats, stds: Floats) -> "Sensor":
        return Sensor(GAUSSIAN, means[None], stds[None])

    @staticmethod
    def poisson(rates: Floats) -> "Sensor":
        return Sensor(POISSON, rates[None], np.sqrt(rates[None]))

    @staticmethod
    def categorical(by_state: Floats) -> "Sensor":
        return Sensor(CATEGORICAL, by_state.T, np.sqrt(by_state * (1 - by_state)).T)


class Emissions(NamedTuple):
    """All the sensors, in the form that kernels take."""

    kinds: Ints
    starts: Ints  # each sensor's first channel, and the end of the last
    means: Floats
    stds: Floats
    logs: Floats  # of a Gaussian's std, and of any other's mean
    gate: float

    @staticmethod
    def of(sensors: Sequence[Sensor], gate: float) -> "Emissions":
        kinds, means, stds = zip(*sensors, strict=True)
        scales = [own.stds if own.kind == GAUSSIAN else own.means for own in sensors]
        tables = [np.ascontiguousarray(np.vstack(parts)) for parts in (means, stds, scales)]
        with np.errstate(divide="ignore"):
            logs = np.log(tables[2])
        starts = np.cumsum([0, *map(len, means)])
        return Emissions(np.array(kinds), starts, tables[0], tables[1], logs, gate)

    def bands(
        self, shares: Floats, stds: Floats, mean: Floats, std: Floats, level: float
    ) -> Floats:
        """Quantiles of each row's mixture, given its states' shares and its own accuracies."""
        found = np.empty((*mean.shape, 2))
        for c, kind in enumerate(np.repeat(self.kinds, np.diff(self.starts)).tolist()):
            if kind == CATEGORICAL:
                found[:, c] = 1 - mean[:, c, None] < tails(level)
                continue
            given = stds[:, c, None] if len(stds) else np.full((1, 1), np.nan)
            scales = np.where(np.isnan(given), self.stds[c], given)
            cdf = partial(_mixture_cdf, kind, shares, self.means[c], scales)
            found[:, c] = band(cdf, mean[:, c], std[:, c], level, kind == POISSON)
        return found


def _mixture_cdf(kind: int, shares: Floats, means: Floats, stds: Floats, at: Floats) -> Floats:
    if kind == POISSON:
        below = special.pdtr(at[..., None], means)
    else:
        with np.errstate(all="ignore"):
            z = (at[..., None] - means) / stds[:, None]
        below = np.where(np.isnan(z), 1.0, special.ndtr(z))
    total: Floats = (below * shares[:, None]).sum(axis=-1)
    return total


@inline
def _gaussian(emissions: Emissions, c: int, y: float, std: float, out: Floats) -> None:
    if math.isnan(std):
        for j in range(len(out)):
            z = (y - emissions.means[c, j]) / emissions.stds[c, j]
            density = -z * z / 2 - emissions.logs[c, j] - _HALF_LOG_TAU
            out[j] = density if abs(z) < _FARTHEST else -math.inf
        return
    # An exact reading has a probability rather than a density.
    height = -math.log(std) - _HALF_LOG_TAU if std else 0.0
    for j in range(len(out)):
        z = 0.0 if y == emissions.means[c, j] else (y - emissions.means[c, j]) / std
        out[j] = height - z * z / 2 if abs(z) < _FARTHEST else -math.inf


@inline
def _poisson(emissions: Emissions, c: int, y: float, out: Floats) -> None:
    factorial = math.lgamma(y + 1) if y >= 0 and y == np.floor(y) else math.inf
    for j in range(len(out)):
        power = y * emissions.logs[c, j] if y > 0 else 0.0
        out[j] = power - emissions.means[c, j] - factorial


@inline
def _categorical(emissions: Emissions, first: int, end: int, row: Floats, out: Floats) -> bool:
    """A one names the label. Zeros alone only rule labels out. False if neither is there."""
    label, marked, given = 0, 0, False
    for c in range(first, end):
        given |= not math.isnan(row[c])
        if abs(row[c]) > 0:
            label, marked = c, marked + (1 if row[c] == 1 else 2)
    for j in range(len(out) if given else 0):
        if marked:
            out[j] = emissions.logs[label, j] if marked == 1 else -math.inf
            continue
        left = 0.0
        for c in range(first, end):
            left += emissions.means[c, j] if math.isnan(row[c]) else 0.0
        out[j] = math.log(left)
    return given


@inline
def weigh(
    emissions: Emissions, row: Floats, stds: Floats, logs: Floats, own: Floats
) -> tuple[float, bool]:
    """Add a row's log-likelihoods to `logs`, which starts at −∞ for the states ruled out.

    Returns what was taken off them all to keep their digits, and whether some reading fits no
    state. A reading that is impossible is left out.
    """
    taken, flagged = 0.0, False
    for sensor in range(len(emissions.kinds)):
        kind, c = emissions.kinds[sensor], emissions.starts[sensor]
        y, std = row[c], stds[c] if len(stds) else math.nan
        if kind == CATEGORICAL:
            if not _categorical(emissions, c, emissions.starts[sensor + 1], row, own):
                continue
        elif math.isnan(y):
            continue
        elif kind == GAUSSIAN:
            _gaussian(emissions, c, y, std, own)
        else:
            _poisson(emissions, c, y, own)
        top, fits = -math.inf, kind == CATEGORICAL
        for j in range(len(own)):
            if logs[j] > -math.inf:
                top = max(top, own[j])
                scale = std if kind == GAUSSIAN and not math.isnan(std) else emissions.stds[c, j]
                fits |= abs(y - emissions.means[c, j]) <= emissions.gate * scale
        # A small count can be many standard deviations out and still be likely.
        fits |= kind == POISSON and top > -(emissions.gate**2) / 2
        flagged |= not fits or top == -math.inf
        if top > -math.inf:
            taken += top
            for j in range(len(own)):
                logs[j] += own[j] - top
    return taken, flagged


@inline
def expect(emissions: Emissions, shares: Floats, stds: Floats, mean: Floats, std: Floats) -> None:
    """Each channel's mean and standard deviation under a mixture of the states."""
    for sensor in range(len(emissions.kinds)):
        for c in range(emissions.starts[sensor], emissions.starts[sensor + 1]):
            given = stds[c] if len(stds) and emissions.kinds[sensor] == GAUSSIAN else math.nan
            centre = variance = 0.0
            for j in range(len(shares)):
                centre += shares[j] * emissions.means[c, j]
            for j in range(len(shares)):
                own = emissions.stds[c, j] if math.isnan(given) else given
                variance += shares[j] * (own * own + (emissions.means[c, j] - centre) ** 2)
            mean[c], std[c] = centre, math.sqrt(variance)
