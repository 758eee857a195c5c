"""Probabilities of labels by sampling, with bounds on their error. The seed is fixed.

A label that few draws fall in is sought by subset simulation (Au and Beck, 2001), and then weighed
by importance sampling around what that found.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from estimators.arrays import Floats, Ints
from estimators.decisions.distributions import Sampler
from estimators.formulas.conditions import Conditions
from estimators.libraries import library

# Bounds are this many standard errors away, reckoned as for independent draws. Sobol's err less.
_SURE = 4.0
_BLOCK = 2048
# With fewer hits a label is rare. At most so many rare labels are sought.
_FEW, _MOST_SOUGHT = 100, 8
# Subset simulation has this many points. Each level keeps the nearest, and moves them so often.
_POINTS, _KEPT, _MOVES = 1024, 192, 4
# Draws are also stretched by these, to find regions that the margins do not lead to.
_STRETCHES = np.repeat([2.0, 3.0, 5.0, 8.0], _BLOCK // 4)[:, None]
# A block of importance draws has this many equal runs, each around a centre of its own.
_RUNS = 64


class Bracket(NamedTuple):
    """Probabilities, and what they may really be."""

    best: Floats
    low: Floats
    high: Floats


def wilson(shares: Floats, count: float, sure: float = _SURE) -> Bracket:
    """For shares of so many draws: Wilson's score interval, at `sure` standard errors."""
    pull = sure * sure / count
    high = shares + pull / 2 + np.sqrt(pull * (shares * abs(1 - shares) + pull / 4))
    return Bracket(shares, shares * shares / high, high / (1 + pull))


