"""A Gaussian process's marginal likelihood, and the hyperparameters at which it is highest.

They are held as logarithms, in one vector: each length scale, the variance of the signal, and that
of a typical reading's noise. Equations are those of Rasmussen and Williams (2006).
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.linalg import blas, lapack

from estimators.arrays import Floats, Ints
from estimators.fits.kernels import Kernel
from estimators.fits.sample import Check, Unfittable
from estimators.fits.squares import finite

SIGNAL, NOISE = -2, -1
JITTER = 1e-10  # the least noise, as a share of the signal's variance, so that the matrix factors
_STEPS = 300
_PROBED_INPUTS = 32
# A gain over white noise, in log likelihood a row, that amounts to explaining 80% of the variance.
_WELL_EXPLAINED = math.log(5) / 2


class Marginal(NamedTuple):
    """Of rows whose target has a size of about 1. Length scales are multiples of the kernel's."""

    kernel: Kernel
    x: Floats
    y: Floats
    shares: Floats  # each row's noise variance, over a typical one's

    def at(self, rows: Ints | slice) -> Marginal:
        return Marginal(self.kernel, self.x[rows], self.y[rows], self.shares[rows])

    def stretched(self, logs: Floats) -> Kernel:
        return self.kernel.with_lengths(self.kernel.lengths * np.exp(logs[:SIGNAL]))

    def noises(self, logs: Floats) -> Floats:
        """By row, as a share of the signal's variance."""
        return finite(np.exp(logs[NOISE] - logs[SIGNAL]) * self.shares + JITTER)

    def factored(self, logs: Floats, likeness: Floats) -> tuple[Floats, Floats, float]:
        """For C = likeness + noises: its Cholesky factor, C⁻¹y, and the log likelihood (2.30)."""
        matrix = likeness.copy().T
        np.fill_diagonal(matrix, 1 + self.noises(logs))
        lower, failed = lapack.dpotrf(matrix, lower=True, overwrite_a=True)
        weights = lapack.dpotrs(lower, self.y, lower=True)[0]
        spread = 2 * np.log(lower.diagonal()).sum() + len(self.y) * logs[SIGNAL]
        value = normal(self.y @ weights * np.exp(-logs[SIGNAL]), spread, len(self.y))
        if failed or not math.isfinite(value):
            raise Unfittable(
                "The given hyperparameters or errors are far out of scale with these rows. Check "
                "their units, or leave them out to have them estimated."
            )
        return lower, weights, value

    def likeness(self, logs: Floats) -> Floats:
        return self.kernel.among(self.stretched(logs).placed(self.x))

    def with_gradient(self, logs: Floats) -> tuple[float, Floats]:
        """Each derivative is −½·tr(W·dC), with W = C⁻¹ − aaᵀ/signal and a = C⁻¹y (5.9)."""
        u, count, signal = self.stretched(logs).placed(self.x), len(self.y), np.exp(logs[SIGNAL])
        likeness, slopes = self.kernel.falling(u, u, slopes=True)
        lower, a, value = self.factored(logs, likeness)
        # Only the lower triangle is formed, and the upper stays zero.
        W = lapack.dpotri(lower, lower=True, overwrite_c=True)[0]
        W = blas.dsyr(-1 / signal, a, a=W, lower=True, overwrite_a=True)
        noise = -W.diagonal() @ (self.noises(logs) - JITTER) / 2
        np.fill_diagonal(W, 0.0)
        W *= slopes.T
        # Σ W·(uᵢ − uⱼ)² is multiplied out, so that no matrix is needed for each input.
        by_axis = 2 * np.einsum("ij,ij->j", u, W @ u) - (W.sum(axis=0) + W.sum(axis=1)) @ u**2
        lengths = by_axis[: self.x.shape[1]]
        lengths[self.kernel.cyclic] += by_axis[self.x.shape[1] :]
        return value, np.append(lengths, ((self.y @ a / signal - count) / 2 - noise, noise))

    @property
    def patternless(self) -> float:
        """The log likelihood if the target were all noise, of the likeliest size."""
        count = len(self.y)
        variance = max(float(self.y**2 @ (1 / self.shares)) / count, 1e-300)
        return normal(count, count * math.log(variance) + np.log(self.shares).sum(), count)


def normal(distance: float, log_determinant: float, count: int) -> float:
    return -float(distance + log_determinant + count * math.log(math.tau)) / 2


class Freedom(NamedTuple):
    """Which hyperparameters are given."""

    given: Floats  # NaN where not
    ratio: float = math.nan  # the noise's less the signal's, if both move but must keep step

    @property
    def free(self) -> Ints:
        places = np.flatnonzero(np.isnan(self.given))
        return places if math.isnan(self.ratio) else places[:-1]

    def kept(self, logs: Floats) -> Floats:
        """With what is given put in."""
        logs = np.where(np.isnan(self.given), logs, self.given)
        if not math.isnan(self.ratio):
            logs[NOISE] = logs[SIGNAL] + self.ratio
        return logs


