"""The part of a saved carry that every family shares, so that one can follow another."""

from typing import Any

from estimators.filters.protocol import LAST_MEASURED, Carry

_MARKS = ("time", "count", "last_measured")


def save_marks(carry: Carry, log_likelihood: float) -> dict[str, Any]:
    marks = dict(zip(_MARKS, carry.marks[: LAST_MEASURED + 1].tolist(), strict=True))
    return {**marks, "log_likelihood": max(log_likelihood, -1e308)}


def load_marks(saved: dict[str, Any]) -> list[int]:
    return [saved[name] for name in _MARKS]
