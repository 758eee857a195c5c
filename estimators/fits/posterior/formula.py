"""The posterior of a formula's parameters, by each method."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from estimators.arrays import Flags, Floats
from estimators.filters.protocol import LEVEL
from estimators.fits.nonlinear import refusals
from estimators.fits.nonlinear.misfit import Misfit
from estimators.fits.posterior import laplace, peaks, variational
from estimators.fits.posterior.density import curves
from estimators.fits.posterior.draws import Draws, Effort, Reliability, Summary
from estimators.fits.posterior.landscape import Landscape, explore
from estimators.fits.posterior.laplace import Bell
from estimators.fits.posterior.metropolis import Chains, Proposal
from estimators.fits.posterior.mixing import until_mixed
from estimators.fits.posterior.peaks import Peak
from estimators.fits.posterior.priors import Noise, Prior
from estimators.fits.posterior.target import Survey, Target
from estimators.fits.posterior.weights import Weights
from estimators.fits.sample import NOTHING, Unfittable, pieces
from estimators.fits.squares import Goodness, in_range, lengths, rounding, solve

Method = Literal["laplace", "mcmc", "importance", "variational"]
_CLEAR = 4.0  # standard deviations from its bounds, for a parameter to keep its own units
_TRIAL_DRAWS, _PILOT_DRAWS = 512, 1000
_CURVES, _CURVE_CELLS = 250, 500_000  # for the mean curve: the fewest, and the work to spend
_MUCH_WIDER = 1.3
_GOOD_K, _GOOD_SHARE = 0.5, 0.3


class FormulaPosterior(NamedTuple):
    draws: Draws
    summary: Summary
    reliability: Reliability
    goodness: Goodness  # at the mode
    dof: float  # of the Student's t that the tails of parameters with no prior are like
    dic: float
    evidence: float  # its logarithm
    peaks: Floats  # peaks × parameters, the most probable first
    shares: Floats  # of the probability, by peak
    widths: Floats  # by parameter, the std that the first peak's own shape gives it
    twins: Floats  # as in a `Landscape`


class _Found(NamedTuple):
    points: Floats
    rss: Floats
    own: Floats  # the log of each point's density
    summary: Summary
    reliability: Reliability
    weights: Weights


def _root(chart: Target, peak: Peak) -> Floats:
    """Of a peak's covariance in the parameters' own units."""
    return np.asarray(peak.root * chart.slopes(np.zeros((1, len(peak.point))))[1].stretch.T)


def _one_row(root: Floats, rows: int) -> float:
    """The log of the height of a normal prior that is worth one row, to stand in for a flat one."""
    sizes = np.linalg.svd(root, compute_uv=False)
    return -float(np.log(sizes * math.sqrt(math.tau * rows)).sum())


def _plainest(misfit: Misfit, chart: Target, peak: Peak) -> tuple[Target, Peak]:
    """The chart in which the posterior is most like a bell. A distant bound needs no warping."""
    parameters = misfit.parameters
    room = np.minimum(peak.point - parameters.low, parameters.high - peak.point)
    warped = chart.warped & (room < _CLEAR * lengths(_root(chart, peak).T))
    if (warped == chart.warped).all() or not (
        other := peaks.climb(misfit, chart, peak.point, warped)
    ):
        return chart, peak
    rivals = []
    for own, top in ((chart.about(other.point, warped), other), (chart, peak)):
        bell = laplace.approximate(misfit, own, top)
        z = bell.standard(_TRIAL_DRAWS, np.random.default_rng(0))
        weights = Weights.of(own.survey(bell.places(z)).logs - bell.log_density(z))
        rivals.append((weights.effective, own, top._replace(root=bell.root)))
    return max(rivals, key=lambda rival: rival[0])[1:]


def _matched(chart: Target, bell: Bell, z: Floats) -> Floats:
    """Heavy tails have moments that few draws show, and that a warped chart would blow up."""
    return bell.matched(z) if bell.dof > (50 if chart.warped.any() else 2.5) else z


def _approximation(
    misfit: Misfit, chart: Target, bell: Bell, count: int, rng: np.random.Generator
) -> _Found:
    # Unshuffled, evenly spread draws have patterns that any regular subset would keep.
    z, inside = rng.permutation(bell.standard(count, rng)), misfit.parameters.inside
    survey = chart.survey(bell.places(z))
    weights = Weights.of(survey.logs - bell.log_density(z))
    summary = Summary.of(inside(chart.points(bell.places(_matched(chart, bell, z)))), NOTHING)
    marginals = bell.marginals()
    low, high = marginals.interval(LEVEL)
    quantiles = inside(chart.points(np.array([low, marginals.interval(0.0)[0], high])))
    # Beside the same draws unweighed, the weights show the approximation's error and little else.
    points = inside(survey.points)
    (mean, cov, error), plain = weights.moments(points), Summary.of(points, NOTHING)
    reliability = Reliability(
        np.hypot(mean - plain.mean, error * math.sqrt(max(1 - weights.effective / count, 0))),
        k=weights.k,
        widening=np.sqrt(cov.diagonal() / plain.cov.diagonal()),
    )
    # A draw where the formula has no value would leave every prediction without one.
    kept = np.isfinite(survey.logs)
    kept |= not kept.any()
    found = points[kept], survey.rss[kept], survey.own[kept]
    return _Found(*found, summary._replace(quantiles=quantiles), reliability, weights)


def _offered(
    chart: Target, proposal: Proposal, count: int, rng: np.random.Generator
) -> tuple[Survey, Weights]:
    places, logs = proposal.draws(count, rng)
    return (survey := chart.survey(places)), Weights.of(survey.logs - logs)


def _beyond(found: _Found, survey: Survey, weights: Weights) -> _Found:
    """A bell's own draws cannot show what lies far from it. Draws as wide as the prior can."""
    (mean, cov, error), own = weights.moments(survey.points), found.reliability
    widening = np.sqrt(cov.diagonal() / found.summary.cov.diagonal())
    own = own._replace(
        error=np.fmax(own.error, abs(mean - found.summary.mean) - 3 * error),
        widening=np.where(widening > _MUCH_WIDER, widening, own.widening),
    )
    return found._replace(reliability=own)