class Peak(NamedTuple):
    value: float
    logs: Floats
    converged: bool = True


def climbed(marginal: Marginal, freedom: Freedom, start: Floats, check: Check) -> Peak:
    free, inputs = freedom.free, marginal.x.shape[1]
    bounds = np.log([(1e-5, 1e5)] * inputs + [(1e-10, 1e5), (1e-12, 1e3)])[free]
    seen: dict[bytes, tuple[float, Floats]] = {}

    def logs_at(place: Floats) -> Floats:
        logs = start.copy()
        logs[free] = place
        return freedom.kept(logs)

    def measured(place: Floats) -> tuple[float, Floats]:
        if (key := place.tobytes()) not in seen:
            check()
            value, gradient = marginal.with_gradient(logs_at(place))
            gradient[SIGNAL] += 0.0 if math.isnan(freedom.ratio) else gradient[NOISE]
            seen[key] = value, gradient[free]
        return seen[key]

    first = np.clip(start[free], *bounds.T)
    # Within bounds, L-BFGS-B's first step is the whole gradient, which would leap to a corner.
    unit = max(float(abs(measured(first)[1]).max()), 1.0)

    def loss(place: Floats) -> tuple[float, Floats]:
        value, gradient = measured(place)
        return -value / unit, -gradient / unit

    found = optimize.minimize(
        loss,
        first,
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(*bounds.T),
        options={"maxfun": _STEPS, "gtol": 1e-3 / unit, "ftol": 1e-8, "maxls": 10, "maxcor": 20},
    )
    # A line search fails only once rounding hides what is left to gain.
    return Peak(measured(found.x)[0], logs_at(found.x), found.status != 1)


def _tried(marginal: Marginal, freedom: Freedom, lengths: Floats, check: Check) -> Peak:
    """The better of little noise and much at these lengths, with the variances to scale."""
    starts = [freedom.kept(np.append(lengths, (0.0, math.log(noise)))) for noise in (0.01, 0.5)]
    likeness, count, found = marginal.likeness(starts[0]), len(marginal.y), []
    for logs in starts[: 1 if starts[0][NOISE] == starts[1][NOISE] else 2]:
        check()
        _, weights, value = marginal.factored(logs, likeness)
        if np.isnan(freedom.given[SIGNAL:]).all():
            factor = max(float(marginal.y @ weights) / count, 1e-10)
            value += count * (factor - 1 - math.log(factor)) / 2
            logs[SIGNAL:] += math.log(factor)
        found.append(Peak(value, logs))
    return _highest(found)


def _highest(peaks: list[Peak]) -> Peak:
    return max(peaks, key=lambda peak: peak.value)


def search(marginal: Marginal, freedom: Freedom, check: Check, among: int = 0) -> Peak:
    """Length scales are scanned first, since from too long a one all detail looks like noise.

    The rows may be as close together as those of a larger table that they are `among`.
    """
    count, inputs = marginal.x.shape
    unknown = np.flatnonzero(np.isnan(freedom.given[:SIGNAL]))
    longest = math.log(2 * math.sqrt(inputs))
    shortest = min(math.log(3) - math.log(among or count) / inputs - 1, longest - 2)
    ladder = np.arange(longest, shortest, -0.9)[: None if len(unknown) else 1]
    scan = [_tried(marginal, freedom, np.full(inputs, rung), check) for rung in ladder]
    values = np.array([-np.inf, *(tried.value for tried in scan), -np.inf])
    tops = np.flatnonzero((values[1:-1] > values[:-2]) & (values[1:-1] >= values[2:]))
    tops = tops[np.argsort(-values[1:-1][tops])[:2]]
    best = _highest([climbed(marginal, freedom, scan[top].logs, check) for top in tops])
    gain = (best.value - marginal.patternless) / count
    if gain > _WELL_EXPLAINED or not 1 < len(unknown) <= _PROBED_INPUTS:
        return best
    # Fine detail along one input is hidden while the others' lengths are as short.
    alone = [
        _tried(marginal, freedom, np.where(np.arange(inputs) == place, rung, longest + 2), check)
        for place in unknown
        for rung in (-1.5, -3.0)
    ]
    # Detail along a few of them together is found only from a start that assumes little noise.
    eager = freedom.kept(np.append(np.full(inputs, -0.5), (0.0, -4.0)))
    starts = _highest(alone).logs, eager
    return _highest([best, *(climbed(marginal, freedom, start, check) for start in starts)])
