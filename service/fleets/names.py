"""The names of a fleet's sessions, from the values in a table."""

import unicodedata
from collections.abc import Sequence

import polars as pl

from service.errors import Invalid, listed
from service.fleets.fleet import SESSION, Fleet
from service.schemas.values import check_name
from service.tables.groups import group_values, has_column
from service.tables.intake import Intake

_ESCAPES = {"%": "%25", "/": "%2F", ",": "%2C"}


def _encoded(values: pl.Series) -> pl.Series:
    if not values.str.contains("[%/,[:^ascii:]]").any():
        return values
    return values.str.normalize("NFC").str.replace_many(_ESCAPES)


def session_names(model: str, columns: Sequence[pl.Series]) -> pl.Series:
    """From columns of text."""
    first, *rest = map(_encoded, columns)
    names = f"{model}:" + first
    for column in rest:
        names = names + "," + column
    return names


def meant_names(model: str, given: Sequence[str]) -> list[str] | None:
    """All that these may mean, as full names or as values. None if none is given."""
    values = [
        unicodedata.normalize("NFC", text) for text in given if not text.startswith(f"{model}:")
    ]
    encoded = (value.translate(str.maketrans(_ESCAPES)) for value in values)
    return sorted({*given, *(f"{model}:{own}" for own in (*values, *encoded))}) or None


def named_rows(fleet: Fleet, intake: Intake) -> tuple[pl.Series, list[str]]:
    """Each row's session, and the columns that nothing has used."""
    keys = next(
        (own for own in (fleet.by, (SESSION,)) if own and all(has_column(intake, k) for k in own)),
        None,
    )
    if keys is None:
        if not len(intake.readings):
            return pl.Series([], dtype=pl.String), list(intake.unused)
        wanted = f"{listed(fleet.by)} or {SESSION!r}" if fleet.by else repr(SESSION)
        raise Invalid(
            f"Each row needs {wanted} to name its session, but the free columns are "
            f"{listed(intake.unused)}. Map one with ?rename=theirs:session, or give the model a by."
        )
    headings, columns = zip(*(group_values(intake, key, True) for key in keys), strict=True)
    unused = [heading for heading in intake.unused if heading not in headings]
    return session_names(fleet.name, columns), unused


def invalid_names(names: Sequence[str]) -> dict[int, str]:
    """By place, what is wrong."""
    # Each is as valid as its length and its characters.
    try:
        check_name(max(names, key=len, default="x"))
        check_name("".join(set("".join(names))) or "x")
    except ValueError:
        return {place: why for place, name in enumerate(names) if (why := _fault(name))}
    return {}


def _fault(name: str) -> str:
    try:
        check_name(name)
    except ValueError as error:
        return f"With its model's, {error}. Use a shorter or plainer value."
    return ""
