"""Where the table is in a CSV file: its separator, heading row and unit rows.

The first lines decide, so that this costs the same for a file of any length.
"""

import csv
import re
from contextlib import suppress
from typing import NamedTuple

from service.errors import Invalid
from service.settings import Settings
from service.tables.cells import SWITCHES, is_blank
from service.tables.dates import is_date
from service.tables.names import TIME_NAMES, UNIT, caseless, folded
from service.tables.table import check_size

SEPARATORS = ",;\t|"
_DECLARED = re.compile(r'"?sep=([,;\t|: ])"?[,;\t]*\s*', re.IGNORECASE)
_DIGITS = re.compile(r"[+\-\u2212]?[.,]?\d[\d.,:'\u2019 \xa0\u202f]*(?:e[+-]?\d+| ?[ap]m)?")
_COMMENT = re.compile(r"#.|//|```")
_TYPICAL = 5


class Row(NamedTuple):
    cells: list[str]
    end: int  # how many lines of the file come before the next row
    labels: frozenset[str] = frozenset()  # caseless words that are readings

    def _is_value(self, cell: str) -> bool:
        return is_value(cell) or (bool(self.labels) and caseless(cell) in self.labels)

    def values(self) -> set[int]:
        """The places of its numbers, times and labels."""
        return {place for place, cell in enumerate(self.cells) if self._is_value(cell)}

    def words(self) -> set[int]:
        """The places of its other text."""
        return {
            p for p, cell in enumerate(self.cells) if not (is_blank(cell) or self._is_value(cell))
        }

    @property
    def blank(self) -> bool:
        return not "".join(self.cells).strip()


class CsvLayout(NamedTuple):
    separator: str
    headings: list[str]
    units: list[str]  # by place, as far as there are any
    start: int  # how many lines come before the data
    width: int  # with any cells that trail the last heading
    numeric: set[int]  # the places of columns of numbers, times or labels
    timed: bool
    labels: frozenset[str]


def is_value(cell: str) -> bool:
    text = cell.strip().lower()
    return bool(_DIGITS.fullmatch(text)) or text in SWITCHES or is_date(text)


def find_layout(lines: list[str], labels: frozenset[str], settings: Settings) -> CsvLayout:
    declared, sample = _DECLARED.fullmatch(lines[0]), "".join(lines)
    separators = declared[1] if declared else [s for s in SEPARATORS if s in sample] or ","
    tables = {
        s: _from_heading(_rows(lines, s, labels, settings)[bool(declared) :]) for s in separators
    }
    separator = max(tables, key=lambda s: _fit(tables[s])) if len(tables) > 1 else separators[0]
    heading, *rows = tables[separator]
    typical = _typical(rows)
    numeric = _numeric(typical)
    timed = _names_time(heading) or any(map(is_date, typical[0].cells if typical else ()))
    start, units = heading.end, [""] * len(heading.cells)
    for row in rows:
        if row.blank:
            continue
        if not _holds_units(row, numeric, timed):
            break
        start = row.end
        if not _COMMENT.match(row.cells[0]):
            units = [old or new.strip() for old, new in zip(units, row.cells + units, strict=False)]
    width = max(len(row.cells) for row in (heading, *typical))
    return CsvLayout(separator, heading.cells, units, start, width, numeric, timed, labels)


def _rows(
    lines: list[str], separator: str, labels: frozenset[str], settings: Settings
) -> list[Row]:
    reader, rows = csv.reader(lines, delimiter=separator, skipinitialspace=True), []
    with suppress(csv.Error):
        for cells in reader:
            check_size(0, len(cells), settings)
            rows.append(Row(cells, reader.line_num, labels))
    return rows


def _from_heading(rows: list[Row]) -> list[Row]:
    """The rows from the heading row on. Of those above the data, it names the most columns."""
    filled = [place for place, row in enumerate(rows) if not row.blank]
    if not filled:
        raise Invalid("The CSV has no heading row. Start it with one, such as t,temp.")
    last = _typical(rows[::-1])
    numeric, width = _numeric(last), max(len(row.cells) for row in last or rows)
    data = next((p for p in filled[1:] if _is_reading(rows[p], numeric)), len(rows))
    # Names and units run unbroken down to the data. Details of the export may not.
    gap = max((p for p in range(data) if rows[p].blank or rows[p].values()), default=-1)

    def rank(place: int) -> tuple[int, ...]:
        row = rows[place]
        comment = bool(_COMMENT.match(row.cells[0]))
        names = {row.cells[p] for p in row.words() if comment <= p < width}
        count = sum(not name.rstrip().endswith(":") for name in names)
        return count, not comment, _names_time(row), place >= gap, place if comment else -place

    best = rows[max((place for place in filled if place < data), key=rank)]
    return rows[[row.cells for row in rows].index(best.cells) :]


def _typical(rows: list[Row]) -> list[Row]:
    """The first few rows in a run of rows with values."""
    found = []
    for row in rows:
        if row.values():
            found.append(row)
        elif found and row.words():
            break
        if len(found) == _TYPICAL:
            break
    return found


def _numeric(rows: list[Row]) -> set[int]:
    values, words = [row.values() for row in rows], [row.words() for row in rows]
    places = set[int]().union(*values)
    return {p for p in places if sum(p in v for v in values) >= sum(p in w for w in words)}


def _is_reading(row: Row, numeric: set[int]) -> bool:
    values, words = row.values(), row.words()
    if len(values) > 1 and not words:
        return True
    return 2 * len(values & numeric) > len(numeric) and not words & numeric


def _names_time(row: Row) -> bool:
    return any(folded(cell) in TIME_NAMES for cell in row.cells)


def _holds_units(row: Row, numeric: set[int], timed: bool) -> bool:
    """With no time to miss, a row of text may be a failed reading, so its units must be known."""
    texts = [row.cells[place].strip() for place in row.words() & numeric]
    if row.values() or not texts:
        return False
    units = [UNIT.fullmatch(text) for text in texts if text != "-"]
    return timed or (bool(units) and all(units))


def _fit(rows: list[Row]) -> tuple[bool, bool, float]:
    """The right separator splits the headings, overflows none, and leaves whole values."""
    width, typical = len(rows[0].cells), _typical(rows[:0:-1])
    values, words = sum(len(r.values()) for r in typical), sum(len(r.words()) for r in typical)
    fits = not any("".join(row.cells[width:]).strip() for row in typical)
    return width > 1 and (values > 0 or len(rows) == 1), fits, values / max(values + words, 1)
