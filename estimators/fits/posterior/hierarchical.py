"""A linear fit whose coefficients and noise have inverse-gamma priors on their variances.

Coefficients with a flat prior are integrated out exactly, and the others are sampled.
"""

import inspect
import math
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from estimators.arrays import Flags, Floats
from estimators.fits.curve import Curve
from estimators.fits.linear import LinearFit, Posterior
from estimators.fits.posterior import gibbs
from estimators.fits.posterior.draws import Draws, Effort, Reliability, Summary
from estimators.fits.posterior.gibbs import Shrinkage
from estimators.fits.posterior.mixing import until_mixed
from estimators.fits.posterior.priors import Noise, log_likelihood
from estimators.fits.reduced import Reduced
from estimators.fits.sample import SLICE, Check, Unfittable, pieces
from estimators.fits.squares import EPSILON, Goodness, Solution, finite, in_range, solve, triangle

_WARM_UP, _ROUNDS, _ROUND = 100, 30, 16  # steps; and for the scale, rounds of so many steps
_LEAST_WIDTH = 3.0  # of a learned prior, in a lone term's standard errors, over √terms
_ASCENTS = 50
_RARE = 0.01


class Hierarchical(NamedTuple):
    fit: LinearFit  # with the draws' mean and covariance
    draws: Draws  # of the basis's weights
    summary: Summary  # of the coefficients
    reliability: Reliability
    dof: float  # of the Student's t that a new reading's tails are like
    guessed: bool  # whether the noise has a prior only because no row is to spare

    def curve(self, x: Floats) -> Curve:
        rows, solution = self.fit.basis.matrix(x), self.fit.posterior.solution
        curve = self.draws.curve(lambda points, some: some @ points.T, rows)
        if solution.null.size:
            curve.means[solution.leaves_open(rows)] = np.nan
        return curve


class _Split(NamedTuple):
    """The weights are `held`·c + `free`·(`sides` − `overlap`·c + σ·ε), for standard normal ε."""

    held: Floats
    free: Solution
    overlap: Floats
    sides: Floats
    upper: Floats  # the triangle of the rows that are left for c

    @staticmethod
    def of(reduced: Reduced, axes: Floats, flat: Flags) -> _Split:
        matrix, sides = reduced.data
        loose, held = axes[:, flat], axes[:, ~flat]
        _, root, null = solve(finite(matrix @ loose), sides, reduced.blur @ abs(loose))
        free = Solution(np.zeros(len(axes)), loose @ root, loose @ null)
        both = np.column_stack((matrix @ free.root, finite(matrix @ held), sides))
        upper, rank = triangle([np.asfortranarray(both)], both.shape[1]), root.shape[1]
        free = free._replace(root=free.root @ np.linalg.inv(upper[:rank, :rank]))
        return _Split(held, free, upper[:rank, rank:-1], upper[:rank, -1], upper[rank:, rank:])

    def weights(self, c: Floats, jolts: Floats | float = 0.0) -> Floats:
        return c @ self.held.T + (self.sides - c @ self.overlap.T + jolts) @ self.free.root.T


def _run(
    model: Shrinkage, rng: np.random.Generator, c: Floats, kept: int, steps: int, check: Check
) -> Floats:
    trail = np.empty((kept, len(c) + 2))
    for some in pieces(kept, math.ceil(SLICE / gibbs.seconds(len(c)) / steps)):
        check()
        gibbs.sweep(model, rng, c, steps, trail[some])
    return finite(trail)


def _likeliest(squares: Floats, shape: float, floor: float) -> float:
    """The log of the scale at which draws with these half squares are likeliest."""

    def slope(log: float) -> float:
        return float(np.mean(squares / (squares + math.exp(log)))) - 1 / (2 * shape + 1)

    return optimize.brentq(slope, floor, 700, xtol=0.01) if slope(floor) > 0 > slope(700) else floor


