"""Principal components and partial least squares, of the inputs or of a kernel's features.

A kernel's matrix is factored as F·Fᵀ, and the plain method is applied to the features F. That is
the kernel form exactly while every row can be a landmark, and reaches far more rows than a matrix.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from estimators.arrays import Floats
from estimators.fits.basis import Basis
from estimators.fits.kernels import EXACT_ROWS, Expansion, Kernel, Landmarks, batches
from estimators.fits.library import guarded
from estimators.fits.reduced import blocks
from estimators.fits.sample import NOTHING, Check, Sample, Unfittable
from estimators.fits.scaling import Scaling, size
from estimators.fits.squares import EPSILON, finite, lengths, triangle
from estimators.libraries import library

_ROUNDING = 1e-13  # a spread that is this share of the greatest is nothing
_COVERED = 1e-14
_NARROW = 200  # features
_DISTINCT = 1e-3  # one over a condition number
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
    rows, width = features.shape
    pca = library("sklearn.decomposition").PCA
    if min(rows, width) > max(_NARROW, 10 * count):
        return np.asarray(
            pca(count, svd_solver="arpack", random_state=0).fit(features).components_.T
        )
    if rows >= 10 * width:
        found = pca(count, svd_solver="covariance_eigh").fit(features)
        # A covariance matrix has squared the spreads, and so lost the small ones.
        if found.explained_variance_[-1] > 1e-6 * found.explained_variance_[0]:
            return np.asarray(found.components_.T)
    return np.asarray(pca(count, svd_solver="full").fit(features).components_.T)


def partial(features: Floats, y: Floats, count: int) -> Floats:
    y = Scaling.of(y).applied(y)
    while count:
        try:
            found = (
                library("sklearn.cross_decomposition")
                .PLSRegression(count, scale=False)
                .fit(features, y)
            )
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


def _in_features(
    sample: Sample, kernel: Kernel, method: Method, count: int, seed: int, check: Check, among: int
) -> tuple[Factors, Floats] | None:
    """The factors that are more than rounding, and their scores; or None if there are none.

    The sample stands for `among` rows.
    """
    x, rows, marks, missed = sample.x, sample.rows, None, 0.0
    if kernel.name == "linear":
        features = kernel.placed(x)
    else:
        marks = Landmarks.of(kernel, x, landmarks_for(rows), _COVERED, seed)
        features, missed = _featured(marks, x, check)
    centre = features.mean(axis=0)
    features -= centre
    spreads = finite(size(features))
    if (unit := float(spreads.max())) <= _ROUNDING * abs(centre).max():
        return None
    features /= unit
    with guarded():
        directions = method(features, sample.y, min(count, features.shape[1]))
    scores = (directions.T @ features.T).T
    real = _leading(sizes := size(scores))
    directions, scores, sizes = directions[:, :real], scores[:, :real], sizes[:real]
    if marks is None:
        expansion = Expansion(kernel, directions.T, np.eye(real), -centre @ directions)
    else:
        # As KernelPCA has it, the largest score of each factor is positive.
        signs = np.sign(scores[abs(scores).argmax(axis=0), np.arange(real)])
        directions, scores = directions * signs, scores * signs
        expansion = Expansion(kernel, marks.points, marks.weights(directions), -centre @ directions)
    # A regression would magnify what rounding leaves of a large factor in a small one's scores.
    loadings = directions.T if method is principal else (scores / sizes**2).T @ features / rows
    missed = missed / unit / unit
    total = float(np.sum((spreads / unit) ** 2)) + missed
    shares = sizes**2 * np.sum(loadings**2, axis=1) / total
    left = total * (1 - shares.sum()) - missed
    if left < 1e-6 * total:
        # So small a difference has lost its digits.
        left = np.linalg.norm(features - scores @ loadings) ** 2 / rows
    noise = max(math.sqrt(left / max(min(features.shape) - real, 1)), _ROUNDING)
    unbiased = unit * math.sqrt(among / (among - 1))
    found = Factors(expansion, sizes * unbiased, shares, noise * unbiased, missed / total)
    return found, scores * unit


def _in_matrix(x: Floats, kernel: Kernel, count: int) -> tuple[Factors, Floats] | None:
    """The same for principal components, from the whole kernel matrix, which is quicker."""
    points = kernel.placed(x)
    matrix = kernel.among(points)
    means, trace = matrix.mean(axis=0), matrix.trace()
    if (total := trace - means.sum()) <= _ROUNDING * trace:
        return None
    with guarded():
        found = (
            library("sklearn.decomposition")
            .KernelPCA(count, kernel="precomputed", random_state=0, copy_X=False)
            .fit(matrix)
        )
    real = _leading(found.eigenvalues_ / trace)
    sizes, axes = np.sqrt(found.eigenvalues_[:real]), found.eigenvectors_[:, :real]
    # Weights that add up to zero centre a new row's likenesses.
    weights = (axes - axes.mean(axis=0)) / sizes
    expansion = Expansion(kernel, points, weights, -means @ weights)
    stds = sizes / math.sqrt(len(x) - 1)
    return Factors(expansion, stds, sizes**2 / total, math.nan, 0.0), axes * sizes


def condenses(rows: int, inputs: int) -> bool:
    return inputs <= _NARROW and rows > 10 * inputs


def _condensed(sample: Sample, check: Check) -> tuple[Sample, Floats]:
    """A few rows with the same covariances and means of zero; and the true means, y's last."""
    y = sample.y if len(sample.y) else np.zeros(sample.rows)
    basis, target = Basis.of(sample.x, 0, 1), Basis.of(y[:, None], 0, 1)
    whole, width = Sample(sample.x, y), basis.width + bool(len(sample.y))

    def parts() -> Iterator[Floats]:
        for block in blocks(basis, whole, target.centre.item(), check):
            block[:, -1] /= target.scale
            yield block[:, :width]

    products = sum((part.T @ part for part in parts()), np.zeros((width, width)))
    # Products square the spreads, and so lose the small ones.
    upper, failed = lapack.dpotrf(products)
    if failed or not lapack.dtrcon(upper / lengths(upper))[0] > _DISTINCT:
        upper = triangle(parts(), width)
    upper = upper[:, 1:] * np.append(basis.scale, target.scale)[: width - 1] / upper[0, 0]
    means, root = np.append(basis.centre, target.centre)[: width - 1] + upper[0], upper[1:]
    root[:, lengths(root) <= 2 * EPSILON * abs(means)] = 0.0
    rows, inputs = np.vstack((root, -root)) * math.sqrt(len(root)), sample.x.shape[1]
    return Sample(rows[:, :inputs], rows[:, inputs:].ravel()), means


