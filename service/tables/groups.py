"""Columns whose values put rows into groups."""

import polars as pl

from service.errors import Invalid, shown
from service.tables.headings import Headings
from service.tables.intake import Intake
from service.tables.output import passed_through
from service.tables.table import Column, Table, convertible


def _found(intake: Intake, name: str) -> tuple[str, Column] | None:
    return Headings(Table(intake.unused, 0), []).take([name], None).get(name)


def has_column(intake: Intake, name: str) -> bool:
    return _found(intake, name) is not None


def group_values(intake: Intake, name: str, whole: bool = False) -> tuple[str, pl.Series]:
    """The heading of a free column, and each reading's value as text.

    With `whole`, the number 7.0 is written 7, as it is in a table that has no fractions.
    """
    found, tags = _found(intake, name), intake.readings.tags
    assert found is not None
    column = passed_through(found[1], False)
    with convertible():
        if tags is not None and len(tags) < len(column):
            column = column.gather(tags)
        values = column.cast(pl.String)
    if whole and column.dtype.is_float():
        values = values.str.strip_suffix(".0").replace("NaN", None)
    # Trimming copies all the text, and few columns need it.
    if values.str.contains(r"^\s|\s$|^$").any():
        values = values.str.strip_chars().replace("", None)
    if values.has_nulls():
        place = int(values.is_null().arg_max() or 0)
        row = 1 + (place if tags is None else tags[place])
        raise Invalid(f"Row {row} has no value in column {shown(name)}. Give it one.")
    return found[0], values
