"""Multinomial logistic regression: the log loss plus `penalty`·‖w‖²/2, with free intercepts."""

import math
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
from scipy import linalg, optimize

from estimators.arrays import Floats, Ints
from estimators.classifiers.scorers import Linear, principal_axes
from estimators.classifiers.softmax import log_loss, minimum
from estimators.fits.sample import Check, pieces

# With more unknowns than this, a Hessian costs more than all the steps that it saves.
_NEWTON_UNKNOWNS = 120
_TOLERANCE = 1e-9
_CACHED = 2**16  # numbers that are worked on at a time


class Logistic:
    """Each fit starts from the one before.

    The unknowns are contrasts between the classes × the inputs' principal axes. The penalty is
    the same there, and nothing is redundant however collinear or many the inputs are.
    """

    plenty = False

    def __init__(self, z: Floats, labels: Ints, check: Check) -> None:
        counts, self._check = np.bincount(labels), check
        self._axes, squares = principal_axes(z)
        self._squares = np.append(squares, len(z))
        self._blocks: list[tuple[Floats, Floats]] = []  # terms × rows, and classes × rows
        for some in pieces(len(z), max(_CACHED // max(len(self._squares), len(counts)), 128)):
            terms = np.ones((len(self._squares), len(labels[some])))
            np.matmul(self._axes.T, z[some].T, out=terms[:-1])
            truth = np.equal.outer(np.arange(len(counts)), labels[some]).astype(np.float64)
            self._blocks.append((terms, truth))
        # Two classes have one weight an input, their log odds, as is the custom.
        pair = np.array([[-0.5], [0.5]])
        self._contrasts = pair if len(counts) == 2 else linalg.helmert(len(counts)).T
        self._hessian: Floats | None = None  # of the log loss, where it was last taken
        self._found = np.zeros((len(counts) - 1, len(self._squares)))
        self._found[:, -1] = np.log(counts) @ self._contrasts / (self._contrasts**2).sum(axis=0)

    def _objective(self, penalties: Floats, at: Floats) -> tuple[float, Floats, list[Floats]]:
        weights = self._contrasts @ at.reshape(self._found.shape)
        loss, pulls, probabilities = 0.0, np.zeros(weights.shape), []
        for terms, truth in self._blocks:
            own, shares = log_loss(weights @ terms, truth)
            loss, pulls = loss + own, pulls + (shares - truth) @ terms.T
            probabilities.append(shares)
        slope = self._contrasts.T @ pulls
        pull = penalties * at
        return loss + float(pull @ at) / 2, slope.ravel() + pull, probabilities

    def _curvature(self, penalties: Floats, probabilities: list[Floats]) -> Floats:
        contrasts, blocks = self._contrasts.T, np.zeros(self._found.shape * 2)
        for (terms, _), shares in zip(self._blocks, probabilities, strict=True):
            means = contrasts @ shares
            for a, b in combinations_with_replacement(range(len(contrasts)), 2):
                covariances = contrasts[a] * contrasts[b] @ shares - means[a] * means[b]
                blocks[a, :, b] += terms * covariances @ terms.T
                blocks[b, :, a] = blocks[a, :, b]
        self._hessian = blocks.reshape(len(penalties), -1)
        return self._hessian + np.diag(penalties)

    def _without_hessian(self, penalties: Floats) -> Floats:
        """L-BFGS, in units that make the loss about equally curved along every axis."""
        contrasts = len(self._found)
        units = (np.tile(self._squares, contrasts) / (10 * contrasts) + penalties) ** -0.5

        def scaled(at: Floats) -> tuple[float, Floats]:
            self._check()
            loss, slope, _ = self._objective(penalties, at * units)
            return loss, slope * units

        found = optimize.minimize(
            scaled,
            self._found.ravel() / units,
            jac=True,
            method="L-BFGS-B",
            options={"ftol": 1e-10, "gtol": math.sqrt(_TOLERANCE), "maxiter": 2000},
        )
        return np.asarray(found.x * units)

    def fit(self, strength: float) -> Linear:
        by_term = np.full(self._found.shape, strength)
        by_term[:, -1] = 0
        if len(penalties := by_term.ravel()) > _NEWTON_UNKNOWNS:
            found = self._without_hessian(penalties)
        else:
            objective = partial(self._objective, penalties)
            curvature = partial(self._curvature, penalties)
            guess = None if self._hessian is None else self._hessian + np.diag(penalties)
            start = self._found.ravel()
            found = minimum(objective, curvature, start, _TOLERANCE, self._check, guess=guess)
        self._found = found.reshape(self._found.shape)
        weights = self._contrasts @ self._found
        return Linear(weights[:, :-1] @ self._axes.T, weights[:, -1])