def _straightest(misfit: Misfit, chart: Target, landscape: Landscape) -> tuple[Target, Proposal]:
    """The chart in which the peaks' own shapes cover the posterior best, for what it costs."""
    proposal, linear = Proposal.over(chart, landscape), misfit.formula.linear & ~chart.warped
    if linear.all() or not linear.any():
        return chart, proposal
    rng = np.random.default_rng(0)
    effective = _offered(chart, proposal, _TRIAL_DRAWS, rng)[1].effective
    with suppress(np.linalg.LinAlgError):
        if effective < 2 * _GOOD_SHARE * _TRIAL_DRAWS:
            other = proposal.carried(chart, sheared := chart.sheared(linear))
            if _offered(sheared, other, _TRIAL_DRAWS, rng)[1].effective > effective:
                return sheared, other
    return chart, proposal


def _chained(chains: Chains, kept: int) -> _Found:
    draws, mixing = until_mixed(partial(chains.run, kept), chains.seconds)
    points, rss = draws.reshape(len(draws), -1).T, chains.trail[..., -2].ravel()
    own = np.full(len(points), -math.inf)
    own[::16] = chains.chart.survey(chains.places[::16]).own
    summary = Summary.of(points, NOTHING)
    return _Found(points, rss, own, summary, Reliability.of(mixing), Weights.of(chains.ratios))


def _weighed(chains: Chains, count: int, rng: np.random.Generator) -> _Found:
    """Where the weights are poor, chains explore the posterior to shape a better proposal.

    Weights say nothing of places that no draw comes near, so those chains' R-hat then counts too.
    """
    (survey, weights), r_hat = _offered(chains.chart, chains.proposal, count, rng), NOTHING
    if weights.k > _GOOD_K or weights.effective < _GOOD_SHARE * count:
        r_hat = until_mixed(partial(chains.run, _PILOT_DRAWS), chains.seconds)[1].r_hat
        chains.adapt()
        survey, weights = _offered(chains.chart, chains.proposal.widened(), count, rng)
    mean, cov, error = weights.moments(survey.points)
    picks = weights.resampled(rng)
    points = survey.points[picks]
    summary = Summary.of(points, NOTHING)._replace(mean=mean, cov=cov)
    reliability = Reliability(
        error, np.full(len(mean), weights.effective), NOTHING, r_hat, weights.k
    )
    return _Found(points, survey.rss[picks], survey.own[picks], summary, reliability, weights)


def _mode(misfit: Misfit, target: Target, starts: Sequence[Floats], stds: Floats) -> Floats:
    """The likeliest point, in the parameters' own units. It may lie on a bound."""
    parameters = misfit.parameters
    tops = [peaks.climb(misfit, target, peaks.inward(parameters, s), own=True) for s in starts]
    point = max((top for top in tops if top), key=lambda top: top.height, default=None)
    if point is None:
        return starts[0]
    # A climb only creeps toward a bound.
    mode = point.point
    for bound in (parameters.low, parameters.high):
        mode = np.where(abs(mode - bound) < 1e-7 * stds, bound, mode)
    return mode


