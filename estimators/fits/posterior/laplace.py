"""Laplace's approximation given the noise, integrated over the noise.

It is exact for a formula that is linear in its parameters, under normal or flat priors.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from estimators.arrays import Floats
from estimators.fits.curve import Curve
from estimators.fits.nonlinear.misfit import Misfit
from estimators.fits.posterior.density import LAW
from estimators.fits.posterior.peaks import Peak, curvatures
from estimators.fits.posterior.priors import Law, Noise
from estimators.fits.posterior.target import Target
from estimators.libraries import library

_NODES = 64
_NEGLIGIBLE = 24.0  # below the greatest log density


class Bell(NamedTuple):
    """A place is `centre` + `root`·z. z is a mixture of normals, each with independent entries."""

    centre: Floats
    root: Floats
    weights: Floats
    means: Floats  # parts × coordinates
    precisions: Floats
    dof: float  # of the Student's t that its heaviest tail is like

    def standard(self, count: int, rng: np.random.Generator) -> Floats:
        """Draws of z, spread more evenly than by chance."""
        sobol = (
            library("scipy.stats.qmc")
            .Sobol(len(self.centre) + 1, rng=rng)
            .random_base2((count - 1).bit_length())
        )
        shares = sobol[:count] + 2.0**-31
        part = np.searchsorted(np.cumsum(self.weights)[:-1], shares[:, 0])
        normal = special.ndtri(shares[:, 1:])
        return np.asarray(self.means[part] + normal / np.sqrt(self.precisions)[part])

    def matched(self, z: Floats) -> Floats:
        """The draws, nudged so that their mean and covariance are exact."""
        if len(z) < 4 * z.shape[1]:
            return z
        mean = self.weights @ self.means
        scatter, z = self.means - mean, z - z.mean(axis=0)
        cov = (scatter.T * self.weights) @ scatter + np.diag(self.weights @ (1 / self.precisions))
        have, want = np.linalg.cholesky(z.T @ z / len(z)), np.linalg.cholesky(cov)
        return np.asarray(mean + z @ np.linalg.solve(have.T, want.T))

    def places(self, z: Floats) -> Floats:
        return self.centre + z @ self.root.T

    def log_density(self, z: Floats) -> Floats:
        """Of the places of these draws."""
        pulls = self.means * self.precisions
        heights = (np.log(self.precisions / math.tau) - self.means * pulls).sum(axis=1) / 2
        logs = z @ pulls.T - z**2 @ self.precisions.T / 2 + (heights + np.log(self.weights))
        top = logs.max(axis=1)
        logs = top + np.log(np.exp(logs - top[:, None]).sum(axis=1))
        return np.asarray(logs - np.linalg.slogdet(self.root)[1])

    def marginals(self) -> Curve:
        variances = self.root**2 @ (1 / self.precisions).T
        return Curve(
            self.places(self.means).T, variances, np.zeros(len(self.weights)), self.weights
        )


def approximate(misfit: Misfit, chart: Target, peak: Peak) -> Bell:
    """About a peak that is the chart's origin."""
    root, shares, pull = curvatures(misfit, chart, peak)
    centre, noise = np.zeros(len(root)), chart.model.noise
    if noise.known:
        return Bell(centre, root, np.ones(1), centre[None], 1 + centre[None], math.inf)
    if chart.warped.any() or not np.isin(chart.model.terms[:, LAW], (Law.FLAT, Law.NORMAL)).all():
        # As the noise grows the peak slides toward the prior, by a way known only for normal ones.
        pull = 0 * pull
    return Bell(centre, root, *_over_noise(noise, shares, pull))


def _over_noise(noise: Noise, shares: Floats, pull: Floats) -> tuple[Floats, Floats, Floats, float]:
    """By the trapezoid rule in the log of the noise's precision, as a ratio to that at the peak."""
    pull = np.where(shares > 1e-9, pull, 0.0)
    # No curve, however it bends, takes away more than the whole sum of squares.
    if np.sum(pull**2 / np.maximum(shares, 1e-9)) > 2 * noise.power:
        pull = 0 * pull
    dof, width = max(2 * noise.power - shares.sum(), 0.5), 8 / math.sqrt(noise.power)
    logs = np.linspace(-width - 2 * _NEGLIGIBLE / dof, 2 * width, 8 * _NODES)
    for _ in range(2):
        ratios = np.exp(logs)[:, None]
        precisions = ratios * shares + (1 - shares)
        moves = (1 - ratios) * pull / precisions
        density = noise.power * (logs - np.expm1(logs))
        density += (moves**2 * precisions - np.log(precisions)).sum(axis=1) / 2
        # The variance comes from further out than the probability does.
        reach = density + np.maximum(-np.log(precisions).min(axis=1), 0) * (dof > 2.5)
        inside = logs[reach >= density.max() - _NEGLIGIBLE]
        logs = np.linspace(inside[0], inside[-1], _NODES)
    return np.maximum(special.softmax(density), 1e-300), moves, precisions, dof
