"""The distributions that tables of statistics stand for. Tables run along the last two axes."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import special

from estimators.arrays import Floats
from estimators.decisions.distributions import Continuous, Gammas, Shares, Students
from estimators.filters.conjugate.predictive import beta_binomial_quantiles
from estimators.filters.conjugate.statistics import (
    CATEGORIES,
    EXTENT,
    GAUSSIAN,
    LEAST_FREEDOM,
    LEAST_WEIGHT,
    MEAN,
    PAIRS,
    RATE,
    REMAINDER,
    TOTAL,
    WEIGHT,
)
from estimators.quantiles import band, tails

# Counts up to here are added one by one. Beyond, a beta with the same moments is as good.
_MOST_ADDED = 5000


class Family(ABC):
    code: int
    prior: Floats
    meaning: str  # statistics that were saved under another mean something else

    @abstractmethod
    def moments(self, known: Floats) -> tuple[Floats, Floats]:
        """Each state's mean and standard deviation."""

    @abstractmethod
    def correlation(self, known: Floats) -> Floats:
        """Between the states. Only what is below the diagonal counts."""

    @abstractmethod
    def quantiles(self, known: Floats, shares: Floats) -> Floats:
        """Of each state, along a new last axis."""

    @abstractmethod
    def joint(self, known: Floats) -> Continuous:
        """Of all the states, from one table."""

    @abstractmethod
    def band(self, known: Floats, sizes: Floats, mean: Floats, std: Floats, level: float) -> Floats:
        """A low and a high for readings of these sizes, whose moments are known."""

    def save(self, table: Floats, channels: tuple[str, ...]) -> dict[str, Any]:
        return dict(zip(channels, table[:, :PAIRS].tolist(), strict=True))

    def load(self, saved: dict[str, Any], channels: tuple[str, ...]) -> Floats:
        table = np.zeros_like(self.prior)
        for row, name in zip(table, channels, strict=True):
            row[:PAIRS] = saved.get(name, [0.0] * PAIRS)[:PAIRS][: len(row)]
        return table


def _counted(known: Floats) -> tuple[Floats, Floats]:
    total = np.where(known[..., WEIGHT] >= LEAST_WEIGHT, known[..., TOTAL], np.nan)
    return total, known[..., EXTENT]


class GammaPoisson(Family):
    code = RATE

    def __init__(self, mean: Floats, std: Floats, unit: float, exposure: str | None) -> None:
        """Rates are per `unit` of exposure. A mean of NaN takes Jeffreys' prior: half an event."""
        self._unit, self.meaning = unit, f"rate by {exposure}" if exposure else "rate"
        given = np.column_stack((np.ones(len(mean)), (mean / std) ** 2, mean / std / std * unit))
        self.prior = np.where(np.isnan(mean)[:, None], [0.0, 0.5, 0.0], given)

    def moments(self, known: Floats) -> tuple[Floats, Floats]:
        shape, exposure = _counted(known)
        return shape * self._unit / exposure, np.sqrt(shape) * self._unit / exposure

    def correlation(self, known: Floats) -> Floats:
        return np.zeros((*known.shape[:-1], known.shape[-2]))

    def quantiles(self, known: Floats, shares: Floats) -> Floats:
        shape, exposure = _counted(known[..., None, :])
        found: Floats = special.gammaincinv(shape, shares) * self._unit / exposure
        return found

    def joint(self, known: Floats) -> Continuous:
        shape, exposure = _counted(known)
        return Gammas(shape, self._unit / exposure)

    def band(self, known: Floats, sizes: Floats, mean: Floats, std: Floats, level: float) -> Floats:
        shape, exposure = _counted(known[..., None, :])
        # The smaller of the two shares has more digits.
        ours, theirs = (
            part / (exposure + sizes[..., None]) for part in (sizes[..., None], exposure)
        )
        small = ours < theirs

        def cdf(count: Floats) -> Floats:
            a, b = np.where(small, count + 1, shape), np.where(small, shape, count + 1)
            share = special.betainc(a, b, np.minimum(ours, theirs))
            return np.where(small, 1 - share, share)

        return band(cdf, mean, std, level, True)


