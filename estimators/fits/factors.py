"""Principal components and partial least squares, of the inputs or of a kernel's features.

A kernel's matrix is factored as F·Fᵀ, and the plain method is applied to F. That is the kernel
form exactly while every row can be a landmark, and it reaches far more rows than a full matrix.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats
from estimators.fits.kernels import EXACT_ROWS, Expansion, Kernel, Landmarks, batches
from estimators.fits.library import guarded
from estimators.fits.sample import NOTHING, Check, Sample, Unfittable
from estimators.fits.scaling import Scaling, size
from estimators.fits.squares import finite

_ROUNDING = 1e-13  # a spread that is this share of the greatest is nothing
_COVERED = 1e-14
_FEATURE_CELLS = 3 * 10**7


class Factors(NamedTuple):
    """Factors are uncorrelated in the fitted rows, with means of zero."""

    scores: Expansion
    stds: Floats
    shares: Floats  # of the variance of the scaled inputs, or of the kernel's features
    noise_std: float  # along each direction that is left, for plain principal components
    uncovered: float  # the share of that variance that the landmarks miss
    slopes: Floats = NOTHING  # of the target, on each factor
    level: float = math.nan  # its mean

    def mean(self, x: Floats) -> Floats:
        return self.scores.at(x) @ self.slopes + self.level

    @property
    def directions(self) -> Floats:
        """With a linear kernel, from scaled inputs to factors."""
        return self.scores.points.T @ self.scores.weights

    def log_density(self, x: Floats) -> Floats:
        """Of plain principal components, as a probabilistic model (Tipping and Bishop 1999)."""
        scaling, scores = self.scores.kernel.scaling, self.scores.at(x)
        distance = np.sum((scores / self.stds) ** 2, axis=1)
        spread = np.log(self.stds).sum() + np.log(scaling.unit).sum()
        if left := x.shape[1] - len(self.stds):
            misses = scaling.applied(x) - scores @ self.directions.T
            distance += np.sum((misses / self.noise_std) ** 2, axis=1)
            spread += left * math.log(self.noise_std)
        return np.asarray(-(distance + x.shape[1] * math.log(math.tau)) / 2 - spread)

    @property
    def parameters(self) -> int:
        """Of that model: a mean, loadings up to a rotation, and the noise."""
        count, inputs = self.scores.points.shape
        return int(inputs * (count + 1) - math.comb(count, 2) + (count < inputs))


# From centred features, a target and a count, to a column of weights for each factor.
Method = Callable[[Floats, Floats, int], Floats]


def _leading(sizes: Floats) -> int:
    """How many factors come before the first that is only rounding."""
    return int(np.logical_and.accumulate(sizes > _ROUNDING).sum())


def principal(features: Floats, _: Floats, count: int) -> Floats:
    from sklearn.decomposition import PCA

    rows, width = features.shape
    if min(rows, width) > max(200, 10 * count):
        return np.asarray(
            PCA(count, svd_solver="arpack", random_state=0).fit(features).components_.T
        )
    if rows >= 10 * width:
        found = PCA(count, svd_solver="covariance_eigh").fit(features)
        # A covariance matrix has squared the spreads, and so lost the small ones.
        if found.explained_variance_[-1] > 1e-6 * found.explained_variance_[0]:
            return np.asarray(found.components_.T)
    return np.asarray(PCA(count, svd_solver="full").fit(features).components_.T)


def partial(features: Floats, y: Floats, count: int) -> Floats:
    from sklearn.cross_decomposition import PLSRegression

    y = Scaling.of(y).applied(y)
    while count:
        try:
            found = PLSRegression(count, scale=False).fit(features, y)
        except ValueError:
            # The factors so far left exactly nothing to explain, so the next had no direction.
            count -= 1
            continue
        # One factor of rounding alone spoils the rotations of all.
        if (real := _leading(size(found.x_scores_))) == count:
            return np.asarray(found.x_rotations_)
        count = real
    raise Unfittable(
        "The target is constant, or uncorrelated with every input, so there is no factor to find. "
        "Try other inputs, or a kernel."
    )


def landmarks_for(rows: int) -> int:
    return min(rows, EXACT_ROWS, max(_FEATURE_CELLS // max(rows, 1), 60))


def _featured(marks: Landmarks, x: Floats, check: Check) -> tuple[Floats, float]:
    """With the mean variance that they miss."""
    features, missed = np.empty((len(x), len(marks.points))), 0.0
    for some in batches(*features.shape):
        check()
        features[some], lacking = marks.features(x[some])
        missed += float(lacking.sum())
    return features, missed / len(x)


def _too_many(most: int) -> Unfittable:
    if not most:
        return Unfittable("The inputs are the same in every row, so they have no factors.")
    return Unfittable(
        f"These rows vary in only {most:,} independent direction(s). Ask for no more components, "
        'or if one input\'s units dwarf the others, give "scale":true.'
    )


def fit(
    sample: Sample, kernel: Kernel, method: Method, count: int, seed: int, check: Check
) -> Factors:
    """With a target, factors that would be rounding alone are left out."""
    x, rows, marks, missed = sample.x, sample.rows, None, 0.0
    if kernel.name == "linear":
        features = kernel.placed(x)
    else:
        marks = Landmarks.of(kernel, x, landmarks_for(rows), _COVERED, seed)
        features, missed = _featured(marks, x, check)
    most = min(rows - 1, features.shape[1])
    if count > (most if marks is None else rows - 1):
        raise Unfittable(
            f"{rows:,} complete row(s) of {x.shape[1]:,} input(s) give at most {most:,} "
            "component(s). Ask for fewer, or add rows."
        )
    centre = features.mean(axis=0)
    features -= centre
    spreads = finite(size(features))
    if (unit := float(spreads.max())) <= _ROUNDING * abs(centre).max():
        raise _too_many(0)
    features /= unit
    with guarded():
        directions = method(features, sample.y, min(count, most))
    scores = features @ directions
    sizes = size(scores)
    real = _leading(sizes)
    if real < (1 if len(sample.y) else count):
        raise _too_many(real)
    directions, scores, sizes = directions[:, :real], scores[:, :real], sizes[:real]
    if marks is None:
        expansion = Expansion(kernel, directions.T, np.eye(real), -(centre @ directions))
    else:
        # As KernelPCA has it, the largest score of each factor is positive.
        signs = np.sign(scores[abs(scores).argmax(axis=0), np.arange(real)])
        directions, scores = directions * signs, scores * signs
        expansion = Expansion(kernel, marks.points, marks.weights(directions), -centre @ directions)
    loadings = (scores / sizes**2).T @ features / rows
    total = float(np.sum((spreads / unit) ** 2)) + missed / unit / unit
    features -= scores @ loadings
    unbiased = unit * math.sqrt(rows / (rows - 1))
    left = np.linalg.norm(features) / math.sqrt(rows * max(min(features.shape) - real, 1))
    found = Factors(
        expansion,
        sizes * unbiased,
        sizes**2 * np.sum(loadings**2, axis=1) / total,
        max(float(left), _ROUNDING) * unbiased,
        missed / unit / unit / total,
    )
    if not len(sample.y):
        return found
    level = float(Scaling.of(sample.y).centre)
    slopes = np.linalg.lstsq(scores / sizes, sample.y - level)[0] / sizes / unit
    return found._replace(slopes=finite(slopes), level=level)
