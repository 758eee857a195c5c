"""Keeping a model that read its dates in one time zone from reading later ones as UTC."""

from collections.abc import Callable

import numpy as np

from service.errors import Invalid, listed
from service.schemas.queries import CellsQuery
from service.tables.numbers import Numbers


def read_beside(zone: str, read: Callable[[CellsQuery], Numbers], query: CellsQuery) -> Numbers:
    """`zone` is the fit's, if it had one. Dates that it would not change need none."""
    numbers = read(query)
    if zone and numbers.dated and query.timezone is None:
        local = read(query.model_copy(update={"timezone": zone}))
        if not np.array_equal(local.values, numbers.values, equal_nan=True):
            raise Invalid(
                f"The fitted dates were in {zone}, and those in {listed(numbers.dated)} have no "
                f"offset. Give ?timezone={zone}, or whichever zone they are in."
            )
    return numbers
