"""From labelled rows to a classifier: its strength and calibration, both from held-out rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from estimators.arrays import Floats, Ints
from estimators.classifiers.calibration import (
    LEAST,
    answered_loss,
    calibrated,
    calibration,
    hedged,
)
from estimators.classifiers.copies import Copies
from estimators.classifiers.scorers import Linear, Trainer
from estimators.decisions.risk import rebalanced
from estimators.fits.folds import Fold, Split
from estimators.fits.sample import NOTHING, Check, Sample
from estimators.fits.scaling import Scaling, constant
from estimators.odds import normalised

INNER_FOLDS = 5
_AMPLE = 1000  # held-out rows of every class, after which no more folds are fitted
_FARTHEST = 1e12  # standard deviations: no square overflows, and nothing is left to decide
_RUNGS = 12  # strengths either side of 1, at two to a power of ten
_WORTH = 0.05  # the log loss, over all held-out rows, for which the search goes on


class Classifier(NamedTuple):
    seen: Ints  # the labels that it has had rows of. These are its classes
    counts: Ints
    scaling: Scaling  # a constant input has an infinite unit
    scorer: Any
    strength: float
    calibration: Floats  # empty if there is none

    def scores(self, x: Floats) -> Floats:
        z = self.scaling.applied(x)
        np.minimum(np.maximum(z, -_FARTHEST, out=z), _FARTHEST, out=z)
        return calibrated(self.calibration, self.scorer.scores(z))

    def probabilities(self, x: Floats, priors: Floats | None = None) -> Floats:
        """Only a prior of zero rules a class out."""
        if priors is None:
            found = np.maximum(normalised(self.scores(x))[0], LEAST)
        else:
            found = rebalanced(self.scores(x), self.counts / self.counts.sum(), priors)
            found = np.maximum(found, LEAST * (priors > 0))
        return np.asarray(found / found.sum(axis=1, keepdims=True))

    def among(self, labels: Ints, x: Floats) -> Floats:
        """Probabilities of sorted labels that include its own. Any other counts as half a row."""
        found = np.full((len(labels), len(x)), 0.5 / self.counts.sum()).T
        found[:, np.searchsorted(labels, self.seen)] = self.probabilities(x)
        return np.asarray(found / found.sum(axis=1, keepdims=True))


class Recipe(NamedTuple):
    trainer: Callable[[Floats, Ints, Check], Trainer]
    strength: float | None  # None to choose it
    calibrate: bool | None  # likewise
    split: Split
    seed: int


def _inner_folds(labels: Ints, copies: Copies, recipe: Recipe) -> list[Fold]:
    """A class's only row is never held out, so that every fold knows every class."""
    counts, found = np.bincount(labels[copies.originals]), list[Fold]()
    spare, held_so_far = counts[labels] > 1, np.zeros(len(counts), np.int64)
    for kept, held in copies.folds(labels, INNER_FOLDS, recipe.split, recipe.seed):
        if (free := spare[held]).any():
            found.append((np.concatenate((kept, held[~free])), held[free]))
        held_so_far += np.bincount(labels[held], minlength=len(counts))
        if held_so_far.min() >= _AMPLE:
            break
    return found


def _searched(scored: Callable[[float], Floats], truth: Floats) -> tuple[float, Floats]:
    """The strength of least held-out loss, and its scores: downhill from 1, a rung at a time."""
    best, scores = 1.0, scored(1.0)
    least = answered_loss(scores, truth)
    for direction in 1, -1:
        for rung in range(1, _RUNGS + 1):
            found = scored(strength := 10 ** (direction * rung / 2))
            if (gain := least - answered_loss(found, truth)) > 0:
                best, scores, least = strength, found, least - gain
            if gain < _WORTH:
                break
        if best >= 10:
            break
    return best, scores


def _tuned(
    z: Floats, labels: Ints, copies: Copies, strength: float | None, recipe: Recipe, check: Check
) -> tuple[float, Floats]:
    """The strength, unless it is given, and the calibration."""
    settled = strength is not None and recipe.calibrate is False
    if settled or not (folds := _inner_folds(labels, copies, recipe)):
        return 1.0 if strength is None else strength, NOTHING
    trainers = (recipe.trainer(z[kept], labels[kept], check) for kept, _ in folds)
    # Only a search needs all of them in memory at once.
    ready = list(trainers) if strength is None else trainers
    truths = np.concatenate([labels[held] for _, held in folds])

    def scored(strength: float) -> Floats:
        parts = []
        for trainer, (_, held) in zip(ready, folds, strict=True):
            check()
            parts.append(trainer.fit(strength).scores(z[held]).T)
        return np.concatenate(parts, axis=1).T

    if strength is None:
        strength, scores = _searched(scored, hedged(truths, int(labels.max()) + 1))
    else:
        scores = scored(strength)
    if recipe.calibrate is False:
        return strength, NOTHING
    return strength, calibration(scores, truths, bool(recipe.calibrate), check)


def train(sample: Sample, recipe: Recipe, check: Check) -> Classifier:
    """The sample's `y` holds whole numbers from zero up, which stand for the labels."""
    codes = sample.y.astype(np.int64)
    counts = np.bincount(codes)
    seen, labels = np.flatnonzero(counts), (np.cumsum(counts > 0) - 1)[codes]
    centre, unit = Scaling.of(sample.x)
    scaling = Scaling(centre, np.where(constant(sample.x), np.inf, unit))
    if len(seen) == 1:
        certain = Linear(np.zeros((1, len(unit))), np.zeros(1))
        return Classifier(seen, counts[seen], scaling, certain, 0.0, NOTHING)
    z = np.ascontiguousarray(scaling.applied(sample.x))
    trainer = recipe.trainer(z, labels, check)
    copies, given = Copies.among(z, labels), recipe.strength
    if given is None and not copies.surplus and trainer.plenty:
        given = 0.0
    strength, parameters = _tuned(z, labels, copies, given, recipe, check)
    return Classifier(seen, counts[seen], scaling, trainer.fit(strength), strength, parameters)
