"""A sample by name, in the form that stores keep for good.

`particles` has each state's values and `log_weights` their weights, as little-endian doubles in
base 64. `parts` has the sample's mean and covariance as a Gaussian filter saves them, so that
either family can take over from the other.
"""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np

from estimators.arrays import Floats
from estimators.covariance import covariance_root
from estimators.filters.kalman.portable import from_names, known_only
from estimators.filters.kalman.setup import moments_of, set_up
from estimators.filters.linear_model import LinearModel


def _text(numbers: Floats) -> str:
    return base64.b64encode(numbers.astype("<f8").tobytes()).decode()


def _numbers(text: str) -> Floats:
    return np.frombuffer(base64.b64decode(text), "<f8")


def evened(points: Floats, logs: Floats, count: int) -> Floats:
    """So many points of equal weight."""
    summed = np.cumsum(np.exp(logs))
    return points[:, summed.searchsorted((np.arange(count) + 0.5) / count * summed[-1])]


def to_names(
    states: Sequence[str], points: Floats, logs: Floats, mean: Floats, cov: Floats
) -> dict[str, Any]:
    n, root = len(states), covariance_root(cov)
    directions = np.pad(root, ((0, n - len(root)), (0, 0))).tolist()
    part = {"states": states, "mean": mean.tolist(), "directions": directions}
    return {
        "parts": [part | {"unknown": [], "unscored": 0, "doubt": [0.0] * n}],
        "particles": dict(zip(states, map(_text, points), strict=True)),
        "log_weights": _text(logs),
    }


def normal_part(model: LinearModel, saved: dict[str, Any]) -> tuple[Floats, Floats]:
    """The mean and directions of the prior, with whatever was saved under the same names."""
    return moments_of(
        from_names(model, set_up(model, split=False), known_only(saved))[0].beliefs[0]
    )


def restore(points: Floats, states: Sequence[str], saved: dict[str, Any]) -> Floats:
    """Put saved particles in place of these, and return their weights' logarithms."""
    count, found = points.shape[1], saved.get("particles", {})
    if not (places := [place for place, name in enumerate(states) if name in found]):
        return np.zeros(count)
    theirs, logs = (
        np.array([_numbers(found[states[i]]) for i in places]),
        _numbers(saved["log_weights"]),
    )
    points[places] = theirs if len(logs) == count else evened(theirs, logs, count)
    return logs if len(logs) == count else np.zeros(count)
