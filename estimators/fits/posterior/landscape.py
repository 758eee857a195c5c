"""The search for every peak of a posterior that holds some of its probability."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import spatial, special

from estimators.arrays import Flags, Floats
from estimators.fits.nonlinear import fit
from estimators.fits.nonlinear.marquardt import marquardt
from estimators.fits.nonlinear.misfit import Misfit
from estimators.fits.nonlinear.verdict import scattered
from estimators.fits.posterior.peaks import Peak, climb, curvatures, inward
from estimators.fits.posterior.priors import Law, Prior
from estimators.fits.posterior.target import Target
from estimators.fits.sample import Unfittable
from estimators.fits.squares import lengths
from estimators.libraries import library

_FROM_PRIOR, _FEWEST, _SCATTERED = 4096, 64, 24  # points that are tried
_FOLLOWED, _MOST_FOLLOWED = 3, 32
_HOPELESS = 25.0  # below the highest point tried, in log density and for each dimension
_FURTHER = 1.6
_PILOT_ROWS = 2000
_APART, _ATOP = 3.0, 0.5  # standard deviations: between two peaks, and from a start to its own
_NEGLIGIBLE = 1e-5  # share of the probability


def _least_squares(misfit: Misfit, seed: int) -> Iterator[Floats]:
    with suppress(Unfittable):
        formula, parameters, sample = misfit.formula, misfit.parameters, misfit.sample
        found = fit.fit(formula, parameters, sample, "levenberg_marquardt", seed, misfit.check)
        yield found.solution.mean


def _from_prior(misfit: Misfit, priors: Sequence[Prior], shares: Floats, first: Floats) -> Floats:
    """The points at these quantiles. A parameter with no proper prior stays as in `first`."""
    parts = zip(priors, shares.T, misfit.parameters.low, misfit.parameters.high, strict=True)
    points = np.column_stack([prior.quantiles(*rest) for prior, *rest in parts])
    return inward(misfit.parameters, np.where(np.isfinite(points), points, first))


def _summits(
    misfit: Misfit, target: Target, priors: Sequence[Prior], flat: Flags, first: Floats
) -> Floats:
    """Points from the prior that are higher than all their neighbours, the highest first.

    At each, parameters that enter linearly take their best values.
    """
    linear = misfit.formula.linear
    if not (count := int(np.sum(spread := ~linear & ~flat))):
        return np.empty((0, len(flat)))
    wanted = min(max(0.05 / target.seconds, _FEWEST), _FROM_PRIOR if count > 2 else 512 * count**2)
    shares = np.full((2 ** int(math.log2(wanted)), len(flat)), 0.5)
    shares[:, spread] = (
        library("scipy.stats.qmc").Sobol(count, rng=0).random(len(shares)) + 2.0**-31
    )
    # The rows may favour values far out in a prior's tails.
    tailed = [prior.law != Law.FLAT for prior in priors]
    further = np.where(tailed, special.ndtr(_FURTHER * special.ndtri(shares)), shares)
    points = np.where(spread, _from_prior(misfit, priors, further, first), first)
    chart = target.about(first, ~linear)
    places = chart.places(points)
    found = (chart.sheared(linear) if linear.any() else chart).survey(places)
    if (outside := ~np.isfinite(found.logs)).any():
        # Their best values may lie beyond their bounds.
        for whole, part in zip(found, chart.survey(places[outside]), strict=True):
            whole[outside] = part
    order = np.argsort(-found.own)[: len(shares) // 2]
    order = order[found.own[order] > found.own[order[0]] - _HOPELESS * (1 + count)]
    near = spatial.KDTree(shares[:, spread]).query(shares[order][:, spread], 3 + 4 * count)[1]
    order = order[found.own[order] >= found.own[near].max(axis=1, initial=-math.inf)]
    return inward(misfit.parameters, found.points[order[:_MOST_FOLLOWED]])


def _lows(misfit: Misfit, flat: Flags, first: Floats) -> list[Floats]:
    """Least-squares minima from other starts, for parameters that no prior gives a range."""
    parameters, linear = misfit.parameters, misfit.formula.linear
    if not (flat & ~linear).any():
        return []
    # A long table's minima are near those of some of its rows.
    rows = np.random.default_rng(0).permutation(misfit.sample.rows)[:_PILOT_ROWS]
    pilot = Misfit(misfit.formula, parameters, misfit.sample.at(rows), misfit.check)
    others = list(islice(scattered(pilot), _SCATTERED))
    # A sign is the likeliest thing for a formula to be blind to.
    others += list(parameters.inside(first * (1 - 2 * np.eye(len(first))))[~linear])
    others.sort(key=lambda other: pilot.projected(other, linear)[0])
    return [inward(parameters, marquardt(pilot, other, linear)) for other in others[:_FOLLOWED]]


class Landscape(NamedTuple):
    peaks: list[Peak]  # the most probable first
    shares: Floats  # of the probability, roughly
    twins: list[Floats]  # points that give the first peak's curve, and that no prior tells apart
    quartiles: Floats  # of the prior, as three points; equal where it is flat without end
    summit: Floats  # of all peaks, however slight, the point whose own density is highest
    loosening: float  # how much larger the noise is under a constant curve than at the first peak


def explore(
    misfit: Misfit, target: Target, priors: Sequence[Prior], flat: Flags, seed: int
) -> Landscape | Floats:
    """The peaks that matter; or with none, the best point that was tried."""
    parameters, peaks, twins = misfit.parameters, list[Peak](), list[Peak]()
    firsts = [inward(parameters, own) for own in (*_least_squares(misfit, seed), parameters.start)]
    first, quartiles = firsts[0], np.outer([0.25, 0.5, 0.75], np.ones(len(flat)))
    middle = _from_prior(misfit, priors, quartiles, first)
    others = [*_summits(misfit, target, priors, flat, first), *_lows(misfit, flat, first)]
    for start in {own.tobytes(): own for own in (*firsts, middle[1], *others)}.values():
        smooth = [] if misfit.formula.cornered else peaks + twins
        if any(peak.settled and peak.distance(target, start) < _ATOP for peak in smooth):
            continue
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
    if not peaks:
        return firsts[0]
    highest = max(peaks, key=lambda peak: peak.height)
    summit = max(peaks, key=lambda peak: _own_height(target, peak)).point
    peaks = [peak for peak in peaks if peak.settled or peak is highest]
    peaks = [_measured(misfit, target, peak) for peak in peaks]
    peaks.sort(key=lambda peak: -peak.mass)
    shares = special.softmax([peak.mass for peak in peaks])
    count = int(np.count_nonzero(shares > _NEGLIGIBLE))
    mirrors = [twin.point for twin in twins if _mirrored(misfit, target, peaks[0], twin, flat)]
    best, worst = (target.model.noise.precision(rss) for rss in (peaks[0].rss, misfit.scatter))
    shares, loosening = shares[:count] / shares[:count].sum(), math.sqrt(max(best / worst, 1.0))
    return Landscape(peaks[:count], shares, mirrors, middle, summit, loosening)


def _own_height(target: Target, peak: Peak) -> float:
    return target.about(peak.point).survey(np.zeros((1, len(peak.point)))).own.item()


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
    gap = misfit.sample.weighed(gap)
    return bool(
        tau * (gap @ gap) < 0.5 and _own_height(target, second) < _own_height(target, first) + 1
    )
