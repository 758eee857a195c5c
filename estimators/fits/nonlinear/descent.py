"""Gradient descent and conjugate gradients. Each parameter is scaled by its effect on the curve."""

import math
from collections import deque
from collections.abc import Callable

import numpy as np
from scipy import optimize

from estimators.arrays import Floats
from estimators.fits.nonlinear.misfit import Misfit
from estimators.fits.nonlinear.tangent import Tangent
from estimators.fits.squares import lengths

_NEAR = 1e-2  # standard errors
_ROUNDS = 60  # each scales the parameters afresh
_FIRST_STEPS, _MOST_STEPS = 10, 400  # in a round
_MEMORY = 10
_HALVINGS = 60


class Scaled:
    """The sum of squares as a share of that at a point, by the free parameters' moves from it."""

    def __init__(self, misfit: Misfit, here: Tangent) -> None:
        self._misfit, self._here, parameters = misfit, here, misfit.parameters
        units = math.sqrt(here.rss) / lengths(here.jacobian)
        # A faint parameter would otherwise be thrown far beyond where its slope holds.
        unlimited = misfit.formula.linear & np.isfinite(units)
        units = np.where(unlimited, units, np.fmin(units, parameters.sizes(here.point)))
        self._units = units[here.free]
        self.low, self.high = (
            (end - here.point)[here.free] / self._units for end in (parameters.low, parameters.high)
        )

    def point(self, moves: Floats) -> Floats:
        return self._misfit.parameters.inside(self._here.moved(moves * self._units))

    def __call__(self, moves: Floats) -> tuple[float, Floats]:
        """Half that share, and its gradient. Beyond a bound, it stays as it is on the bound."""
        rss, gradient = self._misfit.gradient(self.point(moves))
        inside = (self.low <= moves) & (moves <= self.high)
        gradient = gradient[self._here.free] * self._units * inside
        return min(rss / self._here.rss / 2, 1e100), gradient / self._here.rss


def steepest(cost: Scaled, steps: int) -> Floats:
    """Projected steps down the gradient, as long as Barzilai and Borwein's (1988).

    A step need only improve on the worst of the last few (Birgin, Martínez and Raydan 2000).
    """
    moves, stride = np.zeros(len(cost.low)), 1 / len(cost.low)
    value, gradient = cost(moves)
    recent, best = deque([value], _MEMORY), (value, moves)
    for _ in range(steps):
        for _ in range(_HALVINGS):
            trial = np.minimum(np.maximum(moves - stride * gradient, cost.low), cost.high)
            value, slope = cost(trial)
            if value <= max(recent) + 1e-4 * (gradient @ (change := trial - moves)):
                break
            stride /= 2
        else:
            break
        if not change.any():
            break
        bend = change @ (slope - gradient)
        stride = float(change @ change / bend) if bend > 0 else 2 * stride
        moves, gradient = trial, slope
        recent.append(value)
        best = (value, moves) if value <= best[0] else best
    return best[1]


def conjugate(cost: Scaled, steps: int) -> Floats:
    """Polak and Ribière's. Where its line search fails at once, as at a bound, descent goes on."""
    options: optimize._minimize._MinimizeOptions = {"maxiter": steps, "gtol": 1e-12}
    found = optimize.minimize(cost, np.zeros(len(cost.low)), jac=True, method="CG", options=options)
    return np.asarray(found.x) if found.fun < 0.5 and found.nit else steepest(cost, 1)


def near(here: Tangent) -> bool:
    """Whether only the last digits are left to find."""
    return here.exact or here.offset <= _NEAR * here.noise + 1e4 * here.floor


def descended(misfit: Misfit, here: Tangent, method: Callable[[Scaled, int], Floats]) -> Tangent:
    for round_ in range(_ROUNDS):
        if near(here):
            break
        cost = Scaled(misfit, here)
        moves = method(cost, min(_FIRST_STEPS * (round_ + 1), _MOST_STEPS))
        if not moves.any() or (there := Tangent.at(misfit, cost.point(moves))) is None:
            break
        here = there
    return here
