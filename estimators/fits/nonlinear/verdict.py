"""The one test of whether a point is a least sum of squares, whichever optimiser found it."""

import math
from collections.abc import Iterator
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import optimize

from estimators.arrays import Flags, Floats
from estimators.fits.nonlinear.misfit import Misfit
from estimators.fits.nonlinear.tangent import Tangent, polished
from estimators.fits.squares import EPSILON, lengths, solve

_SETTLED = 1e-4  # the longest step that is negligible, in standard errors
_STILL = 1e-3  # and as a share of the parameter, since on a plateau the errors are vast
_PROBE = 1e-3  # standard errors
_ELSEWHERE = 24  # points at which a lost direction is looked for
_DISTINCT = 1e-8  # the share of a column that counts as its own there
_ESCAPES = 100
_COARSE = 1e-5  # of the readings' spread
_VAST = 1e80  # times the start, or the readings


class Flaw(Enum):
    MOVING = auto()
    FLAT = auto()
    SADDLE = auto()


class Verdict(NamedTuple):
    tangent: Tangent
    flaw: Flaw | None = None
    culprits: Flags = np.empty(0, np.bool_)
    onward: Floats | None = None  # from a saddle, a lower point

    @property
    def converged(self) -> bool:
        return self.flaw is None


def judged(misfit: Misfit, here: Tangent, polish: bool = True) -> Verdict:
    here = polished(misfit, here) if polish else here
    if (runaway := _runaway(misfit, here)).any():
        return Verdict(here, Flaw.FLAT, runaway)
    settled = here.exact or here.within(_SETTLED)
    if polish and not settled and misfit.formula.cornered:
        here, settled = _into_corner(misfit, here)
    elif settled:
        settled = not _drifting(misfit, here).any()
    if here.step.null.size and (lost := _lost(misfit, here)).any():
        return Verdict(here, Flaw.FLAT, lost)
    if not settled:
        return Verdict(here, Flaw.MOVING, _drifting(misfit, here))
    if not here.exact and (lower := _downhill(misfit, here)) is not None:
        return Verdict(here, Flaw.SADDLE, lower != here.point, lower)
    return Verdict(here)


def _runaway(misfit: Misfit, here: Tangent) -> Flags:
    """Parameters so large that their own rounding moves the curve, or that all but overflow."""
    rounding = EPSILON * lengths(here.jacobian) * abs(here.point)
    coarse = rounding > _COARSE * math.sqrt(misfit.scatter) + 1e3 * EPSILON * misfit.magnitude
    usual = np.maximum(misfit.parameters.sizes(0 * here.point), misfit.magnitude)
    return coarse | (abs(here.point) > _VAST * usual)


def _drifting(misfit: Misfit, here: Tangent) -> Flags:
    """A linear parameter's standard error holds however far it moves, so that test is enough."""
    return _large(misfit, here, here.step.mean) & ~(misfit.formula.linear & here.within(_SETTLED))


def _large(misfit: Misfit, here: Tangent, change: Floats) -> Flags:
    return abs(here.moved(change) - here.point) > _STILL * misfit.parameters.sizes(here.point)


def scattered(misfit: Misfit) -> Iterator[Floats]:
    """Ever the same points within the bounds: near the start, and at other scales."""
    parameters, x, rng = misfit.parameters, misfit.sample.x, np.random.default_rng(0)
    start, count = parameters.start, len(parameters.start)
    start = np.where(start == 0, 1.0, start)
    while True:
        for spread in (0.1, 0.5, 1.0, 2.0):
            point = start * np.exp(spread * rng.normal(size=count))
            if spread > 0.5 and x.size:
                # Places, widths and rates are of the size of a column, or of its reciprocal.
                cells = x[rng.integers(len(x), size=count), rng.integers(x.shape[1], size=count)]
                powers = rng.choice([-1.0, 0.0, 1.0], count)
                others: Floats = np.where(cells == 0, 1.0, cells) ** powers
                others *= rng.uniform(0.9, 1.1, count) * rng.choice([1, 1, 1, -1], count)
                point = np.where(rng.random(count) < spread / 3, others, point)
            inside, share = parameters.inside(point), rng.random(count)
            room = np.minimum(parameters.high - parameters.low, abs(start))
            yield inside + np.sign(inside - point) * share * room