def _learned(model: Shrinkage, start: float, check: Check) -> tuple[Shrinkage, float]:
    """One factor for all the scales, by Monte Carlo EM; and the mean sum of squares under it.

    It has a floor, since a prior that collapses would claim to know that every term is zero.
    """
    rng, c, units = np.random.default_rng(0), np.zeros(len(model.scales)), model.scales
    logs, sums, last = [math.log(start)], [], slice(-_ROUNDS // 2, None)
    for _ in range(_ROUNDS):
        model = model._replace(scales=units * math.exp(logs[-1]))
        trail = _run(model, rng, c, _ROUND, 1, check)
        squares, variance = finite(trail[:, :-2] ** 2 / (2 * units)), trail[:, -1].mean()
        floor = math.log(model.shape * _LEAST_WIDTH**2 * max(variance, 1e-280) / len(c))
        logs.append(_likeliest(squares, model.shape, floor))
        sums.append(trail[:, -2].mean())
    scales = units * math.exp(np.mean(logs[last]))
    return model._replace(scales=scales), float(np.mean(sums[last]))


def _scaled(model: Shrinkage, alone: Solution, plain: Goodness, check: Check) -> Shrinkage:
    """With terms of equal spread. `alone` and `plain` are of least squares.

    Inputs that are much alike need large coefficients to show their difference. If shrinking
    costs more of the fit than chance explains, each is measured by its own standard error instead.
    """
    count, start = len(model.scales), max(plain.total, 1e-200) / len(model.scales)
    even, rss = _learned(model, start, check)
    rank, errors = max(alone.root.shape[1], 1), np.sum(alone.spread(np.eye(count)) ** 2, axis=1)
    ratio = np.float64(rss - plain.rss) / rank / plain.variance
    if not special.fdtrc(rank, min(plain.dof, 1e9), ratio) < _RARE:
        return even
    return _learned(model._replace(scales=np.fmax(errors, model.scales)), start, check)[0]


def _mode(model: Shrinkage, trail: Floats, check: Check) -> Floats:
    """From the likeliest draw and from the mean. `model` has the noise of all the coefficients."""

    likelihood = inspect.unwrap(log_likelihood)

    def likeliest(points: Floats) -> Floats:
        priors = (model.shape + 0.5) * np.log1p(points[:, :-2] ** 2 / (2 * model.scales)).sum(1)
        heights = np.array([likelihood(model.noise, rss) for rss in points[:, -2].tolist()])
        return np.asarray(points[(heights - priors).argmax()])

    tops = np.array([likeliest(trail), trail.mean(axis=0)])
    for top in tops:
        for _ in range(_ASCENTS):
            check()
            before, top[-2] = top[:-2].copy(), gibbs.ascend(model, top[:-2], 8)
            if (abs(top[:-2] - before) <= 1e-6 * trail[:, :-2].std(axis=0)).all():
                break
    return likeliest(tops)[:-2]


def _axes(reduced: Reduced, scales: Floats | None, intercept: bool) -> tuple[Floats, Flags]:
    """The weights that each coefficient stands for, and which coefficients have a flat prior."""
    basis = reduced.basis
    if scales is not None:
        return basis.from_user()[:, not intercept :], np.isnan(scales)
    axes = np.eye(basis.width)
    if not intercept:
        axes[0] = -basis.to_user()[0]
    axes = axes[:, not intercept :]
    # A term that never varies has no size for a prior to go by.
    seen = np.linalg.norm((reduced.data.matrix @ axes)[intercept:], axis=0)
    return axes, seen <= reduced.blur @ abs(axes)


@in_range()
def fit(
    reduced: Reduced,
    shape: float,
    scales: Floats | None,
    noise_prior: tuple[float, float] | None,
    intercept: bool,
    effort: Effort,
    check: Check,
) -> Hierarchical:
    """`scales` are in the coefficients' own units, with NaN for flat; or else are learned."""
    sample, basis = reduced.sample, reduced.basis
    axes, flat = _axes(reduced, scales, intercept)
    split, plain = _Split.of(reduced, axes, flat), reduced.solved()
    least_squares = reduced.goodness(plain.mean, plain.root.shape[1], intercept)
    blur = reduced.blur @ abs(split.held)
    alone = solve(split.upper[:, :-1], split.upper[:, -1], blur)
    if guessed := noise_prior is None and not (least_squares.known or least_squares.left):
        if sample.rows <= len(split.sides) or not least_squares.total > 0:
            raise Unfittable("These rows say nothing of the noise. Give noise_prior, or more rows.")
        # The terms can meet every row, so the prior dσ/σ would put all its weight at zero.
        noise_prior = 0.5, least_squares.total / (sample.rows - len(split.sides)) / 2
    whole, rank = Noise.of(sample, *noise_prior or (0.0, 0.0)), len(split.sides)
    noise = whole._replace(power=whole.power - rank / 2)
    if scales is not None:
        model = Shrinkage.of(split.upper, reduced.rest, shape, scales[~flat], noise)
    else:
        units = 1 / np.sum(split.upper[:, :-1] ** 2, axis=0)
        model = Shrinkage.of(split.upper, reduced.rest, shape, units, noise)
        model = _scaled(model, alone, least_squares, check) if len(units) else model
    rng, seconds = np.random.default_rng(effort.seed), gibbs.seconds(len(model.scales))
    kept = effort.count(seconds) // effort.chains
    # Half of the chains start at zero, and half where the rows alone would put them.
    states, to_user = np.zeros((effort.chains, len(model.scales))), basis.to_user()[not intercept :]
    states[1::2] = alone.mean
    trail = jolts = weights = np.empty(0)

    def run(steps: int) -> Floats:
        nonlocal trail, jolts, weights
        runs = [_run(model, rng, c, _WARM_UP + kept, steps, check)[_WARM_UP:] for c in states]
        trail = np.concatenate(runs)
        jolts = np.sqrt(trail[:, -1:]) * rng.standard_normal((len(trail), rank))
        weights = split.weights(trail[:, :-2], jolts)
        return finite(to_user @ weights.T).reshape(-1, effort.chains, kept)

    coefficients, mixing = until_mixed(run, seconds)
    mode = split.weights(_mode(model._replace(noise=whole), trail, check))
    own, noises = Summary.of(weights, mode), trail[:, -1] * sample.typical**2
    lost = 16 * EPSILON * abs(split.held) @ abs(trail[:, :-2]).mean(axis=0)
    if (lost > np.sqrt(own.cov.diagonal()) / 100 + 1e4 * EPSILON * abs(own.mean).max()).any():
        raise Unfittable(
            "In the inputs' own units the coefficients cancel beyond all precision. Leave out "
            "coefficient_prior's scale, or count the inputs from a nearer origin."
        )
    root = triangle([np.asfortranarray(weights - own.mean)], basis.width).T / math.sqrt(len(trail))
    posterior = Posterior.single(
        Solution(own.mean, root, split.free.null), 1.0, float(noises.mean()), math.inf
    )
    rss, least = trail[:, -2] + np.sum(jolts**2, axis=1), reduced.rss(own.mean)
    spent = min(float(np.mean((rss - least) / trail[:, -1])), plain.root.shape[1])
    goodness, dic = reduced.goodness(own.mean, spent, intercept), whole.dic(rss, least)
    crowding = reduced.inflation(intercept)
    return Hierarchical(
        LinearFit(basis, posterior, mode, goodness, math.nan, crowding, dic=dic),
        Draws(weights, noises, effort.chains),
        Summary.of(coefficients.reshape(len(to_user), -1).T, to_user @ mode),
        Reliability.of(mixing),
        math.inf if noise.known else 2 * noise.power,
        guessed,
    )
