"""Scoring candidates of any kind, all on the same rows, and choosing one."""

import math
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from estimators.arrays import Floats
from estimators.fits import folds
from estimators.fits.sample import Check, Sample, Unfittable, pieces
from service.errors import Invalid
from service.fits.samples import only, sampled
from service.schemas.fits.plan import Candidate, Select
from service.schemas.fits.spec import FitSpec, Report
from service.tables.numbers import Numbers

_NO_SCORE = "It has too many terms for these rows."
_SHORTCUT_FITS = 3  # what a shortcut costs, as so many fits


def _groups(candidates: list[Candidate], select: Select) -> dict[Hashable, list[int]]:
    """The places of candidates that are scored together. One on its own goes by its place."""
    groups: dict[Hashable, list[int]] = {}
    for place, (_, spec) in enumerate(candidates):
        key = spec.shortcut if select.by == "loo" else None
        groups.setdefault(place if key is None else (key,), []).append(place)
    return groups


def seconds(candidates: list[Candidate], select: Select, rows: int) -> float:
    return sum(
        candidates[places[0]].spec.seconds(rows)
        * (select.fits(rows) if isinstance(key, int) else _SHORTCUT_FITS)
        for key, places in _groups(candidates, select).items()
    )


def _folds(select: Select, sample: Sample, labelled: bool) -> Iterator[folds.Fold]:
    rows = sample.rows
    if select.by == "holdout":
        return folds.holdout(rows, select.fraction, select.split, select.seed)
    if select.by == "loo":
        return folds.folds(rows, rows, "blocks")
    if labelled and select.split != "forward" and rows > 1:
        return folds.stratified(sample.y.astype(np.int64), select.folds, select.split, select.seed)
    return folds.folds(rows, select.folds, select.split, select.seed)


def _score(spec: FitSpec, select: Select, sample: Sample, check: Check, exact: set[bool]) -> float:
    """`exact` collects whether each candidate has an evidence of its own."""
    if not select.holds_out:
        criteria = spec.criteria(spec.fit(sample, check), sample)
        exact.add("evidence" in criteria)
        if select.by == "evidence" and len(exact) > 1:
            raise Invalid(
                "Only some of these methods have an evidence of their own, so their scores do not "
                "compare. Select by cv, loo or bic."
            )
        if "bic" in criteria:
            # Schwarz's approximation, which is the evidence under a prior worth one row.
            criteria.setdefault("evidence", -criteria["bic"] / 2)
        if select.by not in criteria:
            raise Invalid(f"This {spec.kind} fit has no {select.by}. Select by cv, loo or holdout.")
        return criteria[select.by]
    losses, scored = np.zeros(sample.rows), 0
    for kept, held in _folds(select, sample, spec.labelled):
        check()
        model = spec.fit(sample.at(kept), check)
        for some in pieces(len(held), folds.CHUNK):
            losses[held[some]] = spec.losses(model, sample.at(held[some]))
        scored += len(held)
    if (unknown := np.isnan(losses)).any() and len(sample.y):
        losses[unknown] = folds.unpredicted(sample)[unknown]
    return float(folds.mean_loss(losses.sum(), int(unknown.sum()), scored))


def _scores(
    candidates: list[Candidate], select: Select, numbers: Numbers, target: str | None, check: Check
) -> tuple[Floats, dict[int, str]]:
    """By candidate, with the reason for any that could not be fitted."""
    groups, shared = _groups(candidates, select), np.ones(len(numbers.values), np.bool_)
    for places in groups.values():
        check()
        shared &= sampled(candidates[places[0]].spec, numbers, target)[1]
    if not shared.any():
        raise Invalid("No row is complete for every candidate, so there is nothing to compare on.")
    scores, reasons = np.full(len(candidates), np.nan), dict[int, str]()
    exact: set[bool] = set()
    for key, places in groups.items():
        check()
        spec, *_ = rivals = [candidates[place].spec for place in places]
        sample = only(sampled(spec, numbers, target)[0], shared)
        try:
            scores[places] = (
                _score(spec, select, sample, check, exact)
                if isinstance(key, int)
                else spec.left_out(rivals, sample, check)
            )
        except Unfittable as error:
            reasons |= dict.fromkeys(places, str(error))
    return scores, reasons


def choose(
    candidates: list[Candidate], select: Select, numbers: Numbers, check: Check
) -> tuple[FitSpec, Report]:
    """The winner, and the keys that selection adds to its answer. The first wins a tie."""
    targets = candidates[0].spec.targets
    found = [_scores(candidates, select, numbers, target, check) for target in targets or [None]]
    reasons = {place: reason for _, own in found for place, reason in own.items()}
    by_target = np.array([scores for scores, _ in found])
    scores = by_target.sum(axis=0)
    if select.holds_out and len(targets) > 1:
        # With a geometric mean, no target's units decide.
        scores = np.exp(np.log(by_target).mean(axis=0))
    scores[~np.isfinite(scores)] = np.nan
    if np.isnan(scores).all():
        raise Invalid(f"No candidate has a score by {select.by}. {reasons.get(0, _NO_SCORE)}")
    winner = candidates[int(np.nanargmin(-scores if select.by == "evidence" else scores))]
    listing: list[dict[str, Any]] = []
    for place, score in enumerate(scores.tolist()):
        reason = {"reason": reasons.get(place, _NO_SCORE)} if math.isnan(score) else {}
        listing.append({**candidates[place].values, "score": score, **reason})
    return winner.spec, {"selected": winner.values, "candidates": listing}
