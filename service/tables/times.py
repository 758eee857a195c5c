"""What a cell means as a time, in nanoseconds since 1970, and how a time is written.

As in `cells`, `parse_time` is the rule, and the functions for a series only speed it up.
"""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from functools import lru_cache
from itertools import starmap
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from estimators.arrays import Floats, Ints
from estimators.filters.protocol import NEVER
from service.errors import Invalid
from service.readings import DAY, LATEST, SECOND
from service.tables.cells import NUMBER, bad_cell, is_blank, leftovers, only_where, plain
from service.tables.pacing import slices
from service.tables.repeated_hour import settle_repeats
from service.tables.table import Column

UNITS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": SECOND}
UNITS |= {"m": 60 * SECOND, "min": 60 * SECOND, "h": 3600 * SECOND, "d": DAY}
DATE = re.compile(
    r"(\d{4}-\d\d-\d\d)(?:([T ])(\d\d:\d\d)(?::(\d\d)(?:[.,](\d+))?)?"
    r" ?(Z|UTC|[+-]\d\d(?::?[0-5]\d)?)?)?",
    re.ASCII | re.IGNORECASE,
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPELLINGS = 12
# Below this many seconds, floats are under a microsecond apart. The shortest decimal of the one
# that is nearest to a whole microsecond is then that microsecond.
_FINE = 2**33
_OUT_OF_RANGE = "is outside the years 1679 to 2260"
_NO_TIME = (
    "is not a time. Write a number of seconds, or a date with its day, as 2026-03-04T05:06:07Z"
)
_CLOCKS_CHANGE = (
    "falls where the clocks of {} change, so it happens twice or never. Write it with its "
    "offset, such as +01:00, or if the device keeps winter time, use a ?timezone= like Etc/GMT-1"
)


class Misspelled(Invalid):
    """A cell is neither a number nor an ISO date."""


def precision_hint(count: float) -> str:
    """Advice for a number that would be a present-day time in a finer unit than seconds."""
    units = [unit for unit in ("ms", "us", "ns") if 1e9 < count * UNITS[unit] / SECOND < 1e10]
    return f". If it counts {units[0]}, add ?precision={units[0]}" if units else ""


def parse_time(cell: Any, unit: int, zone: tzinfo | None) -> tuple[int, bool]:
    """The time, and whether it was a date. Raises ValueError with the end of a sentence."""
    time, date, shift = _parse(cell, unit, zone)
    if shift:
        raise ValueError(_CLOCKS_CHANGE.format(zone))
    return time, date


def _parse(cell: Any, unit: int, zone: tzinfo | None) -> tuple[int, bool, int]:
    """Also how much later a local time happens again, if it does."""
    text = cell.strip() if isinstance(cell, str) else repr(cell)
    if NUMBER.fullmatch(text):
        count = Decimal(text)
        if abs(count) > LATEST // unit:
            raise ValueError(_OUT_OF_RANGE + precision_hint(float(count)))
        return (round(count * SECOND) * unit + SECOND // 2) // SECOND, False, 0
    if not (match := DATE.fullmatch(text)):
        raise ValueError(_NO_TIME)
    day, _, minute, second, fraction, offset = match.groups()
    offset = (offset or "").upper().replace("UTC", "Z")
    try:
        moment = datetime.fromisoformat(f"{day}T{minute or '00:00'}:{second or '00'}{offset}")
    except ValueError as error:
        raise ValueError(f"is not a date: {error}") from None
    shift = 0
    if not offset:
        moment = moment.replace(tzinfo=zone or UTC)
        shift = round(moment.replace(fold=1).timestamp() - moment.timestamp()) if zone else 0
        if shift < 0:
            raise ValueError(_CLOCKS_CHANGE.format(zone))
    time = (moment - _EPOCH) // timedelta(seconds=1) * SECOND + int(f"{fraction or '':0<9.9}")
    if abs(time) > LATEST:
        raise ValueError(_OUT_OF_RANGE)
    return time, True, shift * SECOND


def read_times(
    column: Column, heading: str, unit: int, zone: tzinfo | None, owners: Sequence[Column] = ()
) -> tuple[Ints, bool]:
    """The times, with NEVER for a blank, and whether they are dates."""
    forms: set[bool] = set()

    def rule(row: int, cell: Any) -> tuple[int, int]:
        if is_blank(cell):
            return NEVER, 0
        try:
            time, date, shift = _parse(cell, unit, zone)
        except ValueError as error:
            refusal = bad_cell(row, heading, cell, str(error))
            raise (Misspelled(*refusal.args) if str(error) == _NO_TIME else refusal) from None
        if (not date) in forms:
            raise bad_cell(
                row, heading, cell, "mixes dates and numbers in one column. Use one form"
            )
        forms.add(date)
        return time, shift

    if isinstance(column, list):
        times = np.empty(len(column), np.int64)
        ruled: Iterator[tuple[int, tuple[int, int]]] = enumerate(starmap(rule, enumerate(column)))
    else:
        bulk, dates = _in_bulk(column, unit, zone)
        if bulk.null_count() < len(bulk):
            forms.add(dates)
        times = bulk.fill_null(NEVER).to_numpy(writable=True)
        odd = np.flatnonzero((times == NEVER) & column.is_not_null().to_numpy())
        ruled = leftovers(column := plain(column) if len(odd) else column, odd, rule)
    shifts = None
    for row, (time, shift) in ruled:
        times[row] = time
        if shift:
            shifts = np.zeros_like(times) if shifts is None else shifts
            shifts[row] = shift
    if shifts is not None and (doubt := settle_repeats(times, shifts, owners)) is not None:
        raise bad_cell(doubt, heading, column[doubt], _CLOCKS_CHANGE.format(zone))
    return times, True in forms


def _in_bulk(series: pl.Series, unit: int, zone: tzinfo | None) -> tuple[pl.Series, bool]:
    """Nanoseconds for the plain cells and null for the rest, and whether they are dates."""
    if isinstance(series.dtype, pl.Duration):
        return _from_counts(series.to_physical(), UNITS[series.dtype.time_unit]), False
    if series.dtype in (pl.Date, pl.Datetime):
        return _from_datetimes(series, zone), True
    series = plain(series)
    if series.dtype == pl.String:
        parts, dates = [], None
        for part in slices(series):
            texts = part.str.strip_chars()
            texts = only_where(texts != "", texts)
            if dates is None and texts.null_count() < len(texts):
                dates = _first_date(texts) is not None
            parts.append(_from_texts(texts, zone) if dates else _from_counts(texts, unit))
        return pl.concat(parts, rechunk=True), bool(dates)
    if not series.dtype.is_numeric():
        return series.clear(len(series)).cast(pl.Int64), False
    return pl.concat((_from_counts(part, unit) for part in slices(series)), rechunk=True), False


def _within(series: pl.Series, limit: int) -> pl.Series:
    return only_where(series.is_between(-limit, limit), series)


def _from_counts(series: pl.Series, unit: int) -> pl.Series:
    if series.dtype.is_integer():
        return _within(series.cast(pl.Int64, strict=False), LATEST // unit) * unit
    # A float stands for its shortest decimal, so that every format gives the same nanosecond.
    if series.dtype == pl.Float64 and unit == SECOND:
        seconds = series.to_numpy()
        if (abs(seconds) < _FINE).all() and (
            (micro := np.rint(seconds * 1e6)) / 1e6 == seconds
        ).all():
            return pl.Series(micro.astype(np.int64) * 1000)
    decimals = series.cast(pl.String).cast(pl.Decimal(38, 9), strict=False).to_physical()
    billionths = _within(decimals, LATEST // unit * SECOND)
    nanoseconds = (
        (pl.lit(billionths) * unit + SECOND // 2) // SECOND if unit != SECOND else billionths
    )
    return pl.select(nanoseconds.cast(pl.Int64)).to_series()


def _first_date(texts: pl.Series) -> re.Match[str] | None:
    return DATE.fullmatch(str(texts.drop_nulls().first()))


def _from_texts(texts: pl.Series, zone: tzinfo | None) -> pl.Series:
    """Polars is seven times quicker with a fixed spelling, so take the few there are in turn."""
    found: list[pl.Series] = []
    while len(found) < _SPELLINGS and (first := _first_date(texts)):
        shape, spelling, offset = _spelling(first)
        alike = pl.first().str.contains(shape)
        dates = (
            pl.when(alike)
            .then(pl.first())
            .str.to_datetime(spelling, time_unit="ns", strict=False, cache=False)
        )
        # The streaming engine works on every core.
        query = (
            texts.to_frame("text").lazy().select(dates=dates, rest=pl.when(~alike).then(pl.first()))
        )
        parsed, texts = query.collect(engine="streaming").get_columns()
        found.append(
            _from_datetimes(parsed, zone) if offset is None else parsed.to_physical() - offset
        )
    return pl.select(pl.coalesce(found or [texts.clear(len(texts)).cast(pl.Int64)])).to_series()


def _spelling(date: re.Match[str]) -> tuple[str, str, int | None]:
    """A pattern and a format for dates written like this one, and its offset in nanoseconds.

    The pattern is needed because Polars alone is laxer than the rule, and wraps far years.
    """
    _, gap, minute, second, fraction, offset = date.groups()
    shape, spelling = r"^(1[7-9]|2[01])[0-9]{2}-[0-9]{2}-[0-9]{2}", "%Y-%m-%d"
    if minute:
        shape, spelling = shape + gap + "[0-9]{2}:[0-9]{2}", spelling + gap + "%H:%M"
    if second:
        shape, spelling = shape + ":[0-5][0-9]", spelling + ":%S"
    if fraction and len(fraction) in (3, 6, 9):
        shape, spelling = shape + rf"\.[0-9]{{{len(fraction)}}}", spelling + f".%{len(fraction)}f"
    elif fraction:
        shape, spelling = shape + r"\.[0-9]+", spelling + "%.f"
    if not offset:
        return shape + "$", spelling, None
    end = date.string[date.start(6) - date.string.endswith(" " + offset) :]
    try:
        shift = -parse_time(f"1970-01-01T00:00{offset}", SECOND, None)[0]
    except ValueError:
        return "^$", spelling, None
    return shape + end.replace("+", r"\+") + "$", spelling + end, shift


def _from_datetimes(series: pl.Series, zone: tzinfo | None) -> pl.Series:
    kind = series.dtype
    unit = UNITS[kind.time_unit if isinstance(kind, pl.Datetime) else "d"]
    times = _within(series.to_physical().cast(pl.Int64), LATEST // unit) * unit
    if zone is None or getattr(kind, "time_zone", None):
        return times
    if not isinstance(zone, ZoneInfo):
        return times + (_EPOCH.replace(tzinfo=zone) - _EPOCH) // timedelta(seconds=1) * SECOND
    local = times.cast(pl.Datetime("ns"))
    try:
        return local.dt.replace_time_zone(
            zone.key, ambiguous="null", non_existent="null"
        ).to_physical()
    except pl.exceptions.ComputeError:
        return times.clear(len(times))


def seconds_text(time: int) -> str:
    whole, fraction = divmod(abs(time), SECOND)
    return f"{'-' * (time < 0)}{whole}.{fraction:09}".rstrip("0").rstrip(".")


def date_text(time: int) -> str:
    """RFC 3339 in UTC, with 0, 3, 6 or 9 decimals."""
    whole, fraction = divmod(time, SECOND)
    decimals = f".{fraction:09}".removesuffix("000").removesuffix("000") if fraction else ""
    return f"{_second_text(whole)}{decimals}Z"


@lru_cache(maxsize=64)
def _second_text(second: int) -> str:
    return (_EPOCH + timedelta(seconds=second)).isoformat()[:19]


def time_text(time: int, dates: bool) -> str:
    return date_text(time) if dates else seconds_text(time)


def time_series(times: Ints, dates: bool) -> pl.Series:
    """Dates in UTC, or seconds: as floats unless one would lose a digit, then as decimals."""
    if dates:
        return pl.Series(times).cast(pl.Datetime("ns", "UTC"))
    micro = times // 1000
    if (micro * 1000 == times).all() and (abs(times) < _FINE * SECOND).all():
        return pl.Series(micro / 1e6)
    whole, fraction = np.divmod(times, SECOND)
    seconds: Floats = np.where(abs(times) < 2**53, times / SECOND, whole + fraction / SECOND)
    floats = pl.Series(seconds)
    if not fraction.any() or _from_counts(floats, SECOND).equals(pl.Series(times)):
        return floats
    return pl.Series(times).cast(pl.Decimal(38, 9)) / SECOND
