"""Which rows are held out, and the error of a fit on rows that it has not seen."""

from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np

from estimators.arrays import Floats, Ints
from estimators.fits.sample import Sample, Unfittable, pieces

Split = Literal["shuffled", "blocks", "forward"]
Fold = tuple[Ints, Ints]  # the rows to fit, and those to score
CHUNK = 4096  # rows predicted at a time
HELD_OUT_FOLDS = 5
_PROBES = 256


def _order(rows: int, split: Split, seed: int) -> Ints:
    return np.random.default_rng(seed).permutation(rows) if split == "shuffled" else np.arange(rows)


def folds(rows: int, count: int, split: Split, seed: int = 0) -> Iterator[Fold]:
    """`forward` fits only on rows before those that it scores."""
    if rows < count + (split == "forward") or rows < 2:
        raise Unfittable(f"{rows:,} complete rows are too few to split so. Use fewer folds.")
    order = _order(rows, split, seed)
    if split == "forward":
        size = rows // (count + 1)
        for start in range(rows - count * size, rows, size):
            yield order[:start], order[start : start + size]
        return
    for held in np.array_split(order, count):
        yield np.delete(np.arange(rows), held), held


def stratified(labels: Ints, count: int, split: Split, seed: int) -> Iterator[Fold]:
    """Folds that each hold their share of every label: at random, or else as a run of its rows.

    There are no more folds than rows.
    """
    order, count = _order(len(labels), split, seed), min(count, len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    dealt, places = np.arange(len(labels)) % count, np.empty(len(labels), np.int64)
    places[order] = np.sort(labels[order] * count + dealt) % count
    for place in range(count):
        yield np.flatnonzero(places != place), np.flatnonzero(places == place)


def holdout(rows: int, fraction: float, split: Split, seed: int) -> Iterator[Fold]:
    """Unless they are shuffled, the last rows are held out."""
    if rows < 2:
        raise Unfittable("One complete row is too few to hold any out.")
    order, kept = _order(rows, split, seed), min(max(round(rows * (1 - fraction)), 1), rows - 1)
    yield np.sort(order[:kept]), order[kept:]


def unpredicted(sample: Sample) -> Floats:
    """By row, its loss where a fit without it predicts nothing: that of the target's mean."""
    stds = sample.stds if len(sample.stds) else np.ones(sample.rows)
    return ((sample.y - np.average(sample.y, weights=(stds.min() / stds) ** 2)) / stds) ** 2


def mean_loss(total: Floats | float, unpredicted: Floats | int, rows: int) -> Floats:
    """NaN for a fit that leaves half of the held-out rows undetermined."""
    return np.where(unpredicted >= rows / 2, np.nan, total / rows)


def row_hashes(x: Floats) -> Ints:
    """By row. Sorting these is many times quicker than sorting rows."""
    weights = np.random.default_rng(0).integers(2**63, size=x.shape[1], dtype=np.uint64) * 2 + 1
    parts = ((x[some] + 0.0).view(np.uint64) for some in pieces(len(x), CHUNK))
    return np.concatenate([(bits ^ bits >> 32) @ weights for bits in parts]).view(np.int64)


def alike(x: Floats) -> Ints:
    """By row, a number from zero up that only equal rows share."""
    if np.diff(np.sort(row_hashes(x))).all():
        return np.arange(len(x))
    rows = np.ascontiguousarray(x + 0.0).view(f"V{x.itemsize * x.shape[1]}")[:, 0]
    return np.unique(rows, return_inverse=True)[1]


def _apart(x: Floats) -> Iterator[Fold]:
    """Rows with equal inputs stay together, or a curve would score by recalling their twins."""
    groups = alike(x)
    if not HELD_OUT_FOLDS <= (count := int(groups.max()) + 1) < len(x):
        groups, count = np.arange(len(x)), len(x)
    for _, own in folds(count, min(HELD_OUT_FOLDS, count), "shuffled"):
        held = np.isin(groups, own)
        yield np.flatnonzero(~held), np.flatnonzero(held)


def held_out_variances(
    sample: Sample, trained: Callable[[Sample], Callable[[Floats], Floats]]
) -> Floats:
    """The mean variance of a new reading about the curve, and the curve's own share of it.

    The first is the mean square of cross-validated residuals, and the second the jackknife
    variance of the folds' curves. Both are NaN if the rows are too few to spare any.
    """
    squares, curves = 0.0, []
    probes = sample.x[_order(sample.rows, "shuffled", 1)[:_PROBES]]
    try:
        for kept, held in _apart(sample.x):
            curve = trained(sample.at(kept))
            for some in pieces(len(held), CHUNK):
                rows = sample.at(held[some])
                squares += float(np.sum((rows.y - curve(rows.x)) ** 2))
            curves.append(curve(probes))
    except Unfittable:
        return np.full(2, np.nan)
    reading = squares / sample.rows
    return np.array([reading, min((len(curves) - 1) * np.var(curves, axis=0).mean(), reading)])
