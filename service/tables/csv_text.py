"""Reading CSV. Every cell stays text, so that no guess at a column's type can change a value."""

import csv
import io
from contextlib import suppress

import polars as pl

from service.errors import Invalid
from service.settings import Settings
from service.tables.table import Table, check_size, named_columns


def read_csv(body: bytes, settings: Settings) -> Table:
    text = body.strip(b"\r\n")
    end = b"\n" if b"\n" in text else b"\r"
    # The reader sets room aside for every heading in every line, so count before it does.
    headings = text.count(b",", 0, text.find(end) % (len(text) + 1)) + 1
    check_size(text.count(end), headings, settings)
    try:
        cells = pl.read_csv(text, has_header=False, infer_schema=False, eol_char=end.decode())
    except pl.exceptions.PolarsError as error:
        reason = _fault(text) or str(error).partition("\n")[0][:200]
        raise Invalid(
            f"The body cannot be read as CSV: {reason}. It must be UTF-8, with commas between "
            "cells, and a heading for every column in its first line."
        ) from None
    names = [name or "" for name in cells.row(0)]
    if len(names) == 1 and (";" in names[0] or "\t" in names[0]):
        raise Invalid("The CSV has semicolons or tabs between its cells. Save it with commas.")
    return Table(named_columns(names, cells.slice(1).get_columns()), cells.height - 1, untyped=True)


def _fault(text: bytes) -> str | None:
    """Polars does not say in which line it failed."""
    try:
        reader = csv.reader(io.StringIO(text.decode(), newline=""))
    except UnicodeDecodeError as error:
        line = text.count(b"\n", 0, error.start) + 1
        return f"line {line} is not UTF-8"
    with suppress(csv.Error, StopIteration):
        width = len(next(reader))
        for row in reader:
            if len(row) > width:
                return f"line {reader.line_num} has {len(row)} cells, but line 1 has {width}"
    return None
