"""The peaks of a posterior: how to climb one, its shape at the top, and the search for others."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import special

from estimators.arrays import Flags, Floats
from estimators.fits.nonlinear import fit
from estimators.fits.nonlinear.formula import Parameters
from estimators.fits.nonlinear.marquardt import marquardt
from estimators.fits.nonlinear.misfit import Misfit, lengths
from estimators.fits.nonlinear.verdict import scattered
from estimators.fits.posterior.priors import Prior
from estimators.fits.posterior.target import Target
from estimators.fits.sample import Unfittable
from estimators.fits.squares import EPSILON, rounding, solve

_STEPS = 80
_LENGTHS = 2.0 ** np.arange(2, -30, -1.5)[[1, 0, *range(2, 22)]] * 2**-0.5  # the first is one
_TOP = 1e-9  # the square of a step, in standard deviations, that counts as none
_FROM_PRIOR, _SCATTERED, _FOLLOWED, _MOST_FOLLOWED = 1024, 24, 3, 24
_PILOT_ROWS = 2000
_APART = 3.0  # standard deviations between two peaks
_NEGLIGIBLE = 1e-4  # share of the probability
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


def _least_squares(misfit: Misfit, seed: int) -> Iterator[Floats]:
    with suppress(Unfittable):
        formula, parameters, sample = misfit.formula, misfit.parameters, misfit.sample
        found = fit.fit(formula, parameters, sample, "levenberg_marquardt", seed, misfit.check)
        yield found.solution.mean


def _from_prior(misfit: Misfit, priors: Sequence[Prior], first: Floats) -> Floats:
    """Its median, and then draws. A parameter with no proper prior stays as in `first`."""
    shares = np.random.default_rng(0).random((len(priors), _FROM_PRIOR))
    shares[:, 0] = 0.5
    parts = zip(priors, shares, misfit.parameters.low, misfit.parameters.high, strict=True)
    points = np.column_stack([prior.quantiles(*rest) for prior, *rest in parts])
    return inward(misfit.parameters, np.where(np.isfinite(points), points, first))


def _starts(misfit: Misfit, target: Target, priors: Sequence[Prior], first: Floats) -> Floats:
    """Points from which other peaks may be climbed, the most promising first."""
    parameters, linear = misfit.parameters, misfit.formula.linear
    points = _from_prior(misfit, priors, first)
    if linear.all() or (points == first).all():
        points = points[:1]
    chart = target.about(points[0])
    points = points[: max(math.ceil(0.2 / target.seconds), 32)]
    order = np.argsort(-chart.survey(chart.places(points)).logs)
    found = [points[0], *points[order[:_MOST_FOLLOWED]]]
    if not linear.all():
        # A long table's least-squares minima are near those of some of its rows.
        rows = np.random.default_rng(0).permutation(misfit.sample.rows)[:_PILOT_ROWS]
        pilot = Misfit(misfit.formula, parameters, misfit.sample.at(rows), misfit.check)
        others = [*islice(scattered(pilot), _SCATTERED), *points[: _SCATTERED * linear.any()]]
        # A sign is the likeliest thing for a formula to be blind to.
        others += list(parameters.inside(first * (1 - 2 * np.eye(len(first))))[~linear])
        others.sort(key=lambda other: pilot.projected(other, linear)[0])
        lows = [marquardt(pilot, other, linear) for other in others[:_FOLLOWED]]
        found[1:1] = [inward(parameters, low) for low in lows]
    return np.array(list({own.tobytes(): own for own in found}.values()))


class Landscape(NamedTuple):
    peaks: list[Peak]  # the most probable first
    shares: Floats  # of the probability, roughly
    twins: list[Floats]  # points that give the first peak's curve, and that no prior tells apart


def explore(
    misfit: Misfit, target: Target, priors: Sequence[Prior], flat: Flags, seed: int
) -> Landscape | Floats:
    """The peaks that matter; or with none, the best point that was tried."""
    parameters, peaks, twins = misfit.parameters, list[Peak](), list[Peak]()
    firsts = [inward(parameters, own) for own in (*_least_squares(misfit, seed), parameters.start)]
    # The search goes on for as long as it keeps finding peaks.
    patience = len(firsts) + 1 + 2 * _FOLLOWED
    for start in (firsts[0], *_starts(misfit, target, priors, firsts[0]), *firsts[1:]):
        if (patience := patience - 1) < 0 and peaks:
            break
        if (new := climb(misfit, target, start, known=peaks + twins)) is None:
            continue
        near = [old for old in peaks if _together(target, old, new)]
        if any(old.height >= new.height for old in near):
            continue
        peaks = [old for old in peaks if not any(old is other for other in near)]
        if any(_mirrored(misfit, target, old, new, flat) for old in peaks):
            twins.append(new)
        else:
            peaks.append(new)
            patience += _FOLLOWED * (len(peaks) > 1 and new.settled)
    if not peaks:
        return firsts[0]
    highest = max(peaks, key=lambda peak: peak.height)
    peaks = [peak for peak in peaks if peak.settled or peak is highest]
    peaks = [_measured(misfit, target, peak) for peak in peaks]
    peaks.sort(key=lambda peak: -peak.mass)
    shares = special.softmax([peak.mass for peak in peaks])
    count = int(np.count_nonzero(shares > _NEGLIGIBLE))
    mirrors = [twin.point for twin in twins if _mirrored(misfit, target, peaks[0], twin, flat)]
    return Landscape(peaks[:count], shares[:count] / shares[:count].sum(), mirrors)


def _measured(misfit: Misfit, target: Target, peak: Peak) -> Peak:
    return peak._replace(root=curvatures(misfit, target.about(peak.point), peak)[0])


def _together(target: Target, first: Peak, second: Peak) -> bool:
    """Whether no valley lies between them."""
    if max(first.distance(target, second.point), second.distance(target, first.point)) < _APART:
        return True
    chart = target.about(first.point)
    way = chart.survey(np.linspace(0, 1, 17)[1:-1, None] * chart.places(second.point))
    return bool(way.logs.min() > min(first.height, second.height) - 0.1)


def _mirrored(misfit: Misfit, target: Target, first: Peak, second: Peak, flat: Flags) -> bool:
    """Whether they are one curve under two names, such as a phase and that plus a turn.

    Under a flat prior there may be no end of these, so the one nearest the start stands for all.
    """
    apart = abs(target.about(first.point).places(second.point)) > lengths(first.root.T)
    if not (apart & flat).any():
        return False
    x, tau = misfit.sample.x, target.model.noise.precision(first.rss)
    gap = misfit.formula.values(first.point, x) - misfit.formula.values(second.point, x)
    gap = gap / misfit.sample.stds if len(misfit.sample.stds) else gap
    own = [
        target.about(peak.point).survey(np.zeros((1, len(flat)))).own for peak in (first, second)
    ]
    return bool(tau * (gap @ gap) < 0.5 and own[1] < own[0] + 1)