def _lost(misfit: Misfit, here: Tangent) -> Flags:
    """The parameters that are undetermined here, unless they are so at every point."""
    free, rank = here.free, here.step.root.shape[1]
    dead = free & (lengths(here.jacobian) <= here.blur)
    lost = np.zeros(len(free), np.bool_)
    lost[free] = here.step.leaves_open(np.eye(len(here.step.mean)))
    # An exact fit may have no use for a term. Its factor of zero then explains what is lost.
    slight = lengths(here.jacobian) * abs(here.point) <= 4 * here.floor
    unused = slight & misfit.formula.linear & ~dead & here.exact
    point = np.where(unused, 0.0, here.point)
    for other in islice(scattered(misfit), _ELSEWHERE):
        if dead.any():
            change = abs(misfit.rss(np.where(dead, other, point)) - here.rss)
            if 64 * here.slack < change < np.inf:
                return lost
        if (upper := misfit.triangle(np.where(free & ~unused, other, point))) is not None:
            jacobian = upper[:, :-1][:, free]
            if solve(jacobian, upper[:, -1], _DISTINCT * lengths(jacobian)).root.shape[1] > rank:
                return lost
    return np.zeros(len(free), np.bool_)


def _pull(misfit: Misfit, here: Tangent, way: Floats) -> Floats | None:
    """The gradient a little way off. Both are along the root, where Gauss-Newton's Hessian is I."""
    root = here.step.root
    rss, gradient = misfit.gradient(misfit.parameters.inside(here.moved(root @ way)))
    return gradient[here.free] @ root if rss < np.inf else None


def _lower(misfit: Misfit, here: Tangent, way: Floats, shares: Floats) -> Floats | None:
    for share in shares:
        point = misfit.parameters.inside(here.moved(here.step.root @ way * share))
        if misfit.rss(point) < here.rss - here.slack:
            return point
    return None


def _downhill(misfit: Misfit, here: Tangent) -> Floats | None:
    """A lower point, if the sum of squares curves down in some direction.

    Differences of the exact gradient only propose that direction, so their error misleads nothing.
    """
    rank, reach = here.step.root.shape[1], _PROBE * here.noise
    if not rank or misfit.formula.linear.all():
        return None
    own, hessian = here.residuals @ here.jacobian[:, here.free] @ here.step.root, np.eye(rank)
    for place, way in enumerate(reach * np.eye(rank)):
        if (pull := _pull(misfit, here, way)) is not None:
            hessian[place] = (pull - own) / reach
    if not np.isfinite(hessian).all():
        return None
    curvatures, ways = np.linalg.eigh(hessian + hessian.T)
    if curvatures[0] > 0:
        return None
    return _lower(misfit, here, here.noise * ways[:, 0], np.outer([1, 0.1, 0.01], [1, -1]).ravel())


def _into_corner(misfit: Misfit, here: Tangent) -> tuple[Tangent, bool]:
    """Follow a crease, such as a knot on a row, and say whether it leads to a least point.

    No gradient is zero there, but a mean of those on each side is (Burke, Lewis and Overton 2005).
    """
    for _ in range(_ESCAPES):
        reach, root = _SETTLED * here.noise, here.step.root
        if (_large(misfit, here, reach * lengths(root.T)) & ~misfit.formula.linear).any():
            break
        pulls, lower = [here.residuals @ here.jacobian[:, here.free] @ root], None
        for _ in range(len(root) + 2):
            if not np.isfinite(sides := np.array(pulls).T / here.noise).all():
                break
            way = -_shortest(sides) * here.noise
            if (length := float(np.linalg.norm(way))) <= reach + here.floor:
                return here, True
            shares = 0.5 ** np.arange(np.log2(length / reach) + 2)
            lower = _lower(misfit, here, way, shares)
            if lower is not None or (pull := _pull(misfit, here, way * reach / length)) is None:
                break
            pulls.append(pull)
        if lower is None or (there := Tangent.at(misfit, lower)) is None:
            break
        here = there
    return here, False


def _shortest(columns: Floats) -> Floats:
    """Of all their weighted means (Lawson and Hanson 1974, chapter 23)."""
    system = np.vstack((columns, np.ones(columns.shape[1])))
    weights = optimize.nnls(system, np.eye(len(system))[-1], maxiter=1000)[0]
    return np.asarray(columns @ weights / weights.sum())