def _dic(misfit: Misfit, noise: Noise, found: _Found) -> float:
    sample, least = misfit.sample, 0.0
    stride = -(-len(found.points) // max(_CURVES, _CURVE_CELLS // sample.rows))
    for some in pieces(sample.rows, 1024):
        misfit.check()
        rows = sample.at(some)
        misses = curves(misfit.formula.plain, found.points[::stride], rows.x).mean(axis=1) - rows.y
        least += float(np.sum(rows.weighed(misses) ** 2))
    return noise.dic(found.rss, least)


def _unheld(misfit: Misfit, point: Floats, flat: Flags) -> Flags:
    """The parameters that neither a prior nor the rows hold."""
    lost = np.zeros(len(flat), np.bool_)
    if flat.any() and (upper := misfit.triangle(point)) is not None:
        rows = upper[:-1, :-1][:, flat]
        solution = solve(rows, np.zeros(len(rows)), rounding(misfit.sample.rows) * lengths(rows))
        lost[flat] = solution.leaves_open(np.eye(rows.shape[1]))
    return lost


def _improper(misfit: Misfit, lost: Flags) -> Unfittable:
    if not lost.any():
        return Unfittable("The priors give no weight to any values that suit the rows. Widen them.")
    names = ", ".join(repr(misfit.parameters.names[place]) for place in np.flatnonzero(lost))
    return Unfittable(
        f"These rows do not determine {names}, and with no prior there is then no posterior. "
        "Give a prior, or both min and max, or take out a parameter."
    )


@in_range()
def posterior(
    misfit: Misfit, priors: Sequence[Prior], noise: Noise, method: Method, effort: Effort
) -> FormulaPosterior:
    parameters, sample = misfit.parameters, misfit.sample
    bounds = zip(priors, parameters.low, parameters.high, strict=True)
    normalisers = np.array([prior.log_normaliser(low, high) for prior, low, high in bounds])
    flat, target = np.isnan(normalisers), Target.of(misfit, priors, noise)
    landscape = explore(misfit, target, priors, flat, effort.seed)
    if not isinstance(landscape, Landscape):
        if misfit.rss(landscape) == math.inf:
            raise refusals.undefined(misfit)
        lost = _unheld(misfit, landscape, flat)
        raise _improper(misfit, lost if lost.any() else flat)
    if (lost := _unheld(misfit, landscape.peaks[0].point, flat)).any():
        raise _improper(misfit, lost)
    samples, peak = method in ("mcmc", "importance"), landscape.peaks[0]
    chart, rng = target.about(peak.point), np.random.default_rng(effort.seed)
    count, whole = effort.count(target.seconds), (chart, landscape)
    if len(landscape.peaks) == 1 or not samples:
        chart, peak = _plainest(misfit, chart, peak)
    if samples:
        landscape = landscape._replace(peaks=[peak, *landscape.peaks[1:]])
        chains = Chains(*_straightest(misfit, chart, landscape), effort.chains, rng)
        if method == "mcmc":
            found = _chained(chains, count // effort.chains)
        else:
            found = _weighed(chains, count, rng)
    else:
        bell = laplace.approximate(misfit, chart, peak)
        if method == "variational":
            some = min(max(2 ** round(math.log2(4e-3 / target.seconds)), 64), 4096)
            z = bell.standard(max(some, 8 * len(priors)), rng)
            bell = variational.fitted(chart, bell, _matched(chart, bell, z))
        found = _approximation(misfit, chart, bell, count, rng)
        if not flat.all():
            found = _beyond(found, *_offered(whole[0], Proposal.over(*whole), count, rng))
    starts = [landscape.summit, found.points[found.own.argmax()]]
    mode = _mode(misfit, target, starts, np.sqrt(found.summary.cov.diagonal()))
    spent = float(peaks.curvatures(misfit, chart, peak)[1].sum())
    goodness = Goodness.of(sample, spent, misfit.rss(mode), misfit.scatter)
    root = _root(chart, peak)
    noises = noise.variances(found.rss, rng) * sample.typical**2
    return FormulaPosterior(
        Draws(np.ascontiguousarray(found.points), noises, effort.chains * (method == "mcmc")),
        found.summary._replace(mode=mode),
        found.reliability,
        goodness,
        math.inf if noise.known else 2 * noise.power - np.count_nonzero(flat),
        _dic(misfit, noise, found),
        found.weights.log_mean + float(np.nansum(normalisers) + _one_row(root[flat], sample.rows)),
        np.array([own.point for own in landscape.peaks]),
        landscape.shares,
        lengths(root.T),
        np.array(landscape.twins).reshape(-1, len(priors)),
    )
