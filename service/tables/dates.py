"""Dates as people write them, respelled as ISO 8601.

A column has few distinct days, hours and offsets. One pattern cuts its cells into those parts, and
each distinct part goes through its rule once.
"""

import re
from collections.abc import Callable
from datetime import date
from functools import partial

import polars as pl

from service.errors import Invalid
from service.tables.cells import bad_cell, distinct
from service.tables.pacing import in_turns, slices
from service.tables.table import Column

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:n]: k for k, name in enumerate(_MONTHS.split(), 1) for n in (3, 4, 9)}
_MONTH = f"(?:{'|'.join(_MONTH_NUMBERS)})"
_DAY, _YEAR, _GAP = "[0-9]{1,2}(?:st|nd|rd|th)?", "[0-9]{2}(?:[0-9]{2})?", "[-/., ]{1,2}"
_SPACE = "[ \xa0\u202f]"
OFFSET = r"[+\-\u2212][0-9]{1,2}(?::?[0-5][0-9])?"
# Both Python and Polars read this pattern.
_WRITTEN = re.compile(
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]? +)?"
    rf"(?P<day>[0-9]{{1,4}}[-/.] ?[0-9]{{1,2}}[-/.] ?{_YEAR}|[0-9]{{4}}[-/.][0-9]{{1,2}}[-/.][0-9]"
    rf"|(?:{_DAY}|[0-9]{{4}})(?:{_GAP})?{_MONTH}(?:{_GAP})?[0-9]{{1,4}}"
    rf"|{_MONTH}{_GAP}{_DAY}(?:{_GAP}{_YEAR})?)"
    rf"(?:(?:[T_]|,?{_SPACE}+(?:at |- )?)(?P<hour>[0-9]{{1,2}})"
    r"(?P<rest>:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?)"
    rf"(?:{_SPACE}?(?P<half>[ap])\.?m\.?)?"
    rf"(?: ?(?P<zone>z|(?:utc|gmt)(?:{OFFSET})?|{OFFSET})(?: \([a-z ]+\))?)?"
    r"(?: (?P<year>[0-9]{4}))?)?$"
)
_MINUTES = ":[0-9:.,]*[0-9]"  # and any seconds
ORDERS = ("dmy", "mdy", "ymd")


def is_date(text: str) -> bool:
    """Whether it has the shape of one."""
    return len(text) < 100 and _WRITTEN.match(text.strip()) is not None


def has_offset(text: str) -> bool:
    return bool((match := _WRITTEN.match(text)) and match["zone"])


def iso_offset(zone: str) -> str:
    """`GMT-7` as `-07:00`."""
    found = re.search(r"([+\-\u2212])(\d\d?):?(\d\d)?$", zone)
    if not found:
        return "Z" if zone else ""
    return f"{'+' if found[1] == '+' else '-'}{found[2]:0>2}:{found[3] or '00'}"


def _iso_hour(text: str) -> str | None:
    """Of an hour followed by any `a` or `p`."""
    if not text[-1:].isalpha():
        return text and f"T{text:0>2}"
    hour = int(text[:-1])
    return f"T{hour % 12 + 12 * (text[-1] in 'pP'):02}" if hour <= 12 else None


def _iso_day(order: str, text: str) -> str | None:
    """A month's name or a year of four digits overrides the order."""
    fields = re.findall(r"[0-9]+|[a-z]{3,}", text.lower())
    if len(fields) != 3:
        return None
    if len(fields[0]) == 4 and fields[0].isdigit():
        order = "ymd"
    elif fields[0].isalpha():
        order = "mdy"
    elif fields[1].isalpha() and (order != "ymd" or len(fields[2]) == 4):
        order = "dmy"
    day, month, year = (fields[order.index(letter)] for letter in "dmy")
    if len(year) not in (2, 4) or len(day) > 2:
        return None
    # As in POSIX strptime, two digits are a year from 1969 to 2068.
    full = int(year) if len(year) == 4 else 1969 + (int(year) - 69) % 100
    try:
        return date(full, _MONTH_NUMBERS.get(month) or int(month), int(day)).isoformat()
    except ValueError:
        return None


