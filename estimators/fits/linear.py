"""A linear fit's posterior, and least squares with or without a pull on the weights."""

import math
from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats
from estimators.fits.basis import Basis
from estimators.fits.curve import Curve
from estimators.fits.reduced import Reduced, Rows, Spectrum
from estimators.fits.squares import Goodness, Solution

_AS_SOLVED: Floats = np.ones(1)


class Posterior(NamedTuple):
    """Of a basis's weights. Each part is independent along the columns of the solution's root."""

    solution: Solution
    moves: Floats  # parts × columns, from the solution's mean
    variances: Floats  # parts × columns
    noises: Floats  # the rest are as in a `Curve`
    weights: Floats
    dof: float
    inflation: float = 1.0

    @staticmethod
    def single(solution: Solution, variance: Floats | float, noise: float, dof: float) -> Posterior:
        moves = np.zeros((1, solution.root.shape[1]))
        return Posterior(solution, moves, moves + variance, np.array([noise]), np.ones(1), dof)

    def curve(self, rows: Floats) -> Curve:
        """Of these sums of the weights."""
        spread = self.solution.spread(rows)
        means = (rows @ self.solution.mean)[:, None] + spread @ self.moves.T
        variances = spread**2 @ self.variances.T
        if not spread.shape[1] and self.solution.null.size:
            unknown = self.solution.leaves_open(rows)
            means[unknown] = variances[unknown] = np.nan
        return Curve(means, variances, *self[3:])

    def moments(self) -> tuple[Floats, Floats]:
        """The mean, and columns whose outer products add up to the covariance before inflation."""
        mean, root, _ = self.solution
        move = self.weights @ self.moves
        directions = root * np.sqrt(self.weights @ self.variances)
        if len(self.weights) > 1:
            scatter = (self.moves - move).T * np.sqrt(self.weights)
            directions = np.hstack((directions, root @ scatter))
        return mean + root @ move, directions


class LinearFit(NamedTuple):
    basis: Basis
    posterior: Posterior
    mode: Floats  # the likeliest weights
    goodness: Goodness
    evidence: float  # its logarithm
    crowding: Floats  # by feature, its variance inflation factor
    penalty: float = math.nan
    dic: float = math.nan


def penalised(reduced: Reduced, pull: Rows, intercept: bool) -> LinearFit:
    """The least sum of the squares of the data and the pull.

    Its errors are those of the posterior under the prior that the pull amounts to, which allows
    for the bias that it brings (Wahba 1983).
    """
    spectrum, sample = Spectrum.of(reduced, pull), reduced.sample
    solution = spectrum.solution
    spent = float(spectrum.seen.sum()) if spectrum.pulled.any() else len(spectrum.seen)
    goodness = reduced.goodness(solution.mean, spent, intercept)
    squares = goodness.rss + float(np.sum(pull.misses(solution.mean) ** 2))
    evidence = spectrum.occam(_AS_SOLVED, sample.rows).item() + _marginal(goodness, squares)
    variance, dof = goodness.variance, goodness.dof
    if 0 < dof < math.inf and spectrum.pulled.any():
        # Satterthwaite's. Shrunken residuals are small, but no fewer for that.
        unevenness = sample.rows - 2 * spent + float(spectrum.seen @ spectrum.seen)
        dof = min(max(dof**2 / max(unevenness, 1e-14), 1.0), sample.rows)
    posterior = Posterior.single(solution, variance, variance * sample.typical**2, dof)
    crowding = reduced.inflation(intercept)
    return LinearFit(reduced.basis, posterior, solution.mean, goodness, evidence, crowding)


def _marginal(goodness: Goodness, squares: float) -> float:
    """The log density of such residuals. A noise σ that is not known has the prior dσ/σ."""
    half = goodness.rows / 2
    if goodness.known:
        return goodness._replace(rss=squares).log_likelihood
    if not goodness.left:
        return math.nan
    scale = half * math.log(math.pi * max(squares, 1e-320))
    return math.lgamma(half) - math.log(2) - scale - goodness.log_stds
