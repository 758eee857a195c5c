"""A Markov chain over any number of steps, by repeated squaring."""

import numpy as np

from estimators.arrays import Floats
from estimators.compiled import entry, inline
from estimators.filters.hidden.weights import logs_of, multiply, padded_rows, step, weights_of
from estimators.gaussian.rows import copy, copy_rows

# A power holds the weights of all ways between two states, then the logarithm of the best way.
# Each is there by from-state and by to-state.
FORWARD, BACKWARD, BEST = 0, 1, 2


class Chain:
    def __init__(self, transition: Floats) -> None:
        with np.errstate(divide="ignore"):
            weights = weights_of(np.log(transition))
        self._powers = padded_rows(_power(weights, logs_of(weights))[None], -np.inf)

    def powers(self, steps: int) -> Floats:
        """For 1, 2, 4… steps, enough to make up this many. Each is worked out when first needed."""
        known = self._powers
        if len(known) < steps.bit_length():
            powers, n = list(known), known.shape[2]
            while len(powers) < steps.bit_length():
                weights, best = np.empty((2, *known.shape[2:]))
                square(powers[-1], weights, best)
                # Only differences between paths matter, and they keep their digits near zero.
                power = _power(weights[:, :n], best[:, :n] - best.max())
                powers.append(padded_rows(power, -np.inf))
            known = self._powers = padded_rows(np.array(powers)[..., :n], -np.inf)
        return known


def _power(weights: Floats, best: Floats) -> Floats:
    return np.array([weights, weights.T, best, best.T], order="C")


@entry
def square(power: Floats, weights: Floats, best: Floats) -> None:
    n, width = weights.shape
    pair, out, ones = np.empty((2, width)), np.empty((2, width)), np.ones(width)
    for i in range(n):
        copy(pair[0], power[FORWARD, i], width)
        copy(pair[1], power[BEST, i], width)
        step(pair, power[FORWARD], power[BACKWARD], power[BEST], out, n, width)
        # Squaring would also square any error in a row's sum.
        multiply(out[0], ones, weights[i], n, width)
        copy(best[i], out[1], width)


@inline
def advance(
    powers: Floats, steps: np.uint64, direction: int, pair: Floats, out: Floats, n: int, width: int
) -> bool:
    """Take a pair through so many steps, as `step` does. `pair` is used up."""
    level, one, all_possible = 0, np.uint64(1), False
    if not steps:
        copy_rows(out, pair, 2, width)
    while steps:
        if steps & one:
            power = powers[level]
            all_possible = step(
                pair, power[direction], power[1 - direction], power[BEST + direction], out, n, width
            )
            if steps > one:
                copy_rows(pair, out, 2, width)
        level, steps = level + 1, steps >> one
    return all_possible
