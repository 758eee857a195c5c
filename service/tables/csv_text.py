"""Reading CSV. Every cell stays text, so that no guess at a column's type can change a value."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

import polars as pl

from service.errors import Invalid, shown
from service.settings import Settings
from service.tables.csv_layout import SEPARATORS, CsvLayout, Row, find_layout
from service.tables.names import caseless, folded
from service.tables.pacing import CELLS_A_TURN, count_byte, in_turns
from service.tables.table import Table, check_size, decoded, named_columns
from service.tables.totals import footer_rows

_SAMPLE_BYTES, _FEWEST_LINES, _MOST_LINES, _LONGEST_LINE = 2**16, 8, 300, 2**20
_LONE_CR = re.compile(rb"[^\r\n]*+\r(?!\n)")
# Text can start as zlib does, and Polars would then unpack it.
_LIKE_ZLIB = (b"x\x01", b"x^", b"x\xda")
_QUOTED = re.compile(rb'"[^"]*"')
_EMPTY_LINE = re.compile(rb"\n[ \r]*(?=\n)|\n +\Z")


def read_csv(
    body: bytes, labels: frozenset[str], settings: Settings, keys: tuple[str, ...] = ()
) -> Table:
    text = body.removeprefix(codecs.BOM_UTF8)
    if text.endswith((b"\n\n", b"\n\r\n", b"\r")):
        text = text.rstrip(b"\r\n")
    if _LONE_CR.match(text):
        text = text.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        text = text.rstrip(b"\n")
    lines = _first_lines(text)
    layout = find_layout(
        [decoded(line, number) for number, line in enumerate(lines, 1)], labels, settings
    )
    # The reader sets room aside for every heading in every line, so count before it does.
    check_size(count_byte(text, b"\n", 0, len(text) - 1) + 1 - layout.start, layout.width, settings)
    padded = f'{layout.separator} "'.encode() in b"".join(lines[layout.start :])
    head, cells = sum(map(len, lines[: layout.start])) - 1, _cells(text, layout, padded)
    if not layout.timed and len(layout.headings) > 1 and cells[:, -1].has_nulls():
        # An empty line would count as a step. Bare separators are one, with nothing measured.
        rest, found = _EMPTY_LINE.subn(b"", text[head:])
        cells = _cells(text[:head] + rest, layout, padded) if found else cells
    cells = _without_repeated_headings(cells, layout)
    named = {caseless(key) for key in keys}
    numeric = {
        p
        for p, name in enumerate(layout.headings)
        if p in layout.numeric and folded(name) not in named
    }
    below, ignored = footer_rows(cells, layout._replace(numeric=numeric) if keys else layout)
    cells = cells.head(cells.height - below)
    names = [name or f"column {place}" for place, name in enumerate(layout.headings, 1)]
    kept = [p for p, name in enumerate(layout.headings) if name.strip() or _filled(cells[:, p])]
    return Table(
        named_columns([names[p] for p in kept], [cells[:, p] for p in kept]),
        cells.height,
        untyped=True,
        separator=layout.separator,
        localised=_localised(text, head, cells, layout.separator),
        units=dict(zip(names, layout.units, strict=True)),
        ignored_rows=ignored,
    )


def most_cells(body: bytes) -> tuple[int, int]:
    """Bounds on the rows and cells. Every row has room set aside for the widest of the first."""
    ending = b"\r" if _LONE_CR.match(body, 0, _LONGEST_LINE) else b"\n"
    lines = body[:_LONGEST_LINE].split(ending, _MOST_LINES)
    bare = [_QUOTED.sub(b"", line) for line in lines[:_MOST_LINES]]
    width = 1 + max(line.count(mark) for line in bare for mark in SEPARATORS.encode())
    rows = count_byte(body, ending) + 1
    return rows, rows * width


def _first_lines(text: bytes) -> list[bytes]:
    lines: list[bytes] = []
    source = io.BytesIO(text)
    while (line := source.readline()) and len(lines) < _MOST_LINES:
        # Cut at the start of a character, since the line has yet to be decoded.
        whole = len(line) <= _LONGEST_LINE
        lines.append(line if whole else line[:_LONGEST_LINE].rstrip(bytes(range(128, 256))))
        if not whole or (source.tell() > _SAMPLE_BYTES and len(lines) >= _FEWEST_LINES):
            break
    return lines or [b""]


def _localised(text: bytes, head: int, cells: pl.DataFrame, separator: str) -> bool:
    """False spares a clean file the search of its cells for commas and typographic minus signs."""
    if separator != "," or text.find(b"\xe2", head) > 0:
        return True
    return text.find(b'"', head) > 0 and (
        cells[:, -1].has_nulls() or count_byte(text, b",", head) != cells.height * (cells.width - 1)
    )


def _filled(column: pl.Series) -> bool:
    return column.null_count() < len(column) and bool((column.str.strip_chars() != "").any())


def _cells(text: bytes, layout: CsvLayout, padded: bool) -> pl.DataFrame:
    """A column for each heading. Polars takes regular quoting only, and names no line at fault."""
    count = len(layout.headings)
    if not padded:
        try:
            cells = _parsed(text, layout, layout.start)
            if not any(map(_filled, cells.get_columns()[count:])):
                return cells[:, :count]
        except pl.exceptions.PolarsError:
            pass
    rows, regular = _checked_rows(text, layout), io.BytesIO()
    each = 1 + 2 * CELLS_A_TURN // (count + 1)
    for some in in_turns(iter(lambda: list(islice(rows, each)), [])):
        csv.writer(lines := io.StringIO(), delimiter=layout.separator).writerows(some)
        regular.write(lines.getvalue().encode())
    return _parsed(regular.getvalue(), layout, 0)[:, :count]


def _parsed(text: bytes, layout: CsvLayout, start: int) -> pl.DataFrame:
    if text.startswith(_LIKE_ZLIB):
        text, start = b"\n" + text, start + 1
    return pl.read_csv(
        text,
        has_header=False,
        separator=layout.separator,
        skip_lines=start,
        comment_prefix=_comment_prefix(text, layout),
        schema={str(place): pl.String for place in range(layout.width)},
        missing_columns="insert",
        raise_if_empty=False,
    )


def _comment_prefix(text: bytes, layout: CsvLayout) -> str | None:
    """A column of text may well start with this. Without its space, `#N/A` would."""
    return (
        "# "
        if 0 in layout.numeric
        and b"#" in text
        and not any(label.startswith("# ") for label in layout.labels)
        else None
    )


def _checked_rows(text: bytes, layout: CsvLayout) -> Iterator[list[str]]:
    source = io.BytesIO(text)
    for _ in range(layout.start):
        source.readline()
    lines = io.TextIOWrapper(source, "utf-8", newline="")
    reader = csv.reader(lines, delimiter=layout.separator, skipinitialspace=True, strict=True)
    count, comment, done = len(layout.headings), _comment_prefix(text, layout) or (), 0
    try:
        for row in reader:
            if not (row and row[0].startswith(comment)):
                if len(row) > count and "".join(row[count:]).strip():
                    raise Invalid(
                        f"The body cannot be read as CSV: line {layout.start + done + 1} has "
                        f"{len(row)} cells, but there are headings for {count}. Head every "
                        f"column, and put quotes around a cell with {shown(layout.separator)}."
                    )
                yield row[:count]
            done = reader.line_num
    except UnicodeDecodeError:
        decoded(text)
        raise
    except csv.Error as error:
        raise Invalid(
            f"The body cannot be read as CSV from line {layout.start + done + 1}: {error}. "
            'A quoted cell ends with a quote, and a quote inside it is written as "".'
        ) from None


def _without_repeated_headings(cells: pl.DataFrame, layout: CsvLayout) -> pl.DataFrame:
    """Loggers write their headings again when they restart, and joined files repeat them."""
    named = sorted(layout.numeric & Row(layout.headings, 0).words())
    if not named or not (cells[:, named[0]] == layout.headings[named[0]]).any():
        return cells
    same = (pl.nth(p).str.strip_chars().eq_missing(layout.headings[p].strip()) for p in named)
    return cells.filter(~pl.all_horizontal(same))
