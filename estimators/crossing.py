"""When a state first passes a threshold, from simulated futures."""

import math
from collections.abc import Iterable

import numpy as np

from estimators.arrays import Floats
from estimators.filters.protocol import Draw

PATHS = 4000
MOST_STEPS = 4000
_LEAST_STEPS = 150


def moments(horizon: float, pace: float, whole: bool) -> Floats:
    """The times to look at: close enough to follow a turn at `pace`, and closer at the start.

    With `whole`, they are whole steps.
    """
    wanted = horizon if whole else 3 * horizon * pace
    even = np.linspace(0, horizon, math.ceil(min(max(wanted, _LEAST_STEPS), MOST_STEPS)) + 1)
    times = np.union1d(even, np.geomspace(horizon * 1e-7, horizon, 100))
    return np.unique(np.rint(times)) if whole else times


def first_passages(
    draws: Iterable[Draw], times: Floats, threshold: float, whole: bool, rng: np.random.Generator
) -> Floats:
    """When each path first reaches the threshold from below, in order. Infinite if it never does.

    Between two times a path is a Brownian bridge, which touches a level that is a and b above its
    ends with probability exp(−2ab/v) (Karatzas and Shreve, Brownian Motion and Stochastic
    Calculus, §4.3C).
    """
    passed, before, since = np.full(PATHS, np.inf), np.zeros(PATHS), 0.0
    for time, (values, roughness) in zip(times.tolist(), draws, strict=True):
        short = threshold - values
        over, single = short <= 0, time == 0 or (whole and time - since == 1)
        if np.any(roughness) and not single:
            over |= 2 * before * short < roughness * rng.standard_exponential(PATHS)
        new = over & (passed == np.inf)
        share = 1.0 if single else before[new] / (before[new] + abs(short[new]))
        passed[new] = since + (time - since) * share
        if passed.max() < np.inf:
            break
        before, since = short, time
    return np.sort(np.ceil(passed) if whole else passed)
