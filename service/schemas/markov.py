"""Reading a Markov chain's keys: probabilities of named classes, and transitions between them."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from estimators.arrays import Floats
from estimators.covariance import TYPING_ERROR
from service.errors import Invalid, listed, shown
from service.schemas import arrays
from service.schemas.values import Matrix, Vector, must_be

Transition = Annotated[
    Matrix | dict[str, Vector],
    must_be('a matrix of probabilities, or an object such as {"from": {"to": 0.1, "from": 0.9}}'),
]


def probabilities(key: str, given: Vector | None, names: Sequence[str]) -> Floats:
    """Equal if not given. A name that an object leaves out has none."""
    if given is None:
        return np.full(len(names), 1 / len(names))
    found = np.nan_to_num(arrays.sizes(key, given, names))
    if abs((total := float(found.sum())) - 1) > TYPING_ERROR:
        raise Invalid(f"{key} holds probabilities, which must add to 1, but add to {total:.6g}.")
    return found / total


def transition_matrix(given: Transition, names: Sequence[str]) -> Floats:
    """A row for each class that is left, and a column for each that is entered."""
    if not isinstance(given, dict):
        meaning = f"a row from each of {listed(names)}, and a column to each"
        rows = arrays.matrix("transition", given, (len(names), len(names)), meaning)
        given = dict(zip(names, rows.tolist(), strict=True))
    arrays.check_names("transition", given, names)
    if absent := [name for name in names if name not in given]:
        raise Invalid(f"transition needs a row from {listed(absent)}, with the chance of staying.")
    return np.array(
        [probabilities(f"The transition from {shown(name)}", given[name], names) for name in names]
    )
