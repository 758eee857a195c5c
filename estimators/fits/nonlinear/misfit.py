"""A formula's residuals and their Jacobian, a block of rows at a time."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack

from estimators.arrays import Flags, Floats, Ints
from estimators.fits import squares
from estimators.fits.nonlinear.formula import Formula, Parameters
from estimators.fits.sample import Check, Sample, Unfittable, pieces

_CELLS_A_BLOCK = 2**15  # few enough to stay in the processor's cache


class Misfit:
    """A residual is the curve less the reading, over the row's own error if it has one.

    `evaluations` counts the passes over the sample. `magnitude` is the readings' length, and
    `scatter` the sum of squares that the best constant leaves.
    """

    def __init__(
        self, formula: Formula, parameters: Parameters, sample: Sample, check: Check
    ) -> None:
        self.formula, self.parameters, self.sample, self.check = formula, parameters, sample, check
        size = max(_CELLS_A_BLOCK // (len(parameters.names) + 1), 512)
        self.blocks = [sample.at(some) for some in pieces(sample.rows, size)]
        weights = (sample.stds.min() / sample.stds) ** 2 if len(sample.stds) else None
        level = sample.y.mean() if weights is None else sample.y @ weights / weights.sum()
        self.magnitude, self.scatter = math.sqrt(self._about(0.0)), self._about(float(level))
        self.evaluations = 0

    def _about(self, level: float) -> float:
        parts = (block.weighed(block.y - level) for block in self.blocks)
        return sum(float(part @ part) for part in parts)

    def _pass(self) -> Iterator[Sample]:
        self.evaluations += 1
        for block in self.blocks:
            self.check()
            yield block

    def _slopes(self, point: Floats) -> Iterator[Floats]:
        """A row for the derivatives by each parameter, and a last one for the residuals."""
        for block in self._pass():
            slopes = self.formula.slopes(point, block.x).T
            slopes[-1] -= block.y
            yield block.weighed(slopes)

    def rss(self, point: Floats) -> float:
        """The sum of squares. It is infinite where the formula has no value."""
        total = 0.0
        for block in self._pass():
            residuals = block.weighed(self.formula.values(point, block.x) - block.y)
            total += float(residuals @ residuals)
        return total if total < math.inf else math.inf

    def gradient(self, point: Floats) -> tuple[float, Floats]:
        """The sum of squares and half its gradient; or infinity and zeros, if there is none."""
        total = np.zeros(len(point) + 1)
        for slopes in self._slopes(point):
            total += slopes @ slopes[-1]
        if not np.isfinite(total).all():
            return math.inf, np.zeros(len(point))
        return float(total[-1]), total[:-1]

    def triangle(self, point: Floats, order: Ints | None = None) -> Floats | None:
        """The R of a QR of [Jacobian, residuals], or of those of its columns in `order`."""
        order = np.arange(len(point) + 1) if order is None else order
        try:
            return squares.triangle((own[order].T for own in self._slopes(point)), len(order))
        except Unfittable:
            return None

    def projected(self, point: Floats, linear: Flags) -> tuple[float, Floats]:
        """The least sum of squares that these linear parameters can reach, and the point of it."""
        places = linear.nonzero()[0]
        if not (count := len(places)):
            return self.rss(point), point
        origin = np.where(linear, 0.0, point)
        if (upper := self.triangle(origin, np.concatenate((places, [-1])))) is None:
            return math.inf, point
        matrix, sides, rest = upper[:count, :count], -upper[:count, count], upper[count, count] ** 2
        blur = squares.rounding(self.sample.rows) * squares.lengths(matrix)
        if (abs(matrix.diagonal()) > blur).all():
            origin[places] = lapack.dtrtrs(matrix, sides)[0]
        else:
            origin[places] = squares.solve(matrix, sides, blur).mean
            rest += np.sum((matrix @ origin[places] - sides) ** 2)
        return (float(rest), origin) if math.isfinite(rest + origin.sum()) else (math.inf, point)
