"""Sufficient statistics, with a row for each channel.

A prior, a reading, and all the readings so far are each such a table, and a posterior is their
merger. Forgetting scales a table down before it is merged.

| Family | WEIGHT | TOTAL | EXTENT |
|---|---|---|---|
| rate | readings and events | events | exposure |
| categories | items | items in the category | items in the others |
| gaussian | readings | squared deviations | degrees of freedom |

A Gaussian's mean is MEAN + REMAINDER, so that small steps still move a large one. From PAIRS on
come the products of its deviations with those of each earlier channel, if the table is that wide.
"""

import math
from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats
from estimators.compiled import inline, kernel

RATE, CATEGORIES, GAUSSIAN = range(3)
WEIGHT, TOTAL, EXTENT, MEAN, REMAINDER, PAIRS = range(6)
# Counts that have faded below this weight would only echo the default prior.
LEAST_WEIGHT = 1 / 8
# Below these degrees of freedom, Student's quantiles are too large to mean anything.
LEAST_FREEDOM = 0.5


class Model(NamedTuple):
    family: int
    prior: Floats
    half_life: float  # nanoseconds; infinite for no forgetting
    gate: float
    first_span: float = math.nan  # the seconds in a step, if the model has one
    single: bool = False  # a future row of categories has one item, and not as many as the last


@inline
def elapsed(since: int, until: int) -> float:
    """Nanoseconds. Unsigned, since a gap may span all of int64."""
    return float(np.uint64(until) - np.uint64(since)) if until > since else 0.0


@inline
def fading(model: Model, since: int, until: int) -> float:
    return math.exp2(-elapsed(since, until) / model.half_life)


@inline
def copy(source: Floats, out: Floats) -> None:
    for i in range(len(out)):
        for k in range(out.shape[1]):
            out[i, k] = source[i, k]


@kernel
def merge(a: Floats, keep: float, b: Floats, take: float, shifts: Floats) -> None:
    """a ← keep·a + take·b, with means pooled as by Chan, Golub and LeVeque (1979).

    Each channel pools with its own weights. So rows that lack some channels leave the others
    exact, and the products stay positive semidefinite.
    """
    for i in range(len(a)):
        ours, theirs, shift = keep * a[i, WEIGHT], take * b[i, WEIGHT], 0.0
        if a.shape[1] > MEAN and theirs > 0:
            gap = (b[i, MEAN] - a[i, MEAN]) + (b[i, REMAINDER] - a[i, REMAINDER])
            shift = gap * math.sqrt(ours * (theirs / (ours + theirs)))
            if theirs > ours:
                mean, rest = b[i, MEAN], b[i, REMAINDER] - gap * (ours / (ours + theirs))
            else:
                mean, rest = a[i, MEAN], a[i, REMAINDER] + gap * (theirs / (ours + theirs))
            a[i, MEAN] = mean + rest
            a[i, REMAINDER] = rest - (a[i, MEAN] - mean)
        a[i, WEIGHT], shifts[i] = ours + theirs, shift
        a[i, TOTAL] = keep * a[i, TOTAL] + take * b[i, TOTAL] + shift * shift
        a[i, EXTENT] = keep * a[i, EXTENT] + take * b[i, EXTENT]
        for j in range(i if a.shape[1] > PAIRS else 0):
            product = take * b[i, PAIRS + j] if b.shape[1] > PAIRS else 0.0
            a[i, PAIRS + j] = keep * a[i, PAIRS + j] + product + shift * shifts[j]


@kernel
def posterior_of(model: Model, table: Floats, kept: float, out: Floats, shifts: Floats) -> None:
    """The prior, with a faded table."""
    copy(model.prior, out)
    for i in range(len(out) if model.family == RATE else 0):
        # Jeffreys' half event fades with the last reading, or it would come to pose as a high rate.
        if out[i, WEIGHT] == 0 and model.half_life < math.inf:
            out[i, TOTAL] *= min(kept * max(table[i, WEIGHT] - table[i, TOTAL], 1.0), 1.0)
    merge(out, 1.0, table, kept, shifts)
