"""A Markov chain over any number of steps, by repeated squaring."""

import numpy as np

from estimators.arrays import Floats
from estimators.compiled import entry, inline
from estimators.filters.hidden.weights import (
    extend,
    logs_of,
    multiply,
    probabilities_of,
    spread,
    weights_of,
)

# A power holds the weights of all ways between two states, then the logarithm of the best way.
# Each is there by from-state and by to-state.
FORWARD, BACKWARD, BEST = 0, 1, 2


class Chain:
    def __init__(self, transition: Floats) -> None:
        with np.errstate(divide="ignore"):
            weights = weights_of(np.log(transition))
        self._powers = _power(weights, logs_of(weights))[None]

    def powers(self, steps: int) -> Floats:
        """For 1, 2, 4… steps, enough to make up this many. Each is worked out when first needed."""
        known = self._powers
        if len(known) < steps.bit_length():
            powers = list(known)
            while len(powers) < steps.bit_length():
                weights, best = np.empty((2, *known.shape[2:]))
                square(powers[-1], weights, best)
                # Only differences between paths matter, and they keep their digits near zero.
                powers.append(_power(weights, best - best.max()))
            known = self._powers = np.array(powers)
        return known

    def over(self, steps: int) -> Floats:
        """The probabilities of getting from each state to each other."""
        powers = self.powers(steps)
        product = np.eye(powers.shape[2])
        for level in range(steps.bit_length()):
            if steps >> level & 1:
                product = product @ probabilities_of(powers[level, FORWARD])
        return product


def _power(weights: Floats, best: Floats) -> Floats:
    return np.array([weights, weights.T, best, best.T], order="C")


@entry
def square(power: Floats, weights: Floats, best: Floats) -> None:
    n = len(weights)
    pair, spare, ones = np.empty((2, n)), np.empty((2, n)), np.ones(n)
    for i in range(n):
        for j in range(n):
            pair[0, j], pair[1, j] = power[FORWARD, i, j], power[BEST, i, j]
        _step(power, FORWARD, pair, spare)
        # Squaring would also square any error in a row's sum.
        multiply(pair[0], ones, weights[i])
        for j in range(n):
            best[i, j] = pair[1, j]


@inline
def _step(power: Floats, direction: int, pair: Floats, spare: Floats) -> None:
    spread(pair[0], power[direction], power[1 - direction], spare[0])
    extend(pair[1], power[BEST + direction], spare[1])
    for j in range(pair.shape[1]):
        pair[0, j], pair[1, j] = spare[0, j], spare[1, j]


@inline
def advance(powers: Floats, steps: np.uint64, direction: int, pair: Floats, spare: Floats) -> None:
    """Move a row of weights and a row of path scores through so many steps, in place."""
    level, one = 0, np.uint64(1)
    while steps:
        if steps & one:
            _step(powers[level], direction, pair, spare)
        level, steps = level + 1, steps >> one
