"""What a column holds where no spec says: numbers, labels, or nothing to learn from."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from typing import Literal

import numpy as np
import polars as pl

from service.tables.cells import NUMBER, as_number, is_blank, plain
from service.tables.dates import is_date
from service.tables.headings import TIME_OF_DAY
from service.tables.labels import as_texts, label_key
from service.tables.names import TIME_NAMES, UNIT, folded
from service.tables.table import Column, as_series

Content = Literal["numbers", "text", "dates", "nothing"]
_GLANCE = 200  # cells, from all along a column
_ID = re.compile(
    r"(?:.*[ _.-])?(?:id|uuid|guid)|id[ _.-].*|index|idx|row|record|serial|no\.?|nr\.?|#"
    r"|unnamed: 0|column 1|__index_level_0__"
)
_CAMEL_ID = re.compile(r".*[a-z]I[Dd]")
_AMOUNT = re.compile(rf"[$€£¥]?[+-]?\d[\d.,' ]*(?:[$€£¥]|{UNIT.pattern})?", re.IGNORECASE)
_WHOLE_ENDING = re.compile(r"\.0*$")
_RATINGS = 5  # so few amounts, such as 12V and 24V, are labels
_SURE_COUNTER = 30  # rows. Fewer may well be a measured series


def content(column: Column) -> Content:
    """What most of its cells are, so that a mistyped number, or `5 cm`, is refused as a number."""
    series = as_series(column)
    if series.dtype.is_numeric() and not series.dtype.is_decimal():
        return "numbers" if series.cast(pl.Float64).is_not_nan().any() else "nothing"
    filled = series.drop_nulls()
    glance = plain(filled.gather_every(len(filled) // _GLANCE + 1)).to_list()
    cells = [cell for cell in glance if not is_blank(cell)]
    if not cells:
        cells = [cell for cell in plain(filled).unique().to_list() if not is_blank(cell)][:_GLANCE]
    if not cells:
        return "nothing"
    others = [str(cell).strip() for cell in cells if not math.isfinite(as_number(cell))]
    if 2 * len(others) <= len(cells):
        return "numbers"
    dates = sum(is_date(cell) or bool(TIME_OF_DAY.match(cell)) for cell in others)
    if 2 * dates > len(others):
        return "dates"
    amounts = [cell for cell in others if _AMOUNT.fullmatch(cell)]
    return "numbers" if 2 * len(amounts) > len(others) and len(set(amounts)) > _RATINGS else "text"


def spellings(column: Column) -> Counter[str]:
    """How often each text occurs."""
    counts = as_texts(as_series(column)).alias("text").value_counts()
    return Counter(dict(counts.iter_rows()))


def _name(spelling: str) -> str:
    text = spelling.strip()
    if text.lower() in ("true", "false"):
        return text.lower()
    # The zeros that a code starts with are part of it.
    if text.isdecimal() or not NUMBER.fullmatch(text) or math.isinf(number := float(text)):
        return text
    return str(int(number)) if number.is_integer() and abs(number) < 2**53 else repr(number)


def labels_among(counts: Counter[str], named: Iterable[str] = ()) -> tuple[str, ...]:
    """Each by its commonest spelling: numbers in their order, and then text in its own.

    A word for "not measured", such as `unknown`, is a label only if it is `named`.
    """
    wanted, names = {label_key(name) for name in named}, dict[float | str | None, str]()
    for spelling in sorted(counts, key=lambda spelling: (-counts[spelling], spelling)):
        key = label_key(spelling)
        if not is_blank(spelling) or key in wanted:
            names.setdefault(key, _name(spelling))
    return tuple(names[key] for key in sorted(names, key=lambda key: (isinstance(key, str), key)))


def twins(counts: Counter[str]) -> list[str]:
    """Codes such as `1.1` and `1.10`, or `01` and `1`, that would match the same cells."""
    codes: dict[object, set[str]] = {}
    for text in filter(NUMBER.fullmatch, map(str.strip, counts)):
        codes.setdefault(label_key(text), set()).add(_WHOLE_ENDING.sub("", text).lstrip("+"))
    return next((sorted(own) for own in codes.values() if len(own) > 1), [])


def _as_numbers(column: Column) -> pl.Series:
    series = plain(as_series(column))
    if series.dtype == pl.String:
        series = series.str.strip_chars()
    return series.cast(pl.Float64, strict=False).drop_nulls()


def blanks(column: Column) -> int:
    """How many of its cells are not measured."""
    series = as_series(column)
    if series.dtype.is_numeric():
        return int(np.isnan(series.cast(pl.Float64).to_numpy()).sum())
    odd = as_texts(series)
    odd = odd.filter(~odd.cast(pl.Float64, strict=False).is_finite().fill_null(False))
    return sum(count for text, count in spellings(odd).items() if is_blank(text))


def names_rows(heading: str, column: Column) -> bool:
    """Whether numbers only tell rows apart, by their heading: an id, or a time in order."""
    name = folded(heading)
    if name in TIME_NAMES:
        numbers = _as_numbers(column)
        return len(numbers) > 2 and numbers.is_sorted() and 2 * numbers.n_unique() > len(numbers)
    if not (_ID.fullmatch(name) or _CAMEL_ID.fullmatch(heading.strip())):
        return False
    # A flag such as has_id tells no rows apart.
    numbers = _as_numbers(column)
    return bool((numbers % 1 == 0).all()) and not numbers.is_between(0, 1).all()


def rises(column: Column) -> bool:
    """Whether each number is larger than the one before, as a clock's or a counter's are."""
    numbers = _as_numbers(column).to_numpy()
    return len(numbers) > 2 and bool((numbers[1:] > numbers[:-1]).all())


def counts_rows(column: Column) -> bool:
    """Whether it counts up or down, if with a few rows missing, for longer than a measurement."""

    def steps_by_one(cells: Column) -> bool:
        if len(numbers := _as_numbers(cells).to_numpy()) < _SURE_COUNTER:
            return False
        steps = np.diff(numbers) * np.sign(numbers[-1] - numbers[0])
        return bool((steps >= 1).all() and np.median(steps) == 1)

    return steps_by_one(column[:_SURE_COUNTER]) and steps_by_one(column)
