"""What the pages of a Parquet file say that they hold. No library tells before unpacking them.

The footer's own totals will not do, since the reader goes by each page's header. Both are in
Thrift's compact protocol, and field numbers are those of parquet.thrift in the Parquet format.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from service.tables.pacing import in_turns

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
_DEEPEST = 16
_DELTA_TEXT = (6, 7)  # the encodings DELTA_LENGTH_BYTE_ARRAY and DELTA_BYTE_ARRAY


class Page(NamedTuple):
    column: int
    size: int  # in bytes, unpacked
    values: int  # nulls included
    delta_text: bool


class _Thrift:
    def __init__(self, data: bytes, at: int) -> None:
        if at < 0:
            raise ValueError("an offset is negative")
        self._data, self.at = data, at

    def _byte(self) -> int:
        self.at += 1
        return self._data[self.at - 1]

    def _count(self) -> int:
        count = 0
        for shift in range(0, 70, 7):
            count |= ((byte := self._byte()) & 127) << shift
            if byte < 128:
                return count
        raise ValueError("a number is too long")

    def _signed(self) -> int:
        count = self._count()
        return (count >> 1) ^ -(count & 1)

    def fields(self, depth: int = 0) -> dict[int, Any]:
        """A struct's whole numbers, lists and structs, by field number."""
        found, number = {}, 0
        while byte := self._byte():
            number = number + (byte >> 4) if byte >> 4 else self._signed()
            if (kind := byte & 15) not in (_TRUE, _FALSE):
                found[number] = self._value(kind, depth + 1)
        return found

    def _value(self, kind: int, depth: int) -> Any:
        if _I16 <= kind <= _I64:
            return self._signed()
        if depth > _DEEPEST or kind == _MAP or not _TRUE <= kind <= _STRUCT:
            raise ValueError("a header is damaged")
        if kind == _STRUCT:
            return self.fields(depth)
        if kind in (_LIST, _SET):
            byte = self._byte()
            count = self._count() if byte >> 4 == 15 else byte >> 4
            if count > len(self._data) - self.at:
                raise ValueError("a list is too long")
            return [self._value(byte & 15, depth + 1) for _ in in_turns(range(count), 16)]
        skipped = self._count() if kind == _BINARY else 8 if kind == _DOUBLE else 1
        self.at += skipped
        return None


def pages(body: bytes) -> Iterator[Page]:
    """Raises ValueError if the file is damaged."""
    try:
        footer = _Thrift(body, len(body) - 8 - int.from_bytes(body[-8:-4], "little")).fields()
        for group in footer[4]:
            for column, chunk in enumerate(group[1]):
                yield from _of_chunk(body, column, chunk[3])
    except LookupError, TypeError, AttributeError:
        raise ValueError("a header is damaged") from None


def _of_chunk(body: bytes, column: int, chunk: dict[int, Any]) -> Iterator[Page]:
    left, at, dictionary = chunk[5], chunk[9], chunk.get(11, 0)
    at = dictionary if 0 < dictionary < at else at
    while left > 0:
        header = (thrift := _Thrift(body, at)).fields()
        # A data page's own header is of version 1 or 2.
        data, encoding = (header.get(8, {}), 4) if header[1] == 3 else (header.get(5, {}), 2)
        values = data[1] if header[1] in (0, 3) else 0
        entries = header[7][1] if header[1] == 2 else 0
        if min(header[2], header[3], values, entries) < 0:
            raise ValueError("a page's size is negative")
        size = max(header[2], 4 * entries)
        yield Page(column, size, values, values > 0 and data[encoding] in _DELTA_TEXT)
        left, at = left - values, thrift.at + header[3]
