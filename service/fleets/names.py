"""The names of a fleet's sessions, from the values in a table or a line."""

import unicodedata
from collections.abc import Sequence
from itertools import chain

import numpy as np
import polars as pl

from service.errors import Invalid, listed
from service.fleets.fleet import SESSION, Fleet, Groups
from service.schemas.values import check_name
from service.tables.groups import group_values, has_column
from service.tables.intake import Intake

_ESCAPES = {"%": "%25", "/": "%2F", ",": "%2C"}
_TRANSLATION = str.maketrans(_ESCAPES)


def _escaped(value: str) -> str:
    return unicodedata.normalize("NFC", value).translate(_TRANSLATION)


def _escaped_column(values: pl.Series) -> pl.Series:
    if not values.str.contains("[%/,[:^ascii:]]").any():
        return values
    return values.str.normalize("NFC").str.replace_many(_ESCAPES)


def session_names(model: str, rows: Sequence[Sequence[str]]) -> list[str]:
    """From each one's values."""
    if (text := "".join(chain.from_iterable(rows))) != _escaped(text):
        rows = [list(map(_escaped, values)) for values in rows]
    return [f"{model}:{','.join(values)}" for values in rows]


def _grouped(model: str, columns: Sequence[pl.Series]) -> Groups:
    """By the names that `session_names` would give, for columns of any length."""
    values = pl.DataFrame({str(k): _escaped_column(own) for k, own in enumerate(columns)})
    name = pl.lit(f"{model}:") + pl.concat_str(values.columns, separator=",")
    rows = values.lazy().with_row_index().group_by(values.columns).agg("index", pl.len())
    groups = rows.with_columns(name=name).sort("name").collect()
    sizes, places = (
        own.to_numpy().astype(np.int64) for own in (groups["len"], groups["index"].explode())
    )
    return Groups(groups["name"], sizes, places)


def meant_names(model: str, given: Sequence[str]) -> list[str] | None:
    """All that these may mean, as full names or as values. None if none is given."""
    values = [
        unicodedata.normalize("NFC", text) for text in given if not text.startswith(f"{model}:")
    ]
    meanings = (*values, *map(_escaped, values))
    return sorted({*given, *(f"{model}:{own}" for own in meanings)}) or None


def named_rows(fleet: Fleet, intake: Intake) -> tuple[Groups, list[str]]:
    """The rows' sessions, and the columns that nothing has used."""
    keys = next(
        (own for own in (fleet.by, (SESSION,)) if own and all(has_column(intake, k) for k in own)),
        None,
    )
    if keys is None and len(intake.readings):
        wanted = f"{listed(fleet.by)} or {SESSION!r}" if fleet.by else repr(SESSION)
        raise Invalid(
            f"Each row needs {wanted} to name its session, but the free columns are "
            f"{listed(intake.unused)}. Map one with ?rename=theirs:session, or give the model a by."
        )
    found = [group_values(intake, key, True) for key in keys or ()]
    unused = [heading for heading in intake.unused if heading not in dict(found)]
    if not len(intake.readings):
        return Groups([], np.empty(0, np.int64), np.empty(0, np.int64)), unused
    return _grouped(fleet.name, [values for _, values in found]), unused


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