def _day_rule(
    days: list[str], order: str | None, refusal: Callable[[str, str], Invalid]
) -> Callable[[str], str | None]:
    """The one reading that fits every day. `days` are distinct, in the order of their rows."""
    orders = [order] if order else list(ORDERS)
    if not order and days and re.search(_MONTH, days[0].lower()):
        orders = ["dmy"]  # as spreadsheets write 04-Mar-26
    for day in in_turns(days, 32):
        if not (fitting := [each for each in orders if _iso_day(each, day)]):
            fits = f" in the order {' or '.join(orders)}" if len(orders) < 3 else ""
            raise refusal(day, f"is not a date{fits}. Correct it, or check ?date_order=")
        orders = fitting
    for day in days if len(orders) > 1 else ():
        readings = {_iso_day(each, day): each for each in orders}
        if len(readings) > 1:
            choices = " or ".join(f"?date_order={each} for {iso}" for iso, each in readings.items())
            raise refusal(day, f"is ambiguous, and no other row settles it. Add {choices}")
    return partial(_iso_day, orders[0])


def iso_dates(column: Column, heading: str, order: str | None) -> Column:
    """Cells of any other shape stay as they are."""
    if isinstance(column, pl.Series):
        return _iso_series(column, heading, order)
    found = [_WRITTEN.match(cell.strip()) if isinstance(cell, str) else None for cell in column]
    days = [match and f"{match['day']} {match['year'] or ''}" for match in found]

    def refusal(day: str, reason: str) -> Invalid:
        return bad_cell(row := days.index(day), heading, column[row], reason)

    iso_day, cells = _day_rule([d for d in dict.fromkeys(days) if d], order, refusal), list(column)
    for row, (match, day) in enumerate(zip(found, days, strict=True)):
        part = match.groupdict("") if match else {}
        if day and (hour := _iso_hour(part["hour"] + part["half"])) is not None:
            cells[row] = f"{iso_day(day)}{hour}{part['rest']}{iso_offset(part['zone'])}"
    return cells


def _iso_series(texts: pl.Series, heading: str, order: str | None) -> pl.Series:
    days, clocks = zip(*map(_days_and_clocks, slices(texts)), strict=True)
    every = pl.concat(days)

    def refusal(day: str, reason: str) -> Invalid:
        return bad_cell(row := every.index_of(day) or 0, heading, texts[row], reason)

    seen = pl.concat(own.drop_nulls().unique(maintain_order=True) for own in days)
    iso_day = _day_rule(seen.unique(maintain_order=True).to_list(), order, refusal)
    return pl.concat(
        pl.select(pl.coalesce(pl.concat_str(_mapped(day, iso_day), clock), text)).to_series()
        for day, clock, text in zip(days, clocks, slices(texts), strict=True)
    ).alias("")


def _days_and_clocks(texts: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each cell's day as it is written, and the rest of it respelled."""
    cell = pl.first().str.strip_chars()
    query = texts.to_frame("text").lazy()
    query = query.select(
        shape=cell.str.replace(_MINUTES, ":00"), rest=cell.str.extract(_MINUTES, 0)
    )
    shapes, rest = query.collect(engine="streaming").get_columns()
    # Cutting is slow, and the cells of one hour share the rest of their text.
    firsts, places = distinct(shapes)
    day, hour, _, half, zone, year = (
        shapes[firsts].str.extract_groups(_WRITTEN.pattern).struct.unnest()
    )
    hours = _mapped(hour.fill_null("") + half.fill_null(""), _iso_hour)
    zones = _mapped(zone.fill_null(""), iso_offset)
    days = day + " " + year.fill_null("")
    return days[places], hours[places] + rest.fill_null("") + zones[places]


def _mapped(parts: pl.Series, rule: Callable[[str], str | None]) -> pl.Series:
    old = parts.drop_nulls().unique()
    new = pl.Series(map(rule, in_turns(old, 64)), dtype=pl.String)
    return parts.replace_strict(old, new, default=None)
