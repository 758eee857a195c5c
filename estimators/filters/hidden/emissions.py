"""What each hidden state makes the sensors read."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from estimators import elementary
from estimators.arrays import Floats, Ints
from estimators.compiled import inline
from estimators.filters.hidden.weights import padded_rows, plain
from estimators.lanes import (
    LANES,
    absolute,
    first_marked,
    greatest,
    if_below,
    if_equal,
    load,
    spread,
    store,
    total,
    zeros,
)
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
    def gaussian(means: Floats, stds: Floats) -> Sensor:
        return Sensor(GAUSSIAN, means[None], stds[None])

    @staticmethod
    def poisson(rates: Floats) -> Sensor:
        return Sensor(POISSON, rates[None], np.sqrt(rates[None]))

    @staticmethod
    def categorical(by_state: Floats) -> Sensor:
        return Sensor(CATEGORICAL, by_state.T, np.sqrt(by_state * (1 - by_state)).T)


class Emissions(NamedTuple):
    """All the sensors, in the form that kernels take: by channel, a padded row of states."""

    kinds: Ints
    starts: Ints  # each sensor's first channel, and the end of the last
    means: Floats
    stds: Floats
    scales: Floats  # one over the stds
    logs: Floats  # of a Gaussian's std, and of any other's mean
    gate: float

    @staticmethod
    def of(sensors: Sequence[Sensor], gate: float) -> Emissions:
        kinds, means, stds = zip(*sensors, strict=True)
        scales = [own.stds if own.kind == GAUSSIAN else own.means for own in sensors]
        with np.errstate(divide="ignore"):
            tables = (
                np.vstack(means),
                np.vstack(stds),
                1 / np.vstack(stds),
                np.log(np.vstack(scales)),
            )
        mean, std, inverse, logs = (padded_rows(table, 0.0) for table in tables)
        starts = np.cumsum([0, *map(len, means)])
        return Emissions(np.array(kinds), starts, mean, std, inverse, logs, gate)

    def bands(
        self, shares: Floats, stds: Floats, mean: Floats, std: Floats, level: float
    ) -> Floats:
        """Quantiles of each row's mixture, given its padded shares and its own accuracies."""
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
def _gaussian(emissions: Emissions, c: int, y: float, std: float, out: Floats, width: int) -> None:
    given = not math.isnan(std)
    # An exact reading has a probability rather than a density.
    height = -math.log(std) - _HALF_LOG_TAU if given and std else 0.0
    for k in range(0, width, LANES):
        miss = load(emissions.means, (c, k)) - y
        z = if_equal(miss, 0.0, 0.0, miss / std) if given else miss * load(emissions.scales, (c, k))
        peak = spread(height) if given else spread(-_HALF_LOG_TAU) - load(emissions.logs, (c, k))
        store(out, k, if_below(absolute(z), _FARTHEST, peak - z * z * 0.5, -math.inf))


@inline
def _poisson(emissions: Emissions, c: int, y: float, out: Floats, width: int) -> None:
    factorial = math.lgamma(y + 1) if y >= 0 and y == np.floor(y) else math.inf
    for k in range(0, width, LANES):
        power = load(emissions.logs, (c, k)) * y if y > 0 else zeros()
        store(out, k, power - load(emissions.means, (c, k)) - factorial)


@inline
def _categorical(
    emissions: Emissions, first: int, end: int, row: Floats, out: Floats, width: int
) -> bool:
    """A one names the label. Zeros alone only rule labels out. False if neither is there."""
    label, marked, given = 0, 0, False
    for c in range(first, end):
        given |= not math.isnan(row[c])
        if abs(row[c]) > 0:
            label, marked = c, marked + (1 if row[c] == 1 else 2)
    for k in range(0, width if given else 0, LANES):
        if marked:
            store(out, k, load(emissions.logs, (label, k)) if marked == 1 else spread(-math.inf))
            continue
        left = zeros()
        for c in range(first, end):
            left = left + load(emissions.means, (c, k)) if math.isnan(row[c]) else left
        store(out, k, if_below(left, 1e-300, -math.inf, elementary.log(left)))
    return given


@inline
def weigh(
    emissions: Emissions, row: Floats, stds: Floats, logs: Floats, own: Floats, width: int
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
            if not _categorical(emissions, c, emissions.starts[sensor + 1], row, own, width):
                continue
        elif math.isnan(y):
            continue
        elif kind == GAUSSIAN:
            _gaussian(emissions, c, y, std, own, width)
        else:
            _poisson(emissions, c, y, own, width)
        tops, near = spread(-math.inf), zeros()
        for k in range(0, width, LANES):
            possible = if_equal(load(logs, k), -math.inf, 0.0, 1.0)
            log = if_equal(possible, 0.0, -math.inf, load(own, k))
            tops = if_below(tops, log, log, tops)
            scale = (
                load(emissions.stds, (c, k)) if kind != GAUSSIAN or math.isnan(std) else spread(std)
            )
            miss = absolute(load(emissions.means, (c, k)) - y)
            near = near + if_below(scale * emissions.gate, miss, 0.0, possible)
        top, fits = greatest(tops), kind == CATEGORICAL or first_marked(near) < LANES
        # A small count can be many standard deviations out and still be likely.
        fits |= kind == POISSON and top > -(emissions.gate**2) / 2
        flagged |= not fits or top == -math.inf
        if top > -math.inf:
            taken += top
            for k in range(0, width, LANES):
                store(logs, k, load(logs, k) + (load(own, k) - top))
    return taken, flagged


@inline
def expect(
    emissions: Emissions, weights: Floats, stds: Floats, mean: Floats, std: Floats, width: int
) -> None:
    """Each channel's mean and standard deviation under a mixture of the states."""
    for sensor in range(len(emissions.kinds)):
        for c in range(emissions.starts[sensor], emissions.starts[sensor + 1]):
            given = stds[c] if len(stds) and emissions.kinds[sensor] == GAUSSIAN else math.nan
            sums, squares = zeros(), zeros()
            for k in range(0, width, LANES):
                sums = sums + plain(load(weights, k)) * load(emissions.means, (c, k))
            centre = total(sums)
            for k in range(0, width, LANES):
                own = load(emissions.stds, (c, k)) if math.isnan(given) else spread(given)
                away = load(emissions.means, (c, k)) - centre
                squares = squares + plain(load(weights, k)) * (own * own + away * away)
            mean[c], std[c] = centre, math.sqrt(total(squares))