def fit_linear(sample: Sample, scale: bool, method: Method, count: int, check: Check) -> Factors:
    """Only the means and covariances matter, so many rows are passed over just once."""
    rows, inputs = sample.x.shape
    few, means = sample, np.zeros(inputs + 1)
    if condenses(rows, inputs):
        few, means = _condensed(sample, check)
    kernel = Kernel("linear", scaling := Scaling.centring(few.x, scale))
    model = fit(few, kernel, method, count, 0, check, rows)
    kernel = Kernel("linear", Scaling(scaling.centre + means[:inputs], scaling.unit))
    return model._replace(
        scores=model.scores._replace(kernel=kernel), level=model.level + float(means[-1])
    )


def fit(
    sample: Sample, kernel: Kernel, method: Method, count: int, seed: int, check: Check, rows: int
) -> Factors:
    """The sample stands for so many rows. With a target, factors of rounding alone are left out."""
    inputs, linear = sample.x.shape[1], kernel.name == "linear"
    if count > (most := min(rows - 1, inputs if linear else rows)):
        raise Unfittable(
            f"{rows:,} complete row(s) of {inputs:,} input(s) give at most {most:,} component(s). "
            "Ask for fewer, or add rows."
        )
    if method is principal and not linear and rows <= EXACT_ROWS:
        found = _in_matrix(sample.x, kernel, count)
    else:
        found = _in_features(sample, kernel, method, count, seed, check, rows)
    if found is None or not len(found[0].stds):
        raise Unfittable(
            "The inputs are the same in every row, or all but so beside the length scale, so they "
            "have no factors."
        )
    model, scores = found
    if len(sample.y):
        level = float(Scaling.centring(sample.y, False).centre)
        slopes = np.linalg.lstsq(scores / model.stds, sample.y - level)[0] / model.stds
        return model._replace(slopes=finite(slopes), level=level)
    if len(model.stds) < count:
        raise Unfittable(
            f"These rows give only {len(model.stds):,} independent direction(s). Ask for no more "
            'components, or if one input\'s units dwarf the others, give "scale":true.'
        )
    return model
