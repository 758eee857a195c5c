"""Numbers in CSV as a locale writes them: `1.234,5`, `1,234.5`, `1 234,5` and `−5`."""

from functools import cached_property

import polars as pl

from service.tables.cells import bad_cell
from service.tables.table import Column, Table

_GAPS = "'\u2019 \xa0\u202f"
_SIGN, _LEAD = "^[+\\-\u2212]?", "[1-9][0-9]{0,2}"
_SHAPES = {
    mark: rf"{_SIGN}(?:{_LEAD}(?:[{group}{_GAPS}][0-9]{{3}})+|[0-9]*)(?:[{mark}][0-9]*)?"
    r"(?:[eE][+-]?[0-9]+)?$"
    for mark, group in (".,", ",.")
}
_EITHER = rf"{_SIGN}{_LEAD}[.,][0-9]{{3}}$"
_GLANCE = 200


def _marks(texts: pl.Series) -> set[str]:
    """The decimal marks that some cell cannot be read without."""
    texts = texts.str.strip_chars()
    texts = texts.filter(texts.str.contains("[0-9]"))
    point, comma = (texts.str.contains(_SHAPES[mark]) for mark in ".,")
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def _respelled(texts: pl.Series, mark: str) -> pl.Series:
    """What is no number under this mark stays as it is, for a message to quote."""
    cell = pl.first().str.strip_chars()
    changes = dict.fromkeys(_GAPS + ".,", "") | {mark: ".", "\u2212": "-"}
    number = pl.when(cell.str.contains(_SHAPES[mark])).then(cell.str.replace_many(changes))
    query = texts.to_frame("text").lazy().select(number.otherwise(pl.first()))
    return query.collect(engine="streaming").to_series().alias("")


class Decimals:
    """Respells the columns of one table. A column's own cells settle its mark, else the rest do."""

    def __init__(self, table: Table, decimal: str | None) -> None:
        self._table, self._given = table, {"point": ".", "comma": ","}.get(decimal or "")

    @cached_property
    def _elsewhere(self) -> set[str]:
        if self._given:
            return {self._given}
        glances = [c.head(_GLANCE) for c in self._table.columns.values() if not isinstance(c, list)]
        return _marks(pl.concat(glances))

    def numbers(self, heading: str, column: Column) -> Column:
        if self._given and self._table.untyped and not isinstance(column, list):
            return _respelled(column, self._given)
        if not self._table.localised or isinstance(column, list):
            return column
        own = _marks(column.head(_GLANCE)) or _marks(column.filter(column.str.contains("[.,]")))
        mark = "," if own == {","} else "."
        if "." not in own:
            either = column.str.strip_chars().str.contains(_EITHER).arg_true()
            if len(either):
                mark = self._settled(heading, column, either, own)
        if mark == "." and not column.str.contains(f"[,{_GAPS}\u2212]").any():
            return column
        return _respelled(column, mark)

    def _settled(self, heading: str, column: pl.Series, either: pl.Series, own: set[str]) -> str:
        """The mark for a column with cells such as `1,234`."""
        separator, marks, cells = self._table.separator, own or self._elsewhere, column[either]
        points, commas = (cells.str.contains(mark, literal=True).any() for mark in ".,")
        if not commas and "," not in marks and separator != ";":
            return "."
        # A spreadsheet writes semicolons because the comma is its decimal mark.
        if not points and "." not in marks and separator == ";":
            return ","
        # Taking a mark for thousands needs more than a hint where the separator says otherwise.
        against = {",": points and marks == {","}, ";": commas and marks == {"."}}.get(separator)
        if len(marks) == 1 and not against:
            return next(iter(marks))
        raise bad_cell(
            either[0],
            heading,
            cells[0],
            "has a mark that could set off decimals or thousands. Say which mark is the "
            "decimal one with ?decimal=comma or ?decimal=point",
        )

    def unused(self, column: Column) -> Column:
        """With decimal points, if it has decimal commas throughout, in a file that may."""
        if self._table.separator in ("", ",") or isinstance(column, list):
            return column
        if (
            self._elsewhere != {","}
            or not column.str.strip_chars().str.contains(_SHAPES[","]).all()
        ):
            return column
        return _respelled(column, ",")
