"""Levenberg-Marquardt, by MINPACK while it keeps within the bounds, and then by reflection.

The optimisers see the residuals turned so that all of them lie in the first entry, and the
Jacobian turned likewise. That changes no step, and leaves one more row than there are parameters.
"""

import math
from contextlib import suppress

import numpy as np
from scipy import optimize

from estimators.arrays import Flags, Floats
from estimators.fits.nonlinear.misfit import Misfit

_REFUSED = 1e100  # as a residual, against 1 at the start
_TRESPASSES = 12  # steps over a bound, after which it is taken to be in the way
_TRIALS = 100  # by parameter
_TOLERANCE = 1e-14


class _Stuck(Exception):
    """The optimiser can go no further."""


class _Turned:
    """A problem in the parameters that are not `solved`. Those that are follow them exactly.

    This is variable projection (Golub and Pereyra 1973), with Kaufman's (1975) Jacobian.
    """

    def __init__(self, misfit: Misfit, start: Floats, solved: Flags) -> None:
        self._misfit, self._solved, self.moved = misfit, solved, ~solved
        self._order = np.concatenate((solved.nonzero()[0], [-1], self.moved.nonzero()[0]))
        self._first = np.count_nonzero(solved)
        self._bounded = bool(misfit.parameters.bounded.any())
        self._key, self._rss, self._point = b"-", math.inf, start  # the last values visited
        self._sloped, self._jacobian, self._retreat = b"-", np.empty(0), start
        self._unit, self._least, self.best, self.trespasses = 0.0, math.inf, start, 0

    def _visit(self, values: Floats) -> None:
        if (key := values.tobytes()) == self._key:
            return
        point = self.best.copy()
        point[self.moved] = values
        self._key, self._rss = key, math.inf
        if self._allowed(point):
            rss, self._point = self._misfit.projected(point, self._solved)
            self._rss = rss if self._allowed(self._point) else math.inf
        if self._rss < self._least:
            self._least, self.best = self._rss, self._point
        if self._least in (0, math.inf) or self.trespasses > _TRESPASSES:
            raise _Stuck
        self._unit = self._unit or math.sqrt(self._rss)

    def _allowed(self, point: Floats) -> bool:
        if not self._bounded or (self._misfit.parameters.inside(point) == point).all():
            return True
        self.trespasses += 1
        return False

    def residuals(self, values: Floats) -> Floats:
        self._visit(values)
        turned = np.zeros(len(values) + 1)
        turned[0] = min(math.sqrt(self._rss) / self._unit, _REFUSED)
        return turned

    def jacobian(self, values: Floats) -> Floats:
        self._visit(values)
        if self._sloped != self._key:
            if (upper := self._misfit.triangle(self._point, self._order)) is None:
                self.best = self._retreat
                raise _Stuck
            first = self._first
            self._jacobian = upper[first:, first + 1 :] / math.copysign(
                self._unit, upper[first, first]
            )
            self._sloped, self._retreat = self._key, self._point
        return self._jacobian


def marquardt(misfit: Misfit, start: Floats, solved: Flags) -> Floats:
    """The best point that it reaches. The linear parameters `solved` need no start."""
    problem = _Turned(misfit, start, solved)
    values = start[problem.moved]
    with suppress(_Stuck):
        problem.residuals(values)
        if len(values):
            # MINPACK's own first step may be 100 times the start, and often ends on a plateau.
            optimize.leastsq(
                problem.residuals,
                values,
                Dfun=problem.jacobian,
                full_output=True,
                ftol=_TOLERANCE,
                xtol=_TOLERANCE,
                maxfev=_TRIALS * (len(values) + 1),
                factor=1.0,
            )
    if not problem.trespasses:
        return problem.best
    return _reflected(misfit, problem.best, solved & ~misfit.parameters.bounded)


def _reflected(misfit: Misfit, start: Floats, solved: Flags) -> Floats:
    """The trust region of Branch, Coleman and Li (1999), which narrows toward a bound."""
    problem, parameters = _Turned(misfit, start, solved), misfit.parameters
    origin, sizes = start[problem.moved], parameters.sizes(start)[problem.moved]
    low, high = parameters.low[problem.moved], parameters.high[problem.moved]
    sizes = np.minimum(sizes, high - low)

    def values(scaled: Floats) -> Floats:
        return np.clip(origin + (scaled - 1) * sizes, low, high)

    def residuals(scaled: Floats) -> Floats:
        return problem.residuals(values(scaled))

    def jacobian(scaled: Floats) -> Floats:
        return problem.jacobian(values(scaled)) * sizes

    # SciPy takes its first radius from the start's size, and its margins as if that were 1.
    # It raises ValueError if its own numbers overflow.
    with suppress(_Stuck, ValueError):
        optimize.least_squares(
            residuals,
            np.ones(len(origin)),
            jacobian,
            (1 + (low - origin) / sizes, 1 + (high - origin) / sizes),
            x_scale="jac",
            ftol=_TOLERANCE,
            xtol=_TOLERANCE,
            gtol=None,
            max_nfev=_TRIALS * (len(origin) + 1),
        )
    return problem.best