class Dirichlet(Family):
    code, meaning = CATEGORIES, "categories"

    def __init__(self, counts: Floats, given: bool) -> None:
        """The prior is worth these counts. Unless it was `given`, it determines nothing alone."""
        self.prior = self._table(counts, float(given))

    @staticmethod
    def _table(counts: Floats, weight: float) -> Floats:
        others = (1 - np.eye(len(counts))) @ counts
        return np.column_stack((np.full(len(counts), weight), counts, others))

    def moments(self, known: Floats) -> tuple[Floats, Floats]:
        a, b = _counted(known)
        return a / (a + b), np.sqrt(a / (a + b) * b / (a + b) / (a + b + 1))

    def correlation(self, known: Floats) -> Floats:
        odds = np.sqrt(known[..., TOTAL] / known[..., EXTENT])
        return -odds[..., None] * odds[..., None, :]

    def quantiles(self, known: Floats, shares: Floats) -> Floats:
        return np.asarray(special.betaincinv(*_counted(known[..., None, :]), shares), np.float64)

    def joint(self, known: Floats) -> Continuous:
        return Shares(_counted(known)[0])

    def band(self, known: Floats, sizes: Floats, mean: Floats, std: Floats, level: float) -> Floats:
        (a, b), shares = _counted(known), tails(level)
        flipped = a > b
        a, b = np.where(flipped, b, a), np.where(flipped, a, b)
        added = sizes * a / (a + b) + 10 * std < _MOST_ADDED
        wide, found = ~added, np.empty((*a.shape, 2))
        found[added] = beta_binomial_quantiles(a[added], b[added], sizes[added], shares)
        a, b, n = a[wide, None], b[wide, None], sizes[wide, None]
        scale = (n - 1) / (a + b + n)
        found[wide] = np.rint(n * special.betaincinv(a * scale, b * scale, shares))
        return np.where(flipped[..., None], sizes[..., None] - found[..., ::-1], found)

    def load(self, saved: dict[str, Any], channels: tuple[str, ...]) -> Floats:
        counts = super().load(saved, channels)[:, TOTAL]
        return self._table(counts, counts.sum())


class NormalInverseWishart(Family):
    code, meaning = GAUSSIAN, "gaussian"

    def __init__(self, mean: Floats, cov: Floats, weight: float) -> None:
        """As if `weight` readings had this mean and covariance.

        A mean of NaN takes the reference prior, under which its interval is Student's own.
        """
        given = ~np.isnan(mean)
        self.prior = np.zeros((len(mean), PAIRS + len(mean)))
        self.prior[:, WEIGHT], self.prior[:, TOTAL] = weight * given, weight * cov.diagonal()
        self.prior[:, EXTENT] = np.where(given, weight + 2, -1)
        self.prior[:, MEAN], self.prior[:, PAIRS:] = np.nan_to_num(mean), weight * np.tril(cov, -1)

    @staticmethod
    def _scale(known: Floats, lost: float) -> Floats:
        """Of the mean. Readings that are all alike say nothing of their scatter."""
        freedom, squares = known[..., EXTENT], known[..., TOTAL]
        usable = (freedom >= LEAST_FREEDOM) & (freedom > lost) & (squares > 0)
        return np.where(usable, np.sqrt(squares / (freedom - lost) / known[..., WEIGHT]), np.nan)

    def moments(self, known: Floats) -> tuple[Floats, Floats]:
        return np.where(known[..., WEIGHT] > 0, known[..., MEAN], np.nan), self._scale(known, 2)

    def correlation(self, known: Floats) -> Floats:
        roots = np.sqrt(known[..., TOTAL])
        found: Floats = known[..., PAIRS:] / roots[..., None] / roots[..., None, :]
        return found

    def _around(self, known: Floats, scale: Floats, shares: Floats) -> Floats:
        reach = scale[..., None] * special.stdtrit(known[..., EXTENT, None], shares)
        found: Floats = known[..., MEAN, None] + (known[..., REMAINDER, None] + reach)
        return found

    def quantiles(self, known: Floats, shares: Floats) -> Floats:
        return self._around(known, self._scale(known, 0), shares)

    def joint(self, known: Floats) -> Continuous:
        scale, below = self._scale(known, 0), np.tril(self.correlation(known), -1)
        below[np.isnan(scale + scale[:, None])] = 0.0
        variances, axes = np.linalg.eigh(below + np.eye(len(below)))
        root = (axes * np.sqrt(np.maximum(variances, 0))).T * np.nan_to_num(scale)
        return Students(known[:, MEAN] + 0 * scale, root, known[:, EXTENT])

    def band(self, known: Floats, sizes: Floats, mean: Floats, std: Floats, level: float) -> Floats:
        scale = self._scale(known, 0) * np.sqrt(known[..., WEIGHT] + 1)
        return self._around(known, scale, tails(level))

    def save(self, table: Floats, channels: tuple[str, ...]) -> dict[str, Any]:
        """After each channel's own statistics come its products, by the other channel."""
        saved = super().save(table, channels)
        for place, (name, products) in enumerate(zip(channels, table[:, PAIRS:], strict=True)):
            saved[name].append(dict(zip(channels, products[:place].tolist(), strict=False)))
        return saved

    def load(self, saved: dict[str, Any], channels: tuple[str, ...]) -> Floats:
        table = super().load(saved, channels)
        theirs: list[dict[str, float]] = [
            saved[name][PAIRS] if name in saved else {} for name in channels
        ]
        products = np.array([[own.get(name, 0.0) for name in channels] for own in theirs])
        table[:, PAIRS:] = np.tril(products + products.T, -1)
        return table
