"""Simulated annealing and a genetic search, over a box of parameters."""

import math
from collections.abc import Callable

import numpy as np
from scipy import optimize

from estimators.arrays import Flags, Floats
from estimators.fits.nonlinear.misfit import Misfit

_REACH = 10  # without a bound, the box ends this many times the start's size from it
_DECADES = 100  # bounds of one sign that differ by this factor are searched by their logarithm
_NOWHERE = 1e12  # the energy where the formula has no value
_CLOSE = 1e-12  # a sum of squares of this share of the scatter needs no more searching
COOLINGS, GENERATIONS, POPULATION = 1000, 200, 20  # the last by parameter


def middle(low: float, high: float) -> float:
    """Of two bounds, on the scale that they are searched in."""
    if _wide(np.array(low), np.array(high)):
        return math.copysign(math.sqrt(abs(low)) * math.sqrt(abs(high)), low)
    return (low + high) / 2


def _wide(low: Floats, high: Floats) -> Flags:
    return ((low > 0) & (high >= _DECADES * low)) | ((high < 0) & (low <= _DECADES * high))


class Box:
    """The unit cube, laid over the parameters. Those that are linear and unbounded are solved."""

    def __init__(self, misfit: Misfit) -> None:
        self._misfit, parameters = misfit, misfit.parameters
        solved = misfit.formula.linear & ~parameters.bounded
        self._solved = solved & ~solved.all()
        _, start, low, high = parameters
        sizes, closed = parameters.sizes(start), np.isfinite(high - low)
        # asinh is even within its knee, and logarithmic beyond: an open side favours small values.
        knees = np.where(_wide(low, high), np.minimum(abs(low), abs(high)), abs(low) + abs(high))
        self._knees = np.where(closed, knees, sizes / _REACH)[~self._solved]
        low = np.where(np.isfinite(low), low, start - _REACH * sizes)
        high = np.where(np.isfinite(high), high, start + _REACH * sizes)
        self._low, top, begin = (
            np.arcsinh(end[~self._solved] / self._knees) for end in (low, high, start)
        )
        self._width = top - self._low
        self.start = np.clip(np.nan_to_num((begin - self._low) / self._width), 1e-9, 1 - 1e-9)
        self.sides = optimize.Bounds(np.zeros(len(self.start)), np.ones(len(self.start)))
        self._least, self.best = math.inf, start
        self._enough = _CLOSE * misfit.scatter + (_CLOSE * misfit.magnitude) ** 2 + 1e-300

    def energy(self, place: Floats) -> float:
        """Minus the log likelihood, so that temperatures and tolerances have no units."""
        misfit, point = self._misfit, self.best.copy()
        point[~self._solved] = self._knees * np.sinh(self._low + place * self._width)
        rss, point = misfit.projected(misfit.parameters.inside(point), self._solved)
        if rss < self._least:
            self._least, self.best = rss, point
        return min(_NOWHERE, misfit.sample.rows / 2 * math.log(rss + self._enough))


def anneal(box: Box, rng: np.random.Generator) -> None:
    """Generalised simulated annealing (Tsallis and Stariolo 1996)."""
    optimize.dual_annealing(
        box.energy, box.sides, maxiter=COOLINGS, rng=rng, no_local_search=True, x0=box.start
    )


def evolve(box: Box, rng: np.random.Generator) -> None:
    """Differential evolution (Storn and Price 1997), from random parents to keep its variety."""
    optimize.differential_evolution(
        box.energy,
        box.sides,
        strategy="rand1bin",
        maxiter=GENERATIONS,
        popsize=max(POPULATION, 60 // len(box.start)),
        tol=0,
        atol=0.01,
        recombination=0.9,
        rng=rng,
        polish=False,
        updating="deferred",
        x0=box.start,
    )


def searched(
    misfit: Misfit, method: Callable[[Box, np.random.Generator], None], seed: int
) -> Floats:
    box = Box(misfit)
    method(box, np.random.default_rng(seed))
    return box.best
