"""Labels in a model, and probabilities over them."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field, StrictBool, StrictInt

from estimators.arrays import Floats
from estimators.covariance import TYPING_ERROR
from service.errors import Invalid, shown
from service.schemas import arrays
from service.schemas.values import Column, Number, Vector, must_be
from service.tables.labels import Choice
from service.tables.table import as_text

Label = Annotated[
    Column | StrictBool | StrictInt | Number,
    must_be("a number, true, false, or 1 to 200 printable characters with no space at the ends"),
]
Labels = Annotated[list[Label], Field(min_length=2)]
Chances = Annotated[
    list[list[Number]] | dict[str, list[Number] | dict[str, Number]],
    must_be('a matrix, or probabilities by name such as {"dry": {"dry": 0.9, "wet": 0.1}, …}'),
]


def choice(column: str, labels: Sequence[Label]) -> Choice:
    return Choice(column, tuple(as_text(label) or "" for label in labels))


def distribution(key: str, given: Vector | None, names: Sequence[str]) -> Floats:
    """Probabilities that add up to one. A name that an object leaves out has none.

    If none are given, they are equal.
    """
    if given is None:
        return np.full(len(names), 1 / len(names))
    found = np.nan_to_num(arrays.sizes(key, given, names))
    if abs((total := found.sum()) - 1) > TYPING_ERROR:
        raise Invalid(f"The probabilities in {key} add up to {total:.8g}. Make them add up to 1.")
    shares: Floats = found / total
    return shares


def chances(key: str, given: Chances, states: Sequence[str], outcomes: Sequence[str]) -> Floats:
    """A distribution over the outcomes for each state."""
    if isinstance(given, list):
        meaning = "a row for each state, with the probability of each outcome"
        arrays.matrix(key, given, (len(states), len(outcomes)), meaning)
        given = dict(zip(states, given, strict=True))
    arrays.check_names(key, given, states)
    return np.array(
        [distribution(f"{key} from {shown(s)}", given.get(s, {}), outcomes) for s in states]
    )
