"""The linear fit that touches a formula at one point, and Gauss-Newton steps along it."""

import math
from typing import NamedTuple

import numpy as np

from estimators.arrays import Flags, Floats
from estimators.fits.nonlinear.misfit import Misfit
from estimators.fits.squares import EPSILON, Solution, lengths, rounding, solve

TOUCHING = 1e-6  # standard errors from a bound
_POLISHED = 1e-9  # standard errors from the least sum of squares
_STEPS = 40


class Tangent(NamedTuple):
    """Lengths here are in the units of the residuals, so `noise` is one standard error."""

    point: Floats
    jacobian: Floats  # and the residuals, both turned to one more row than there are parameters
    residuals: Floats
    rss: float
    noise: float  # a typical residual
    floor: float  # the length that rounding alone may give the residuals
    blur: Floats  # by column of the Jacobian, the length that means nothing
    walls: Floats  # by parameter, the bound that it is pressed against, or NaN
    step: Solution  # Gauss-Newton's, in the parameters that are `free`
    offset: float  # how far that step would move the curve (Bates and Watts 1981)

    @staticmethod
    def at(misfit: Misfit, point: Floats) -> Tangent | None:
        """None where the formula or a derivative has no value."""
        if (upper := misfit.triangle(point)) is None:
            return None
        parameters, rows = misfit.parameters, misfit.sample.rows
        jacobian, residuals, columns = upper[:, :-1], upper[:, -1], lengths(upper[:, :-1])
        rss = float(residuals @ residuals)
        floor = 8 * EPSILON * (misfit.magnitude + float(columns @ abs(point)))
        # A parameter has no effect if even a large change in it is lost in rounding.
        faint = np.where(misfit.formula.linear, 0.0, floor / parameters.sizes(point))
        blur = rounding(rows) * columns + faint
        if not math.isfinite(rss + floor + blur.sum()):
            return None
        noise = math.sqrt(rss / max(rows - len(point), 1))
        walls = np.where(residuals @ jacobian > 0, parameters.low, parameters.high)
        free = ~(abs(walls - point) * columns <= TOUCHING * noise + floor) | (columns <= blur)
        walls[free] = np.nan
        step = solve(jacobian[:, free], -residuals, blur[free])
        offset = math.hypot(*(jacobian[:, free] @ step.mean))
        return Tangent(point, jacobian, residuals, rss, noise, floor, blur, walls, step, offset)

    @property
    def free(self) -> Flags:
        return np.isnan(self.walls)

    @property
    def exact(self) -> bool:
        return math.sqrt(self.rss) <= self.floor

    @property
    def slack(self) -> float:
        """Sums of squares that differ by less than this are the same."""
        return (2 * math.sqrt(self.rss) + self.floor) * self.floor + 1e-13 * self.rss

    def within(self, errors: float) -> bool:
        """Whether the step is at most this many standard errors, or is rounding."""
        return self.offset <= errors * self.noise + self.floor

    def moved(self, change: Floats) -> Floats:
        """The point, after a change in those that are free."""
        point = self.point.copy()
        point[self.free] += change
        return point


def _next(misfit: Misfit, here: Tangent) -> Floats:
    """After the step, which stops at the first bound that it meets."""
    parameters, change = misfit.parameters, here.moved(here.step.mean) - here.point
    ahead = np.where(change < 0, parameters.low, parameters.high)
    shares = (ahead - here.point) / change
    share = shares.min(initial=1.0, where=(shares > 0) & (change != 0))
    point = np.where((shares == share) & (change != 0), ahead, here.point + share * change)
    return parameters.inside(point)


def polished(misfit: Misfit, here: Tangent) -> Tangent:
    """After Gauss-Newton steps for as long as they help.

    An optimiser that compares sums of squares finds only half of the digits. The offset still
    shows progress where those sums no longer differ.
    """
    for _ in range(_STEPS):
        if here.offset <= _POLISHED * here.noise + here.floor / 16:
            break
        there = Tangent.at(misfit, _next(misfit, here))
        if there is None or there.rss > here.rss + here.slack:
            break
        if there.offset >= here.offset and there.rss >= here.rss - here.slack:
            break
        here = there
    if (pressed := np.where(here.free, here.point, here.walls)).tolist() != here.point.tolist():
        there = Tangent.at(misfit, pressed)
        if there is not None and there.rss <= here.rss + here.slack:
            return there
    return here
