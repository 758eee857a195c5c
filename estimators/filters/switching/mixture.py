"""Weighing the modes by a row's readings, and summing up a mixture of normal distributions."""

import math

import numpy as np

from estimators.arrays import Flags, Floats, Ints
from estimators.compiled import entry, kernel
from estimators.elementary import wrapped
from estimators.filters.kalman.sensing import AGREEMENT


@kernel
def normalize(logs: Floats) -> float:
    """Make log-weights add to one, and return the log of their sum, unless all are zero."""
    top, total = -math.inf, 0.0
    for value in logs:
        top = max(top, value)
    if top == -math.inf:
        return top
    for value in logs:
        total += math.exp(value - top)
    for i in range(len(logs)):
        logs[i] = (logs[i] - top) - math.log(total)
    return top + math.log(total)


@kernel
def centre(values: Floats, weights: Floats, angle: bool) -> float:
    """The weighted mean. Values become their distances from it, or zero if they have no weight.

    Distances are taken from the likeliest value, so equal values have no spread at all.
    """
    best, shift = 0, 0.0
    for i in range(len(values)):
        if weights[i] > weights[best]:
            best = i
    origin = values[best]
    for i in range(len(values)):
        apart = values[i] - origin if weights[i] > 0 else 0.0
        values[i] = wrapped(apart) if angle else apart
        shift += weights[i] * values[i]
    for i in range(len(values)):
        values[i] = values[i] - shift if weights[i] > 0 else 0.0
    return wrapped(origin + shift) if angle else origin + shift


@kernel
def _standing(values: Floats, expected: Floats, stds: Floats, mode: int) -> float:
    """How many readings a mode foretold exactly: −1 if it ruled one out, NaN if it spent one."""
    exact, refuted = 0.0, False
    for c in range(len(values)):
        if not math.isnan(values[c]):
            if math.isnan(expected[c, mode]):
                return np.nan
            if stds[c, mode] == 0:
                exact += 1
                refuted |= abs(values[c] - expected[c, mode]) > AGREEMENT * abs(values[c])
    return -1.0 if refuted else exact


@entry
def weigh(bank: Floats, tallies: Ints, values: Floats, expected: Floats, stds: Floats) -> None:
    """Bayes' rule on a bank's log-probabilities, by the log-likelihoods at `tallies`.

    Those are cleared for the next row. An exact forecast that comes true outweighs any density.
    """
    k = len(tallies)
    logs, standings = np.empty(k), np.empty(k)
    live, spent, highest, top = 0, 0, -1.0, -math.inf
    for j in range(k):
        standings[j] = _standing(values, expected, stds, j)
        if bank[j] > -math.inf:
            live += 1
            spent += math.isnan(standings[j])
            highest = standings[j] if standings[j] > highest else highest
    for j in range(k):
        fits = bank[j] > -math.inf and (spent > 0 or standings[j] == highest)
        logs[j] = bank[tallies[j]] if fits else -math.inf
        top = max(top, logs[j])
        bank[tallies[j]] = 0.0
    if 0 < spent < live:
        return
    if top == -math.inf:
        # Every likelihood overflowed, which favours no mode.
        bank[k] = top
        return
    moved = False
    for j in range(k):
        moved |= bank[j] > -math.inf and logs[j] != top
        logs[j] = (logs[j] - top) + bank[j]
    bank[k] += top + normalize(logs) if moved else top
    for j in range(k if moved and spent == 0 else 0):
        bank[j] = logs[j]


@kernel
def _reach(apart: Floats, stds: Floats, weights: Floats, z: float, side: float) -> float:
    """The quantile with the tail of a normal z beyond it, by bisection between the modes' own."""
    tail, near, far = math.erfc(z / math.sqrt(2)), math.inf, -math.inf
    for j in range(len(weights)):
        if weights[j] > 0:
            own = side * apart[j] + z * stds[j]
            near, far = min(near, own), max(far, own)
    middle = (near + far) / 2
    while near < middle < far:
        beyond = 0.0
        for j in range(len(weights)):
            short = middle - side * apart[j]
            if weights[j] > 0 and stds[j] > 0:
                beyond += weights[j] * math.erfc(short / (stds[j] * math.sqrt(2)))
            elif short < 0:
                beyond += 2 * weights[j]
        near, far = (middle, far) if beyond > tail else (near, middle)
        middle = (near + far) / 2
    return side * far


@entry
def combine(
    logs: Floats, means: Floats, stds: Floats, held: Flags, angles: Flags, z: float, out: Floats
) -> None:
    """Mix each quantity over the modes that hold it. Arrays run by row, quantity and mode.

    `out` takes the mean, the standard deviation and, unless z is NaN, the quantiles at ±z.
    `means` become distances from the mean, and `stds` the modes' weights.
    """
    rows, count, k = means.shape
    weights = np.empty(k)
    for t in range(rows):
        for s in range(count):
            for j in range(k):
                weights[j] = logs[t, j] if held[s, j] else -math.inf
            possible = normalize(weights) > -math.inf
            for j in range(k):
                weights[j] = math.exp(weights[j])
            mean, variance = centre(means[t, s], weights, angles[s]), 0.0
            for j in range(k):
                if weights[j] > 0:
                    variance += weights[j] * (stds[t, s, j] ** 2 + means[t, s, j] ** 2)
            out[0, t, s] = mean if possible else np.nan
            out[1, t, s] = math.sqrt(variance) if possible else np.nan
            for end in range(0 if math.isnan(z) else 2):
                reach = _reach(means[t, s], stds[t, s], weights, z, 2.0 * end - 1)
                out[2 + end, t, s] = out[0, t, s] + reach
            for j in range(k):
                stds[t, s, j] = weights[j]
