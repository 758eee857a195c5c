"""Making scores mean what they say, from those of rows that the scorer has not seen.

A class whose score is g below the best gets the new score −a·g − b·log(1 + g), with a, b ≥ 0. The
first term is a temperature. The second lets confidence grow slowly far from the boundary, where a
Gaussian's grows with the square of the distance and one temperature cannot suit both. That keeps
the order of the classes. An offset for each class, which does not, has to earn its place.
"""

import math
from typing import NamedTuple

import numpy as np

from estimators.arrays import Flags, Floats, Ints
from estimators.classifiers.softmax import log_loss, minimum
from estimators.fits.sample import NOTHING, Check

LEAST = 1e-12  # no class is ever less probable
_WIDEST = 1e4  # a wider gap says no more
_FOLDS = 5
# The log loss, over all held-out rows, that a form must save over a simpler one.
_MARGIN, _OFFSETS_MARGIN = 1.0, 4.0
# Held-out rows with less log loss than this hold next to no errors, and so test no confidence.
_UNTESTED = 2.0
_OFFSET_STD = 3.0
_TOLERANCE = 1e-3


def _terms(scores: Floats) -> Floats:
    """2 × classes × rows."""
    gaps = np.minimum(scores.T.max(axis=0) - scores.T, _WIDEST)
    return -np.array([gaps, np.log1p(gaps)])


def _rescored(parameters: Floats, terms: Floats) -> Floats:
    scores = parameters[0] * terms[0] + parameters[1] * terms[1]
    if len(parameters) > 2:
        scores += parameters[2:, None]
    return np.asarray(scores)


def calibrated(parameters: Floats, scores: Floats) -> Floats:
    """The parameters are a, b and any offsets. With none, the scores stay as they are."""
    return _rescored(parameters, _terms(scores)).T if len(parameters) else scores


def hedged(labels: Ints, classes: int) -> Floats:
    """Classes × rows: the truth, with a quarter of a row of each class given to the others.

    Rows that are all classified rightly would otherwise reward certainty without limit, though n
    of them only show that errors are rarer than about 1/n.
    """
    doubts = 0.25 / (np.bincount(labels)[labels] + 1)
    return np.where(np.equal.outer(np.arange(classes), labels), 1 - doubts, doubts / (classes - 1))


def answered_loss(scores: Floats, truth: Floats) -> float:
    """The log loss of rows × classes of scores, once no probability is under the least."""
    return log_loss(np.maximum(scores.T - scores.T.max(axis=0), math.log(LEAST)), truth)[0]


class _Rows(NamedTuple):
    terms: Floats
    aim: Floats  # the truth as it is fitted to
    truth: Floats  # and as it is judged by

    def at(self, rows: Flags) -> _Rows:
        return _Rows(*(own.compress(rows, axis=-1) for own in self))

    def loss(self, parameters: Floats) -> float:
        return answered_loss(_rescored(parameters, self.terms).T, self.truth)

    def fit(self, start: Floats, check: Check) -> Floats:
        (terms, aim, _), shifted = self, len(start) > 2
        flat = terms.reshape(2, -1)

        def objective(at: Floats) -> tuple[float, Floats, Floats]:
            loss, probabilities = log_loss(_rescored(at, terms), aim)
            misses = probabilities - aim
            slope = flat @ misses.ravel()
            if shifted:
                pull = at[2:] / _OFFSET_STD**2
                loss += float(pull @ at[2:]) / 2
                slope = np.concatenate((slope, misses.sum(axis=1) + pull))
            return loss, slope, probabilities

        def curvature(probabilities: Floats) -> Floats:
            apart = terms - (terms * probabilities).sum(axis=1, keepdims=True)
            weighed, hessian = apart * probabilities, np.empty((len(start), len(start)))
            hessian[:2, :2] = weighed.reshape(2, -1) @ apart.reshape(2, -1).T
            if shifted:
                hessian[:2, 2:] = weighed.sum(axis=2)
                hessian[2:, :2] = hessian[:2, 2:].T
                hessian[2:, 2:] = np.diag(probabilities.sum(axis=1) + _OFFSET_STD**-2)
                hessian[2:, 2:] -= probabilities @ probabilities.T
            return hessian

        return minimum(objective, curvature, start, _TOLERANCE, check, positive=2)

    def held_out_loss(self, parameters: Floats, folds: Ints, check: Check) -> float:
        parts = (folds == fold for fold in range(folds.max() + 1))
        return sum(self.at(own).loss(self.at(~own).fit(parameters, check)) for own in parts)


def calibration(scores: Floats, labels: Ints, forced: bool, check: Check) -> Floats:
    """The parameters of the form that does best on rows that it was not fitted to, if any."""
    aim = hedged(labels, scores.shape[1])
    truth = np.equal.outer(np.arange(len(aim)), labels).astype(np.float64)
    rows = _Rows(_terms(scores), aim, aim if answered_loss(scores, truth) < _UNTESTED else truth)
    folds = np.empty(len(labels), np.int64)
    folds[np.argsort(labels, kind="stable")] = np.arange(len(labels)) % _FOLDS
    ordered = rows.fit(np.array([0.0, 1.0]), check)
    shifted = rows.fit(np.append(ordered, np.zeros(scores.shape[1])), check)
    best, least = NOTHING, math.inf if forced else answered_loss(scores, rows.truth)
    for parameters, margin in (ordered, _MARGIN), (shifted, _OFFSETS_MARGIN):
        # What fails on its own rows need not be tried on others.
        if rows.loss(parameters) >= least - margin:
            continue
        if (loss := rows.held_out_loss(parameters, folds, check)) < least - margin:
            best, least = parameters, loss
    return best
