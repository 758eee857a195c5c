"""Central intervals of distributions that have no closed-form quantile."""

from collections.abc import Callable

import numpy as np

from estimators.arrays import Floats

HALVINGS = 60


def tails(level: float) -> Floats:
    """The probabilities below the two ends of a central interval."""
    return np.array([(1 - level) / 2, (1 + level) / 2])


def band(
    cdf: Callable[[Floats], Floats], mean: Floats, std: Floats, level: float, counts: bool
) -> Floats:
    """The least values at which `cdf` reaches each tail, along a new last axis.

    With `counts`, they are whole numbers from zero up. Chebyshev's inequality brackets them.
    """
    shares = tails(level)
    reach = std[..., None] / np.sqrt(shares[0]) * np.ones(2)
    low, high = mean[..., None] - reach, mean[..., None] + reach
    if counts:
        low, high = np.maximum(np.floor(low), 0) - 1, np.ceil(high)
    for _ in range(HALVINGS):
        middle = np.floor((low + high) / 2) if counts else (low + high) / 2
        if not (unsettled := (low < middle) & (middle < high)).any():
            break
        reached = cdf(middle) >= shares
        low = np.where(unsettled & ~reached, middle, low)
        high = np.where(unsettled & reached, middle, high)
    found: Floats = high
    return found
