"""Reading the time column, with the unit, offset and order of dates that its heading states."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, tzinfo
from typing import NamedTuple, Protocol
from zoneinfo import ZoneInfo

import numpy as np

from estimators.arrays import Ints
from estimators.filters.protocol import NEVER
from service.errors import Invalid, shown
from service.readings import DAY, SECOND
from service.tables.cells import NUMBER, bad_cell, first_cell, plain
from service.tables.dates import OFFSET, ORDERS, has_offset, is_date, iso_dates, iso_offset
from service.tables.names import BRACKETED, TIME_NAMES, folded
from service.tables.table import Column
from service.tables.times import UNITS, Misspelled, precision_hint, read_times, time_text

_HARMLESS = re.compile(r"|-|utc|gmt|z|unix|epoch|ts|date|time|timestamp")
# Harmless over dates only. Over numbers, `hh` or `mm` may well be the unit.
_DATE_FORMAT = re.compile(r"iso ?8601|iso|(?:yy|mm|dd|hh|ss|[-/:. t])+")
_ORDER = re.compile(r"\b(dd|mm|yy)(?:yy)?[-/.](dd|mm)[-/.](dd|yy)")
_STATED_OFFSET = re.compile(rf"(?:utc|gmt) ?({OFFSET})(?![\d.:])|[(\[]({OFFSET})[)\]]")
_STATED_ZONE = re.compile(r"(?:UTC|GMT) ?[+-]|[ _](?:[ECMP][SD]T|[CEW]ES?T|[BIJ]ST|AE[SD]T)$")
_UNIT_NAMES = {"sec": "s", "second": "s", "msec": "ms", "millisecond": "ms", "microsecond": "us"}
_UNIT_NAMES |= {"nanosecond": "ns", "minute": "min", "hr": "h", "hour": "h", "day": "d"}
_UNIT_NAMES |= {"milli": "ms", "micro": "us", "nano": "ns", "μ": "us", "min": "min"}
_UNBRACKETED = re.compile(
    r"(?:^|[_ ])([mun]s|millis|micros|nanos)$|(?:, ?|/ ?| in )([mun]s|min|h|minutes|hours|days)$"
)


class TimeOptions(Protocol):
    @property
    def zone(self) -> ZoneInfo | None: ...
    @property
    def date_order(self) -> str | None: ...


class TimeColumn(NamedTuple):
    heading: str
    cells: Column
    stated: str  # the heading as it was sent, with what a unit row says in brackets
    owners: Sequence[Column] = ()  # columns that say whose clock each row is from


def read_clock(
    column: TimeColumn, options: TimeOptions, precision: str | None, untyped: bool, now: int | None
) -> tuple[Ints, bool] | None:
    """The times and whether they are dates, unless the whole column is blank."""
    heading, cells, stated, owners = column
    zone: tzinfo | None = options.zone
    if stated not in TIME_NAMES:
        if NUMBER.fullmatch(first := str(first_cell(cells)).strip()):
            precision = precision or _stated_unit(stated)
        elif zone is None and is_date(first):
            zone = _stated_zone(stated, first)
    unit = UNITS[precision or "s"]
    try:
        times, dates = read_times(cells, heading, unit, zone, owners)
    except Misspelled as error:
        # Its frames hold the first attempt's copies of the column.
        error.__traceback__ = error.__context__ = None
        texts = cells if isinstance(cells, list) else plain(cells).cast(str)
        respelled = iso_dates(texts, heading, options.date_order or _stated_order(stated))
        times, dates = read_times(respelled, heading, unit, zone, owners)
    if not len(times) or (newest := times.item(row := int(times.argmax()))) == NEVER:
        return None
    if now is not None and newest > now + DAY:
        hint = "" if dates else precision_hint(newest / unit)
        raise Invalid(
            f"Row {row + 1}, column {shown(heading)}: {time_text(newest, dates)} is more than "
            f"a day ahead of the server's clock{hint or '. Check the device'}."
        )
    if untyped and not (dates or precision) and _are_days(times, newest, heading):
        reason = (
            "looks like a date saved as a number. Format the column as dates such as "
            "2026-03-04 05:06, or add ?precision=s if it counts seconds"
        )
        raise bad_cell(row, heading, cells[row], reason)
    return times, dates


def _stated_unit(stated: str) -> str | None:
    """A heading that states something unknown of its times is refused, not ignored."""
    for note in _notes(stated):
        if (unit := _UNIT_NAMES.get(note.removesuffix("s"), note)) in UNITS:
            return unit
        raise Invalid(
            f"The heading {shown(stated)} states an unknown unit of time. "
            "Give ?precision=s, ms, us or ns."
        )
    word = _UNBRACKETED.search(stated.strip().lower())
    return word and _UNIT_NAMES.get((note := word[1] or word[2]).removesuffix("s"), note)


def counts_seconds(stated: str) -> bool:
    """Whether a time column with this heading would have its numbers taken as they are."""
    with suppress(Invalid):
        return _stated_unit(stated) in (None, "s")
    return False


def _stated_zone(stated: str, first: str) -> tzinfo | None:
    if found := _STATED_OFFSET.search(stated.lower()):
        with suppress(ValueError):
            return datetime.strptime(iso_offset(found[1] or found[2]), "%z").tzinfo
    doubtful = _STATED_ZONE.search(stated) or not all(map(_DATE_FORMAT.fullmatch, _notes(stated)))
    if doubtful and not has_offset(first):
        raise Invalid(
            f"The heading {shown(stated)} seems to state a time zone. "
            "Give it as ?timezone=, such as Europe/Paris or UTC."
        )
    return None


def _stated_order(stated: str) -> str | None:
    found = _ORDER.search(stated.lower())
    order = found and "".join(field[0] for field in found.groups())
    return order if order in ORDERS else None


def _notes(stated: str) -> list[str]:
    notes = (note.strip().lower() for note in BRACKETED.findall(stated))
    return [note for note in notes if not _HARMLESS.fullmatch(note)]


def _are_days(times: Ints, newest: int, heading: str) -> bool:
    """Whether these are a spreadsheet's days since 1900, or under `date`, digits like 040326."""
    if folded(heading) in ("date", "datetime"):
        return 10**4 <= newest // SECOND < 10**8
    if not 30_000 <= newest // SECOND < 60_000:
        return False
    known = times[times != NEVER]
    # Days need endless decimals to hit whole seconds. Seconds with that many hit them by chance.
    seconds = known % SECOND * (DAY / SECOND**2)
    whole = (abs(seconds - np.rint(seconds)) < 1e-3).all()
    return bool(known.min() >= 30_000 * SECOND and (known % 1000).any() and whole)