def _scores(dimensions: int, count: int) -> Iterator[Floats]:
    """Blocks of standard normal scores, from a scrambled Sobol sequence."""
    sequence = library("scipy.stats.qmc").Sobol(dimensions, bits=32, rng=0)
    for _ in range(count // _BLOCK):
        yield special.ndtri(sequence.random(_BLOCK) + 2.0**-33)


class _Found(NamedTuple):
    share: float  # the label's probability; or, if there are no points, a bound on it
    points: Floats  # scores in the label, distributed about as it is
    levels: int


class Survey:
    """`check` raises when the time is up. No label is sought below the probability `floor`."""

    def __init__(
        self, conditions: Conditions, sampler: Sampler, floor: float, check: Callable[[], None]
    ) -> None:
        self._conditions, self._sampler = conditions, sampler
        self._floor, self._check = floor, check
        self._dimensions, self._rng = max(sampler.dimensions, 1), np.random.default_rng(0)
        self._found: dict[int, _Found] = {}

    def _values(self, scores: Floats) -> Floats:
        self._check()
        return self._sampler.values(scores[:, : self._sampler.dimensions])

    def _labels(self, scores: Floats) -> Ints:
        return self._conditions.labels(self._values(scores))

    def _draws(self, count: int) -> Floats:
        return self._rng.standard_normal((count, self._dimensions))

    def bracket(self, count: int, urgent: Sequence[int]) -> Bracket:
        """From `count` draws, and as many again for each rare label, taken in `urgent` order."""
        conditions = self._conditions
        hits = np.zeros(conditions.label_count)
        for scores in _scores(self._dimensions, count):
            hits += np.bincount(self._labels(scores), minlength=len(hits))
        best, low, high = wilson(hits / count, count)
        possible, common = set(conditions.possible), np.ones(len(hits), np.bool_)
        high[[k for k in range(len(hits)) if k not in possible and not hits[k]]] = 0.0
        for label in [k for k in urgent if k in possible and hits[k] < _FEW][:_MOST_SOUGHT]:
            own = self._rare(label, count)
            if not hits[label] or (own[0] > 0 and own[2] - own[1] < high[label] - low[label]):
                best[label], low[label], common[label] = own[0], own[1], False
                high[label] = min(high[label], own[2])
        best[common] *= (1 - best[~common].sum()) / best[common].sum()
        return Bracket(best, np.minimum(low, best), np.maximum(high, best))

    def _rare(self, label: int, count: int) -> tuple[float, float, float]:
        if label not in self._found:
            self._found[label] = self._sought(label)
        (share, points, levels), far = self._found[label], _STRETCHES * self._draws(_BLOCK)
        far = far[self._labels(far) == label]
        far = far[np.argsort((far * far).sum(axis=1))[: _RUNS // 4]]
        # Each level of the search adds about 12% of error.
        slack = math.exp(0.12 * _SURE * math.sqrt(levels + 1))
        if len(points) or len(far):
            weighed = self._weighed(label, points if len(points) else far, far, count)
            if weighed is not None and (not len(points) or weighed[2] > share / slack):
                return weighed
        if len(points):
            return share, share / slack, share * slack
        return 0.0, 0.0, _SURE**2 / count if len(far) else share * slack

    def _sought(self, label: int) -> _Found:
        """Close in on a label through ever rarer sets, each of the points nearest to it."""
        conditions, scores = self._conditions, self._draws(_POINTS)
        # Tests in different units compare by how much each varies.
        leads = np.nan_to_num(conditions.leads(self._values(scores)))
        units = np.median(abs(leads - np.median(leads, axis=0)), axis=0)
        units[~(units > 0)] = 1.0

        def nearness(scores: Floats) -> Floats:
            values = self._values(scores)
            margins = conditions.margins(conditions.leads(values) / units, label)
            short = np.where(margins == margins, np.minimum(margins, 0.0), -np.inf)
            return np.where(conditions.labels(values) == label, np.inf, short)

        near, share, stride, levels = nearness(scores), 1.0, 0.8, 0
        while (level := np.partition(near, -_KEPT)[-_KEPT]) < np.inf and share > self._floor:
            kept = np.flatnonzero(near >= level)
            if 2 * len(kept) > _POINTS and not len(kept := np.flatnonzero(near > level)):
                break
            share, levels, level = share * len(kept) / _POINTS, levels + 1, near[kept].min()
            parents = np.resize(self._rng.permutation(kept), _POINTS)
            scores, near = scores[parents], near[parents]
            for _ in range(_MOVES):
                # This move leaves a standard normal distribution as it is.
                tried = scores * math.sqrt(1 - stride**2) + stride * self._draws(_POINTS)
                taken = (own := nearness(tried)) >= level
                scores[taken], near[taken] = tried[taken], own[taken]
                stride = min(stride * math.exp(2 * (taken.mean() - 0.4)), 1.0)
        inside = scores[near == np.inf]
        return _Found(share * max(len(inside), 1) / _POINTS, inside, levels)

    def _weighed(
        self, label: int, points: Floats, far: Floats, count: int
    ) -> tuple[float, float, float] | None:
        """Importance sampling from a mixture. None if too few of its draws count.

        A quarter of the draws have the points' own shape, which suits a small region. The others
        have unit variance, which suits a tail: around the points' mean, and around single ones.
        """
        size, shaped, mean = self._dimensions, _BLOCK // 4, points.mean(axis=0)
        variances, axes = np.linalg.eigh((points - mean).T @ (points - mean) / len(points))
        spreads = np.sqrt(2 * np.maximum(variances, 1e-12 * variances.max() or 1.0))
        singles = np.vstack((far, self._rng.permutation(points)))
        centres = np.vstack(([mean] * (_RUNS // 8), np.resize(singles, (_RUNS * 5 // 8, size))))
        shifts, logs = centres.repeat(_BLOCK // _RUNS, axis=0), []
        for scores in _scores(size, count):
            scores[:shaped] = mean + (scores[:shaped] * spreads) @ axes.T
            scores[shaped:] += shifts
            z = scores[self._labels(scores) == label]
            # Each term is the logarithm of a proposal's share of the density, over the true one.
            own = ((z * z).sum(axis=1) - (((z - mean) @ axes / spreads) ** 2).sum(axis=1)) / 2
            shifted = z @ centres.T - (centres * centres).sum(axis=1) / 2 - math.log(_RUNS)
            terms = np.column_stack((own - np.log(spreads).sum() - math.log(4), shifted))
            top = terms.max(axis=1)
            logs.append(-top - np.log(np.exp(terms - top[:, None]).sum(axis=1)))
        if not len(found := np.concatenate(logs)):
            return None
        weights = np.exp(found - found.max())
        if (effective := weights.sum() ** 2 / (weights @ weights)) < _FEW / 2:
            return None
        share = float(np.exp(found.max()) * weights.sum() / count)
        slack = math.exp(_SURE / math.sqrt(effective))
        return share, share / slack, share * slack
