"""The exact posterior of a linear fit, under a normal prior in the coefficients' own units."""

import math

import numpy as np
from scipy import linalg, special

from estimators.arrays import Floats
from estimators.covariance import correlation_root
from estimators.fits.linear import LinearFit, Posterior, penalised
from estimators.fits.posterior.draws import Draws
from estimators.fits.posterior.priors import Noise
from estimators.fits.reduced import Reduced, Rows, Spectrum
from estimators.fits.sample import Unfittable
from estimators.fits.squares import EPSILON, finite

_NODES, _DRAWS = 96, 8000
_NEGLIGIBLE = 32.0  # below the greatest log density


def _statements(coefficients: Floats, mean: Floats, cov: Floats) -> tuple[Rows, Rows]:
    """A prior as rows of unit variance, and as rows that hold exactly. NaN in `mean` is flat."""
    known = ~np.isnan(mean)
    rows = np.column_stack((finite(coefficients[known]), mean[known]))
    cov = cov[np.ix_(known, known)]
    loose = cov.diagonal() > 0
    soft, exact = rows[:0], rows[~loose]
    if loose.any():
        std, root = correlation_root(cov[np.ix_(loose, loose)])
        scaled = finite(rows[loose] / std[:, None])
        # Independent priors stay apart, since their rows may differ in size by any factor.
        soft = (
            linalg.solve(root.T, scaled) if len(root) == len(std) else linalg.pinv(root.T) @ scaled
        )
        exact = np.vstack((exact, linalg.null_space(root).T @ scaled))
    return Rows(soft[:, :-1], soft[:, -1]), Rows(exact[:, :-1], exact[:, -1])


def posterior(reduced: Reduced, mean: Floats, cov: Floats, intercept: bool) -> LinearFit:
    """Normal if the noise is known. If not, it has the prior dσ/σ, and is integrated over."""
    soft, exact = _statements(reduced.basis.to_user()[not intercept :], mean, cov)
    reduced = reduced._replace(exact=reduced.exact.beside(exact))
    if not math.isnan(std := reduced.sample.std):
        fit = penalised(reduced, soft.times(std), intercept)
        return fit._replace(dic=2 * (fit.goodness.spent - fit.goodness.log_likelihood))
    plain = penalised(reduced, Rows.none(reduced.basis.width), intercept)
    if not (dof := plain.goodness.left):
        raise Unfittable(
            "The terms can meet every row exactly, so the rows say nothing of the noise. Give "
            "measurement_std, more rows, or fewer terms."
        )
    if len(soft.sides):
        return _over_noise(reduced, soft, plain, intercept)
    rss, spent = max(plain.goodness.rss, 1e-300), plain.goodness.spent
    logs = math.log(dof / rss) + special.digamma(dof / 2) - math.log(dof / 2)
    return plain._replace(
        posterior=plain.posterior._replace(inflation=_inflation(dof)),
        dic=Noise.of(reduced.sample, 0, 0).dic_of(dof / rss, logs, dof + spent, rss),
    )


def draws(posterior: Posterior) -> Draws:
    """Of the weights, always the same."""
    rng, (mean, root, _) = np.random.default_rng(0), posterior.solution
    parts, dof = rng.choice(len(posterior.weights), _DRAWS, p=posterior.weights), posterior.dof
    widenings = dof / rng.chisquare(dof, _DRAWS) if dof < math.inf else np.ones(_DRAWS)
    stds = np.sqrt(posterior.variances[parts] * widenings[:, None])
    moves = posterior.moves[parts] + stds * rng.standard_normal(stds.shape)
    return Draws(mean + moves @ root.T, posterior.noises[parts] * widenings, 0)


def _inflation(dof: float) -> float:
    return dof / (dof - 2) if dof > 2 else math.nan


def _over_noise(reduced: Reduced, soft: Rows, plain: LinearFit, intercept: bool) -> LinearFit:
    """A mixture of normals, by the trapezoid rule in log σ, whose error falls exponentially."""
    sample, dof, n = reduced.sample, plain.goodness.left, reduced.sample.rows
    floor = EPSILON**2 * max(float(np.sum(reduced.data.sides**2)), 1e-200)
    unit = max(plain.goodness.rss, floor) / dof  # the variance at a ratio of one
    spectrum = Spectrum.of(reduced, soft.times(math.sqrt(unit)))
    solution, seen, pulled, strain = spectrum
    rss = max(reduced.rss(solution.mean), floor)

    def squares(ratios: Floats) -> tuple[Floats, Floats]:
        data, prior = spectrum.squares(ratios, rss)
        return np.maximum(data, floor), prior

    def densities(logs: Floats) -> tuple[Floats, Floats]:
        """The log of the evidence at each log ratio, and of the posterior but for a constant."""
        ratios = np.exp(logs)
        data, prior = squares(ratios)
        evidence = spectrum.occam(ratios, n) - plain.goodness.log_stds
        evidence -= (n * (logs + math.log(math.tau * unit)) + (data / ratios + prior) / unit) / 2
        return evidence, evidence + spectrum.flat * logs / 2

    whole_way = np.where(pulled > 0, -strain / pulled, 0.0)
    farthest = rss - 2 * whole_way @ strain + whole_way**2 @ seen
    low, high = math.log(dof / n) - 6, math.log(farthest / unit) + 6 + 2 * _NEGLIGIBLE / dof
    # A prior at odds with the rows can give two peaks, so the first look is a close one.
    logs = np.linspace(low, high, 16 * _NODES)
    while True:
        density = finite(densities(logs)[1])
        inside = np.flatnonzero(density >= density.max() - _NEGLIGIBLE)
        first, last = max(inside[0] - 1, 0), min(inside[-1] + 1, len(logs) - 1)
        done = last - first > _NODES // 2 or logs[last] - logs[first] < 1e-6
        logs = np.linspace(logs[first], logs[last], _NODES)
        if done:
            break
    evidences, density = densities(logs)
    weights, ratios = special.softmax(density), np.exp(logs)
    precisions, moves = spectrum.at(ratios)
    noises = unit * ratios
    mixture = Posterior(
        solution,
        moves,
        noises[:, None] / precisions,
        noises * sample.typical**2,
        weights,
        math.inf,
        1.0 if n - spectrum.flat > 2 else math.nan,
    )
    # The mode is the mean at the noise that is likeliest for it: expectation-maximisation.
    data, prior = squares(ratios)
    likeliest = ratios[[np.argmin(n * np.log(data) + prior / unit)]]
    for _ in range(200):
        before, likeliest = likeliest, squares(likeliest)[0] / n / unit
        if abs(likeliest - before) < 1e-12 * before:
            break
    spent = float(weights @ (seen / precisions).sum(axis=1))
    goodness = reduced.goodness(mixture.moments()[0], spent, intercept)
    tau, log_tau, misfit = np.array([1 / noises, -np.log(noises), data / noises + spent]) @ weights
    return plain._replace(
        dic=Noise.of(sample, 0, 0).dic_of(tau, log_tau, misfit, goodness.rss),
        posterior=mixture,
        mode=solution.mean + solution.root @ spectrum.at(likeliest)[1][0],
        goodness=goodness,
        evidence=float(special.logsumexp(evidences)) + math.log((logs[1] - logs[0]) / 2),
    )
