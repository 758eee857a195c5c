"""Total least squares: a plane through rows whose inputs have errors too."""

import math

import numpy as np

from estimators.arrays import Floats
from estimators.fits.basis import Basis
from estimators.fits.linear import LinearFit, Posterior
from estimators.fits.reduced import Reduced
from estimators.fits.sample import Check, Sample, Unfittable
from estimators.fits.squares import Solution, triangle

_ROUNDS = 500
_UPRIGHT = (
    "The inputs vary too little beside their own errors for a slope to be found. Use rows that "
    "span more of them, or method least_squares."
)


def _orthogonal(reduced: Reduced, errors: Floats, first: int) -> Floats:
    """The weights of terms from `first` on, if all rows had the same errors (Golub et al. 1987).

    `errors` are by term, then the target's, with zero for a term that is exact.
    """
    upper = np.column_stack((reduced.data.matrix, reduced.data.sides))
    upper = np.vstack((upper, np.eye(len(errors))[-1] * math.sqrt(reduced.rest)))
    noisy, exact = np.flatnonzero(errors), np.flatnonzero(errors[first:] == 0) + first
    ordered = np.hstack((upper[:, exact], upper[:, noisy] / errors[noisy]))
    turned = triangle([ordered], ordered.shape[1])
    count, weights = len(exact), np.zeros(len(errors))
    least = np.linalg.svd(turned[count:, count:])[2][-1]
    if abs(least[-1]) < 1e-14:
        raise Unfittable(_UPRIGHT)
    weights[noisy] = least / errors[noisy]
    weights[exact] = -np.linalg.solve(turned[:count, :count], turned[:count, count:] @ least)
    return np.asarray(-weights[:-1] / weights[-1])


def fit(sample: Sample, input_stds: Floats | None, intercept: bool, check: Check) -> LinearFit:
    """With no `input_stds`, each input has the target's error, known or not."""
    basis, known = Basis.of(sample.x, 0, 1), not math.isnan(sample.std)
    basis = basis if intercept else basis._replace(centre=np.zeros_like(basis.centre))
    own = (sample.stds if len(sample.stds) else np.ones(sample.rows)) * (sample.std if known else 1)
    typical = float(np.sqrt(np.mean(own**2)))
    errors = np.append(0.0, (typical if input_stds is None else input_stds) / basis.scale)
    start = Reduced.of(sample._replace(stds=own), basis, intercept, check)
    if start.solved().null.size:
        raise Unfittable(
            "Method total needs more rows than terms, and inputs that are not collinear. Method "
            "least_squares names those that are."
        )
    weights, terms = (
        _orthogonal(start, np.append(errors, typical), not intercept),
        basis.matrix(sample.x),
    )
    # York's iteration: move each row to its nearest point on the plane, and refit there.
    for _ in range(_ROUNDS):
        leaning = errors**2 * weights
        stds, misses = np.sqrt(own**2 + leaning @ weights), sample.y - terms @ weights
        nearest = sample.x + np.outer(misses / stds**2, leaning[1:] * basis.scale)
        moved = Reduced.of(Sample(nearest, misses, stds), basis, intercept, check)
        step, root, null = moved.solved()
        if null.size:
            raise Unfittable(_UPRIGHT)
        weights = weights + step
        size = np.linalg.norm(moved.data.matrix @ step)
        if size <= 1e-10 * math.sqrt(moved.rest / sample.rows) + moved.blur @ abs(weights):
            break
    else:
        raise Unfittable(f"The total fit did not converge. {_UPRIGHT}")
    weighed = Reduced.of(
        Sample(sample.x, sample.y, stds, sample.std / sample.std), basis, intercept, check
    )
    goodness = weighed.goodness(weights, root.shape[1], intercept)
    # The nearest points scatter about the true inputs, and that scatter tells nothing of the
    # slope (Fuller 1987, section 2.3).
    scatter = np.diag(errors**2) * np.sum(stds**-2) - np.outer(leaning, leaning) * np.sum(stds**-4)
    shares, turn = np.linalg.eigh(root.T @ scatter @ root * np.nan_to_num(goodness.variance))
    if shares.max() >= 1:
        raise Unfittable(_UPRIGHT)
    solution = Solution(weights, root @ turn / (1 - shares), null)
    noise = goodness.variance * float(np.mean(stds**2))
    posterior = Posterior.single(solution, goodness.variance, noise, goodness.dof)
    return LinearFit(basis, posterior, weights, goodness, math.nan, start.inflation(intercept))
