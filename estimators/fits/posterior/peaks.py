"""The peaks of a posterior: how to climb one, and its shape at the top."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estimators.arrays import Flags, Floats
from estimators.fits.nonlinear.formula import Parameters
from estimators.fits.nonlinear.misfit import Misfit
from estimators.fits.posterior.target import Target
from estimators.fits.squares import EPSILON, lengths, rounding, solve

_STEPS = 80
_LENGTHS = np.append([1.0, 2.5], 0.35 ** np.arange(1, 21))  # of a step
_TOP = 1e-9  # the square of a step, in standard deviations, that counts as none
_FLATTEST = 0.01  # the least share of the expected curvature that is believed


class Peak(NamedTuple):
    """A normal distribution about a point, in the chart whose origin that is."""

    point: Floats
    root: Floats  # of the covariance
    height: float  # the log of the density
    rss: float
    settled: bool  # whether the slope vanishes, or the climb only stalled

    @property
    def mass(self) -> float:
        """Its logarithm."""
        volume = np.linalg.slogdet(self.root)[1] + len(self.root) * math.log(math.tau) / 2
        return self.height + float(volume)

    def distance(self, target: Target, point: Floats) -> float:
        """In standard deviations."""
        place = target.about(self.point).places(point)
        return float(np.linalg.norm(np.linalg.solve(self.root, place)))


def inward(parameters: Parameters, point: Floats) -> Floats:
    """Off any bound, where no chart has its origin."""
    low, high = parameters.low, parameters.high
    room = 1e-3 * np.minimum(high - low, parameters.sizes(parameters.inside(point)))
    return np.where(point <= low, low + room, np.where(point >= high, high - room, point))


def climb(
    misfit: Misfit,
    target: Target,
    point: Floats,
    warped: Flags | bool = True,
    own: bool = False,
    known: Sequence[Peak] = (),
) -> Peak | None:
    """Gauss-Newton steps to the top of the places' density, or of the points' `own`.

    None if some direction has no curvature, or the climb comes to a peak that is `known`.
    """
    count, best = len(point), None
    for _ in range(_STEPS):
        chart = target.about(point, warped)
        survey, slopes = chart.slopes(np.zeros((1, count)))
        height = float((survey.own if own else survey.logs)[0])
        if height == -math.inf or (upper := misfit.triangle(point)) is None:
            return best
        weight = math.sqrt(target.model.noise.precision(survey.rss.item()))
        gradient = (chart.gradient(survey, slopes) - own * slopes.bend)[0]
        rows = upper[:count, :count] * (weight * slopes.stretch)
        # The chart's own bending stands in for the curvature that Gauss-Newton leaves out.
        bending = np.minimum(abs(slopes.push - weight**2 * slopes.pull), 1.0) if own else 0.5
        held = np.sqrt(slopes.hold + chart.warped * bending)[0]
        blur = rounding(misfit.sample.rows) * lengths(rows)
        if not np.isfinite(rows.sum() + held.sum() + gradient.sum()):
            return best
        solution = solve(np.vstack((rows, np.diag(held))), np.zeros(2 * count), blur)
        whitened = gradient @ solution.root
        if solution.null.size and not own:
            best = None
        else:
            best = Peak(point, solution.root, height, survey.rss.item(), whitened @ whitened < 1e-2)
        if any(peak.height >= height - 0.01 and peak.distance(target, point) < 1 for peak in known):
            return None
        if whitened @ whitened < _TOP:
            break
        step = solution.root @ whitened
        step /= max(abs(step[chart.warped]).max(initial=0.0) / 4, 1.0)
        for some in (slice(3), slice(3, None)):
            tried = chart.survey(_LENGTHS[some, None] * step)
            if (heights := tried.own if own else tried.logs).max() > height:
                point = tried.points[heights.argmax()]
                break
        else:
            break
    return best


def curvatures(misfit: Misfit, chart: Target, peak: Peak) -> tuple[Floats, Floats, Floats]:
    """A root of the inverse of the whole curvature, given the noise, at a chart's origin.

    Along its columns, the rows' share of the curvature, and their pull. The exact gradient is
    differenced, at a step that balances rounding against truncation.
    """
    count, tau = len(peak.point), chart.model.noise.precision(peak.rss)
    step = min(max((EPSILON * misfit.magnitude * math.sqrt(tau)) ** (1 / 3), 1e-4), 0.5)
    step = 0.5 if misfit.formula.cornered else step
    moves = step * peak.root.T
    survey, slopes = chart.slopes(np.vstack((moves, -moves, np.zeros(count))))
    pull, push = tau * slopes.pull @ peak.root, (slopes.push + slopes.bend) @ peak.root
    rows, prior = ((own[:count] - own[count:-1]) / (2 * step) for own in (pull, -push))
    if not np.isfinite(survey.logs.sum() + rows.sum() + prior.sum()):
        return peak.root, np.zeros(count), np.zeros(count)
    sizes, turn = np.linalg.eigh((rows + prior + rows.T + prior.T) / 2)
    turn /= np.sqrt(np.where(sizes > _FLATTEST, sizes, np.where(sizes > 0, _FLATTEST, 1.0)))
    shares, again = np.linalg.eigh(turn.T @ (rows + rows.T) @ turn / 2)
    turn = turn @ again
    return peak.root @ turn, np.clip(shares, 0, 1), pull[-1] @ turn
