"""What is believed of a parameter, and of the noise, before any row."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy import special

from estimators.arrays import Floats
from estimators.compiled import inline
from estimators.fits.sample import Sample
from estimators.fits.squares import EPSILON

Law = IntEnum("Law", "FLAT NORMAL LOG_NORMAL GAMMA INVERSE_GAMMA")


class Prior(NamedTuple):
    """Its numbers are a mean and std, those of the logarithm, or a shape and a scale."""

    law: Law = Law.FLAT
    first: float = 0.0
    second: float = 1.0

    def _standard(self, value: float) -> float:
        if self.law == Law.NORMAL:
            return (value - self.first) / self.second
        ratio = np.float64(max(value, 0.0))
        with np.errstate(divide="ignore", over="ignore"):
            if self.law == Law.LOG_NORMAL:
                return float((np.log(ratio) - self.first) / self.second)
            return float(ratio / self.second if self.law == Law.GAMMA else self.second / ratio)

    def _tails(self, value: float) -> tuple[float, float]:
        """The probabilities below and above."""
        at = self._standard(value)
        if self.law in (Law.NORMAL, Law.LOG_NORMAL):
            return float(special.ndtr(at)), float(special.ndtr(-at))
        tails = float(special.gammainc(self.first, at)), float(special.gammaincc(self.first, at))
        return tails if self.law == Law.GAMMA else tails[::-1]

    def mass(self, low: float, high: float) -> float:
        """Between two bounds. A flat prior has a density of one."""
        if self.law == Law.FLAT:
            return high - low
        (below, above), (under, over) = self._tails(low), self._tails(high)
        return under - below if below < 0.5 else above - over

    def quantiles(self, shares: Floats, low: float, high: float) -> Floats:
        """Of the part between two bounds. They only guide a search, so far tails may be rough."""
        if self.law == Law.FLAT:
            return low + shares * (high - low)
        shares = self._tails(low)[0] + shares * self.mass(low, high)
        if self.law == Law.GAMMA:
            return np.asarray(self.second * special.gammaincinv(self.first, shares))
        if self.law == Law.INVERSE_GAMMA:
            return np.asarray(self.second / special.gammainccinv(self.first, shares))
        normal = self.first + self.second * special.ndtri(shares)
        return np.asarray(normal if self.law == Law.NORMAL else np.exp(normal))

    def log_normaliser(self, low: float, high: float) -> float:
        """What `log_prior` leaves out. NaN if the prior is flat without end."""
        if not 0 < (mass := self.mass(low, high)) < math.inf:
            return math.nan
        if self.law == Law.FLAT:
            return -math.log(mass)
        if self.law in (Law.NORMAL, Law.LOG_NORMAL):
            return -math.log(mass) - math.log(self.second) - math.log(math.tau) / 2
        return -math.log(mass) - math.lgamma(self.first) - math.log(self.second)


@inline
def log_prior(law: float, first: float, second: float, x: float) -> tuple[float, float, float]:
    """But for a constant; its slope; and roughly its curvature, as a positive precision."""
    if law == Law.FLAT.value:
        return 0.0, 0.0, 0.0
    if law == Law.NORMAL.value:
        z = (x - first) / second
        return -z * z / 2, -z / second, 1 / (second * second)
    if law == Law.LOG_NORMAL.value:
        z = (math.log(x) - first) / second
        return -z * z / 2 - math.log(x), -(z / second + 1) / x, 1 / (second * x) ** 2
    y = x / second
    if law == Law.GAMMA.value:
        # With a shape of one, the density at zero is finite.
        power = 0.0 if first == 1 else (first - 1) * math.log(y)
        return power - y, (first - 1 - y) / x, y / (x * x)
    return -(first + 1) * math.log(y) - 1 / y, (1 / y - first - 1) / x, 1 / (y * x * x)


class Noise(NamedTuple):
    """The rows' likelihood, given their sum of squares.

    A precision τ that is not known has a gamma prior, which is an inverse-gamma prior on the
    variance. Its posterior then has the shape `power` and the rate `offset` + rss/2.
    """

    variance: float  # NaN if it is not known
    power: float
    offset: float
    constant: float  # of the log of the likelihood, with τ integrated out
    rows: int
    log_stds: float

    @staticmethod
    def of(sample: Sample, shape: float, scale: float) -> Noise:
        """A shape and scale of zero stand for the prior dσ/σ."""
        rows, log_stds = sample.rows, float(np.log(sample.stds).sum())
        constant, power = -rows * math.log(math.tau) / 2 - log_stds, shape + rows / 2
        if not math.isnan(sample.std):
            constant -= rows * math.log(sample.std)
            return Noise(sample.std**2, 0.0, 0.0, constant, rows, log_stds)
        constant += math.lgamma(power)
        constant += shape * math.log(scale) - math.lgamma(shape) if shape else -math.log(2)
        # Readings that a curve meets exactly still have their rounding.
        floor = max((64 * EPSILON) ** 2 * float(sample.y @ sample.y), 1e-200)
        return Noise(math.nan, power, scale + floor, constant, rows, log_stds)

    @property
    def known(self) -> bool:
        return not math.isnan(self.variance)

    def precision(self, rss: Floats | float) -> Floats | float:
        """The mean of τ. It is also the slope of the log likelihood by −rss/2."""
        return 1 / self.variance if self.known else self.power / (self.offset + rss / 2)

    def variances(self, rss: Floats, rng: np.random.Generator) -> Floats:
        """A draw for each sum of squares."""
        if self.known:
            return np.full(len(rss), self.variance)
        return (self.offset + rss / 2) / rng.standard_gamma(self.power, len(rss))

    def dic_of(self, tau: float, log_tau: float, misfit: float, least: float) -> float:
        """Twice the mean deviance, less that at the mean curve and τ (Spiegelhalter et al. 2002).

        From the posterior means of τ, log τ and τ·rss, and the mean curve's sum of squares.
        """
        mean, plugged = misfit - self.rows * log_tau, tau * least - self.rows * math.log(tau)
        return float(2 * mean - plugged + self.rows * math.log(math.tau) + 2 * self.log_stds)

    def dic(self, rss: Floats, least: float) -> float:
        """From the sum of squares of each draw."""
        taus = np.broadcast_to(self.precision(rss), rss.shape)
        if not taus.mean() > 0:
            return math.nan
        shortfall = 0.0 if self.known else special.digamma(self.power) - math.log(self.power)
        return self.dic_of(taus.mean(), np.log(taus).mean() + shortfall, np.mean(taus * rss), least)


@inline
def log_likelihood(noise: Noise, rss: float) -> float:
    if math.isnan(noise.variance):
        return noise.constant - noise.power * math.log(noise.offset + rss / 2)
    return noise.constant - rss / (2 * noise.variance)
