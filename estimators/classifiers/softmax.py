"""The log loss of scores, and Newton's method for the parameters that minimise it."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from estimators.arrays import Floats
from estimators.fits.sample import Check

_STEPS, _HALVINGS = 200, 60
# A Hessian serves again as long as each step leaves less than this share of the loss to gain.
_BRISK = 0.1


def log_loss(scores: Floats, truth: Floats) -> tuple[float, Floats]:
    """The total, and the probabilities. All is classes × rows, and `scores` is overwritten."""
    scores -= scores.max(axis=0)
    missed = np.vdot(truth, scores)
    odds = np.exp(scores, out=scores)
    totals = odds.sum(axis=0)
    odds /= totals
    return float(np.log(totals).sum() - missed), odds


def _solved(hessian: Floats, slope: Floats) -> Floats:
    """Where the rows are separated the Hessian is all but singular, so it gets a slight ridge."""
    ridged = hessian.copy()
    ridged.flat[:: len(slope) + 1] += 1e-11 * hessian.diagonal() + 1e-14
    _, step, failed = lapack.dposv(ridged, -slope)
    return -slope / (abs(hessian.diagonal()) + 1) if failed else np.asarray(step, np.float64)


def _step(hessian: Floats, slope: Floats, at: Floats, positive: int) -> Floats:
    """Newton's, without those of the first parameters that it would push below zero."""
    step = _solved(hessian, slope)
    resting = [place for place in range(positive) if at[place] <= 0]
    while stuck := [place for place in resting if step[place] < 0]:
        # One that the slope itself holds at zero goes first, since that may free the others.
        place = max(stuck, key=slope.item)
        hessian, slope = hessian.copy(), slope.copy()
        hessian[place] = hessian[:, place] = slope[place] = 0
        step = _solved(hessian, slope)
    return step


def minimum[Shares](
    objective: Callable[[Floats], tuple[float, Floats, Shares]],
    curvature: Callable[[Shares], Floats],
    start: Floats,
    tolerance: float,
    check: Check,
    positive: int = 0,
    guess: Floats | None = None,
) -> Floats:
    """Of a convex loss, to within `tolerance`. The first `positive` parameters stay ≥ 0.

    `objective` gives the loss, its gradient, and the probabilities that `curvature` needs.
    `guess` is a Hessian from nearby, to begin with.
    """
    at, (loss, slope, probabilities) = start, objective(start)
    hessian, last = curvature(probabilities) if guess is None else guess, np.inf
    for _ in range(_STEPS):
        check()
        step = _step(hessian, slope, at, positive)
        if -(slope @ step) > _BRISK * last:
            hessian = curvature(probabilities)
            step = _step(hessian, slope, at, positive)
        if not (last := -float(slope @ step)) > tolerance:
            break
        limits = [-at[place] / step[place] for place in range(positive) if step[place] < 0]
        length = min([1.0, *limits]) * (1 + 1e-12)
        for _ in range(_HALVINGS):
            trial = at + length * step
            trial[:positive] = np.maximum(trial[:positive], 0)
            if (found := objective(trial))[0] <= loss - 1e-4 * length * last:
                break
            length /= 2
        else:
            break
        at, (loss, slope, probabilities) = trial, found
    return at
