"""What a classifier keeps of its rows.

A scorer takes standardised inputs, and gives rows × classes of *scores*: the log of each class's
probability, but for a constant a row. Scores lie by class in memory, which makes sums over a few
classes several times quicker.
"""

from typing import NamedTuple, Protocol

import numpy as np

from estimators.arrays import Floats, Ints
from estimators.fits.mixture import Mixture

# Beside the largest, a variance this small is rounding error.
_LOST = 1e-12


class Linear(NamedTuple):
    weights: Floats  # classes × inputs
    offsets: Floats

    def scores(self, z: Floats) -> Floats:
        return (self.weights @ z.T).T + self.offsets


class Independent(NamedTuple):
    """A Gaussian for each class and input."""

    means: Floats  # classes × inputs
    precisions: Floats  # likewise; zero for an input that is not used
    heights: Floats  # by class, its score at its mean

    def scores(self, z: Floats) -> Floats:
        pairs = zip(self.means, self.precisions, strict=True)
        distances: Floats = np.array([(z - mean) ** 2 @ own for mean, own in pairs]).T
        return self.heights - distances / 2


class Quadratic(NamedTuple):
    """One Gaussian or more for each class."""

    axes: Floats  # inputs × the directions in which the rows vary
    mixture: Mixture  # along those, with the components of each class together
    firsts: Ints  # by class, the place of its first component

    def scores(self, z: Floats) -> Floats:
        joint = self.mixture.log_joint(z @ self.axes)
        if len(self.firsts) < joint.shape[1]:
            joint = np.logaddexp.reduceat(joint, self.firsts, axis=1)
        return np.asfortranarray(joint)


Scorer = Linear | Independent | Quadratic


class Trainer(Protocol):
    """Standardised rows, made ready to be fitted under any strength of penalty or shrinkage."""

    @property
    def plenty(self) -> bool:
        """Whether the rows are enough to need no strength at all."""

    def fit(self, strength: float) -> Scorer: ...


def principal_axes(rows: Floats) -> tuple[Floats, Floats]:
    """Orthonormal columns that span the rows, and the rows' sum of squares along each."""
    wide = rows.shape[1] > len(rows)
    squares, axes = np.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
    kept = squares > _LOST * squares.max(initial=1e-100)
    squares, axes = squares[kept], axes[:, kept]
    return rows.T @ axes / np.sqrt(squares) if wide else axes, squares
