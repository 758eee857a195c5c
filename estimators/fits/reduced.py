"""A linear fit's rows, reduced in one pass to a triangle that every method works from."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats
from estimators.fits.basis import Basis
from estimators.fits.sample import NOTHING, Check, Sample, pieces
from estimators.fits.squares import Goodness, Solution, finite, solve, triangle

_CELLS_A_BLOCK = 2**15  # few enough to stay in the processor's cache


class Rows(NamedTuple):
    """Statements about the weights w of a basis: matrix·w ≈ sides."""

    matrix: Floats
    sides: Floats

    @staticmethod
    def none(width: int) -> Rows:
        return Rows(np.empty((0, width)), NOTHING)

    def times(self, factor: float) -> Rows:
        return Rows(self.matrix * factor, self.sides * factor)

    def misses(self, weights: Floats) -> Floats:
        return self.sides - self.matrix @ weights

    def beside(self, other: Rows) -> Rows:
        return Rows(np.vstack((self.matrix, other.matrix)), np.append(self.sides, other.sides))


def blocks(basis: Basis, sample: Sample, level: float, check: Check) -> Iterator[Floats]:
    """The terms and then y less a level, each row divided by its own error."""
    for some in pieces(sample.rows, max(_CELLS_A_BLOCK // basis.width, 1024)):
        check()
        block = basis.matrix(sample.x[some], spare=1)
        np.subtract(sample.y[some], level, out=block[:, -1])
        if len(sample.stds):
            block /= sample.stds[some, None]
        yield block


class Reduced(NamedTuple):
    sample: Sample
    basis: Basis
    data: Rows  # square and upper triangular
    rest: float  # the sum of squares that no weights explain
    blur: Floats
    exact: Rows  # what must hold exactly, such as an intercept of zero

    @staticmethod
    def of(
        sample: Sample, basis: Basis, intercept: bool, check: Check, grain: Floats | float = 0.0
    ) -> Reduced:
        """`grain` is by feature the least difference that means anything, beyond rounding."""
        width, level = basis.width, float(sample.y[sample.rows // 2])
        upper = triangle(blocks(basis, sample, level, check), width + 1)
        data = Rows(upper[:width, :width], upper[:width, width] + level * upper[:width, 0])
        blur = basis.blur(np.linalg.norm(data.matrix, axis=0), sample.rows, grain)
        exact = Rows.none(width) if intercept else Rows(basis.to_user()[:1], np.zeros(1))
        return Reduced(sample, basis, data, float(upper[width, width] ** 2), blur, exact)

    def solved(self, pull: Rows | None = None) -> Solution:
        """Least squares, with any rows of a penalty or a prior beside the data's."""
        rows = self.data if pull is None else self.data.beside(pull)
        if not len(self.exact.sides):
            return solve(*rows, self.blur)
        sizes = abs(finite(self.exact.matrix)).max(axis=1)
        even = np.zeros(len(self.blur))
        origin, _, free = solve(self.exact.matrix / sizes[:, None], self.exact.sides / sizes, even)
        free /= abs(free).max(axis=0)
        mean, root, null = solve(rows.matrix @ free, rows.misses(origin), self.blur @ abs(free))
        return Solution(origin + free @ mean, free @ root, free @ null)

    def rss(self, weights: Floats) -> float:
        return self.rest + float(np.sum(self.data.misses(weights) ** 2))

    def goodness(self, weights: Floats, spent: float, intercept: bool) -> Goodness:
        """As in statsmodels, `r2` is about the mean if the terms can make a constant."""
        if not intercept:
            ones = Rows(self.data.matrix, self.data.matrix[:, 0])
            origin = self.exact.matrix[:1], np.zeros(1)
            nearest = self._replace(data=ones, exact=Rows(*origin)).solved().mean
            intercept = bool(np.linalg.norm(ones.misses(nearest)) < 64 * self.blur[0])
        total = self.rest + float(np.sum(self.data.sides[intercept:] ** 2))
        return Goodness.of(self.sample, spent, self.rss(weights), total)

    def inflation(self, intercept: bool) -> Floats:
        """By feature, the factor by which the other features widen its variance; or infinity."""
        basis, upper = self.basis, self.data.matrix
        if len(plain := basis.plain) < 2:
            return np.ones(len(plain))
        own = upper[1:, plain] if intercept else upper[:, plain]
        if not intercept:
            own += upper[:, :1] * basis.centre / basis.scale
        spread = solve(own, np.zeros(len(own)), self.blur[plain]).spread(np.eye(len(plain)))
        factors = np.sum(spread**2, axis=1) * np.sum(own**2, axis=0)
        return np.where(np.isnan(factors), math.inf, factors)


class Spectrum(NamedTuple):
    """Directions along which the data and a pull both act apart, whatever the pull's strength.

    The strength is a *ratio* to that at which it was solved. It is accurate from 1e-4 to 1e16.
    """

    solution: Solution  # its root holds the directions
    seen: Floats  # by direction, the data's precision
    pulled: Floats  # the pull's. The two add up to one
    strain: Floats  # how hard the data push against the pull

    @staticmethod
    def of(reduced: Reduced, pull: Rows) -> Spectrum:
        mean, root, null = reduced.solved(pull)
        pulled = np.zeros(root.shape[1])
        if pull.matrix.size and root.size:
            short = len(pull.matrix) < root.shape[1]
            _, sizes, turn = np.linalg.svd(pull.matrix @ root, full_matrices=short)
            root = root @ turn.T
            pulled[: len(sizes)] = np.where(sizes > 1e-14 * sizes[0], sizes**2, 0.0)
        seen = reduced.data.matrix @ root
        # The two pushes balance. The weaker side's is the one that rounding spares.
        by_pull = -(pull.misses(mean) @ pull.matrix @ root) * (pulled > 0)
        strain = np.where(pulled < 0.5, by_pull, reduced.data.misses(mean) @ seen)
        return Spectrum(Solution(mean, root, null), np.sum(seen**2, axis=0), pulled, strain)

    @property
    def flat(self) -> int:
        return int(np.count_nonzero(self.pulled == 0))

    def at(self, ratios: Floats) -> tuple[Floats, Floats]:
        """By ratio and direction: the precision, and the solution's move."""
        precisions = self.seen + ratios[:, None] * self.pulled
        return precisions, (1 - ratios[:, None]) * self.strain / precisions

    def squares(self, ratios: Floats, rss: float) -> tuple[Floats, Floats]:
        """By ratio: the data's sum of squares, which is `rss` as solved, and the pull's at one."""
        (precisions, moves), held = self.at(ratios), self.pulled > 0
        data = rss - 2 * moves @ self.strain + moves**2 @ self.seen
        return data, (self.strain / precisions)[:, held] ** 2 @ (1 / self.pulled[held])

    def occam(self, ratios: Floats, rows: int) -> Floats:
        """By ratio, the log of the share of the prior's volume that the data leave.

        A direction with no pull gets a prior worth one row, so that no units matter.
        """
        held = self.pulled > 0
        shares = ratios[:, None] * self.pulled[held] / self.at(ratios)[0][:, held]
        return np.asarray((np.log(shares).sum(axis=1) - self.flat * math.log(rows)) / 2)
