"""Classifiers that model the inputs of each class as Gaussian (Bishop, §4.2).

With no shrinkage, covariances are the unbiased ones. Shrinkage counts in rows: each class gets so
many more with the pooled covariance, which itself gets so many more with no correlations.
"""

from contextlib import suppress
from functools import cached_property

import numpy as np

from estimators.arrays import Floats, Ints
from estimators.classifiers.scorers import Independent, Linear, Quadratic, principal_axes
from estimators.fits import mixture
from estimators.fits.mixture import Mixture
from estimators.fits.sample import Check, Unfittable
from estimators.fits.scaling import Scaling

_ROUNDING = 1e-24  # a standardised variance that is none
_FLAT = 1e-8  # a variance that is none beside the pooled one
_FLOOR = 1e-12  # keeps a covariance invertible where shrinkage is turned off


def _enough(freedom: Floats, scatters: Floats) -> bool:
    """Whether the rows settle each of these covariances on their own."""
    if freedom.min() < 2 * scatters.shape[-1] + 4:
        return False
    return bool((np.linalg.eigvalsh(scatters) > _FLAT * freedom[:, None]).all())


def _shrunk(scatter: Floats, freedom: Floats | Ints | float, toward: Floats, rows: float) -> Floats:
    rows = max(rows, _FLOOR)
    return (scatter + rows * toward) / (freedom + rows)


def _roots(covs: Floats) -> Floats:
    """Of their inverses, above a floor."""
    floors = _FLOOR * (1 + np.einsum("...ii", covs))
    return mixture.inverse_roots(covs + np.multiply.outer(floors, np.eye(covs.shape[-1])))


class _Classes:
    """Each class's mean, and its rows about that mean."""

    def __init__(self, z: Floats, labels: Ints, check: Check) -> None:
        self._check, self._counts = check, np.bincount(labels)
        self._firsts = np.cumsum(self._counts) - self._counts
        self._residuals = z[np.argsort(labels, kind="stable")]
        parts = self._by_class(self._residuals)
        self._means = np.array([np.ones(len(own)) @ own / len(own) for own in parts])
        for own, mean in zip(parts, self._means, strict=True):
            own -= mean
        self._squares = np.array([np.einsum("ij,ij->j", own, own) for own in parts])
        self._freedom = len(z) - len(self._counts)
        pooled = self._squares.sum(axis=0) / max(self._freedom, 1)
        self._used = (pooled > _ROUNDING) | (np.ptp(self._means, axis=0) ** 2 > _ROUNDING)
        # An input that is fixed within each class gets one row's worth of its whole variance.
        # So does one whose spread rests on one pair of rows, since none can be held out to test it.
        measured = (pooled > _ROUNDING) & (self._freedom > 1)
        self._pooled = np.where(measured, pooled, 1 / max(self._freedom, 1))

    def _by_class(self, rows: Floats) -> list[Floats]:
        return [rows[a : a + n] for a, n in zip(self._firsts, self._counts, strict=True)]


class NaiveBayes(_Classes):
    @property
    def plenty(self) -> bool:
        shares = (self._squares / self._pooled)[:, self._used]
        freedom = np.repeat(self._counts - 1.0, shares.shape[1])
        return not shares.size or _enough(freedom, shares.reshape(-1, 1, 1))

    def fit(self, strength: float) -> Independent:
        variances = _shrunk(self._squares, self._counts[:, None] - 1, self._pooled, strength)
        heights = np.log(self._counts) - np.log(variances) @ self._used / 2
        return Independent(self._means, self._used / variances, heights)


class _Correlated(_Classes):
    """Inputs count in their pooled deviations, and only along directions in which rows differ."""

    def __init__(self, z: Floats, labels: Ints, check: Check) -> None:
        super().__init__(z, labels, check)
        units = self._used / np.sqrt(self._pooled)
        rows = np.empty((len(z) + len(self._means), z.shape[1]))
        within, between = rows[: len(z)], rows[len(z) :]
        np.multiply(self._residuals, units, out=within)
        between[:] = (self._means - self._means[0]) * units
        # At their own length, classes that lie far apart would drown the other directions.
        between /= np.maximum(np.linalg.norm(between, axis=1, keepdims=True), 1)
        axes = principal_axes(rows)[0]
        self._axes, self._residuals = units[:, None] * axes, within @ axes
        self._centres = self._means @ self._axes

    @cached_property
    def _scatter(self) -> Floats:
        return self._residuals.T @ self._residuals

    def _shared(self, strength: float) -> Floats:
        return _shrunk(self._scatter, self._freedom, np.eye(len(self._scatter)), strength)


class Lda(_Correlated):
    @property
    def plenty(self) -> bool:
        return _enough(np.array([self._freedom], np.float64), self._scatter[None])

    def fit(self, strength: float) -> Linear:
        root = _roots(self._shared(strength)[None])[0]
        white = self._centres @ root
        offsets = np.log(self._counts) - (white**2).sum(axis=1) / 2
        return Linear(white @ root.T @ self._axes.T, offsets)


class Qda(_Correlated):
    def _groups(self, rows: Floats) -> list[tuple[float, Floats, Floats]]:
        """The count, mean and scatter of each Gaussian in one class's residuals."""
        return [(len(rows), np.zeros(rows.shape[1]), rows.T @ rows)]

    @cached_property
    def _components(self) -> tuple[Floats, Floats, Floats, Ints]:
        """Their counts, means and scatters, and the place of each class's first."""
        groups = [self._groups(own) for own in self._by_class(self._residuals)]
        sizes = np.array([len(own) for own in groups])
        counts, means, scatters = (
            np.array([group[part] for own in groups for group in own], np.float64)
            for part in range(3)
        )
        return counts, means + self._centres.repeat(sizes, 0), scatters, np.cumsum(sizes) - sizes

    @property
    def plenty(self) -> bool:
        counts, _, scatters, _ = self._components
        return _enough(counts - 1, scatters)

    def fit(self, strength: float) -> Quadratic:
        counts, means, scatters, firsts = self._components
        freedom = np.maximum(counts - 1, 0)[:, None, None]
        roots = _roots(_shrunk(scatters, freedom, self._shared(strength), strength))
        found = Mixture(Scaling.of(means, False), counts / counts.sum(), means, roots, True, _FLOOR)
        return Quadratic(self._axes, found, firsts)


class Mixtures(Qda):
    """QDA on the groups that expectation maximisation finds in each class."""

    plenty = False

    def __init__(
        self, z: Floats, labels: Ints, check: Check, components: int, starts: int, seed: int
    ) -> None:
        super().__init__(z, labels, check)
        self._most, self._starts, self._seed = components, starts, seed

    def _groups(self, rows: Floats) -> list[tuple[float, Floats, Floats]]:
        # A group needs more rows than there are directions, to have a width in each.
        most = min(self._most, len(rows) // (rows.shape[1] + 1)) if rows.size else 1
        for count in range(most, 1, -1):
            with suppress(Unfittable):
                found = mixture.fit(
                    rows, count, "full", False, self._starts, self._seed, self._check, rough=True
                )
                shares = found.memberships(rows)[0]
                groups = zip(*mixture.moments(rows, shares), strict=True)
                return [own for own in groups if own[0] > 0.5]
        return super()._groups(rows)
