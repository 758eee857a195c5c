"""Support vector regression."""

from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats
from estimators.fits.kernels import Expansion, Kernel
from estimators.fits.library import guarded
from estimators.fits.process import Pilot
from estimators.fits.sample import Sample
from estimators.fits.scaling import Scaling
from estimators.fits.squares import finite
from estimators.libraries import library

# Below this penalty the solver takes far longer, for little gain.
_LEAST_PENALTY = 0.02


class Support(NamedTuple):
    mean: Expansion
    penalty: float  # 1/C
    epsilon: float  # in the target's units
    vectors: int
    converged: bool

    def at(self, x: Floats) -> Floats:
        return self.mean.at(x)


def suggested(pilot: Pilot | None, target: Scaling) -> tuple[float, float]:
    """The penalty and epsilon; with no pilot, scikit-learn's.

    The fit is the mode of a Gaussian process of variance 1 under noise that is Laplace's beyond
    epsilon, and the penalty is the scale of that noise.
    """
    if pilot is None:
        return 1.0, 0.1 * float(target.unit)
    return max(pilot.noise, _LEAST_PENALTY), max(pilot.noise / 2, 0.005) * float(target.unit)


def fit(sample: Sample, kernel: Kernel, target: Scaling, penalty: float, epsilon: float) -> Support:
    points = kernel.placed(sample.x)
    machine = library("sklearn.svm").SVR(
        kernel="poly" if kernel.name == "polynomial" else kernel.name,
        gamma=0.5 if kernel.name == "rbf" else 1.0,
        degree=kernel.degree,
        coef0=1.0,
        C=1 / penalty,
        epsilon=epsilon / float(target.unit),
        max_iter=1000 * sample.rows + 100_000,
    )
    with guarded():
        machine.fit(points, target.applied(sample.y))
    points = points[machine.support_]
    weights: Floats = finite(machine.dual_coef_[0] * target.unit)
    if kernel.name == "linear":
        points, weights = (weights @ points)[None], np.ones(1)
    mean = Expansion(kernel, points, weights, target.undone(machine.intercept_[0]))
    return Support(mean, penalty, epsilon, len(machine.support_), not machine.fit_status_)
