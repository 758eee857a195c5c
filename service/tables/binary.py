"""Reading Arrow and Parquet, whose own compression counts against the limit on a body."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from service.errors import Invalid
from service.settings import Settings
from service.tables.pacing import in_turns
from service.tables.parquet_pages import pages
from service.tables.table import (
    Table,
    check_bytes,
    check_room,
    check_size,
    convertible,
    make_table,
    named_columns,
)

_FILE_MAGIC = b"ARROW1"
_TEXTS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_VIEWS = (pa.string_view(), pa.binary_view())
_COPIES = 4  # of a column of text, while it is trimmed and respelled


class Contents(NamedTuple):
    """What a file says that it holds, before anything is unpacked."""

    size: int  # in bytes
    rows: int
    cells: int


def arrow_contents(body: bytes | memoryview, settings: Settings) -> Contents:
    """No library tells before unpacking.

    Field numbers are those of Message.fbs in the Arrow format. A compressed buffer starts with
    its unpacked length.
    """
    size = rows = cells = 0
    with _reading("Arrow"):
        for message in in_turns(_messages(body), 16):
            if message.type not in ("record batch", "dictionary"):
                continue
            header = message.metadata.to_pybytes()
            batch = _follow(header, _root(header), 2)
            if message.type == "dictionary":
                batch = _follow(header, batch, 1)
            lengths = [max(length, 0) for length, _ in _structs(header, batch, 1, "<qq")]
            rows, cells = rows + sum(lengths[:1]), cells + sum(lengths)
            if _follow(header, batch, 3):
                for offset, length in _structs(header, batch, 2, "<qq"):
                    if length:
                        size += max(length, struct.unpack_from("<q", message.body, offset)[0])
            check_bytes(size, settings)
    check_size(cells, 1, settings)
    return Contents(size, rows, cells)


def read_arrow(body: bytes | memoryview, settings: Settings) -> Table:
    arrow_contents(body, settings)
    with _reading("Arrow"):
        opener = pa.ipc.open_file if body[:6] == _FILE_MAGIC else pa.ipc.open_stream
        return _table(opener(body).read_all(), settings)


def parquet_contents(body: bytes, settings: Settings) -> Contents:
    return _surveyed(body, settings)[0]


def _surveyed(body: bytes, settings: Settings) -> tuple[Contents, list[int], int]:
    """Also the columns to read as dictionaries, and the most text that a row adds in the rest."""
    with _reading("Parquet"):
        footer = pq.read_metadata(pa.BufferReader(body))
        check_size(footer.num_rows, footer.num_columns, settings)
        leaves = [footer.schema.column(place) for place in range(footer.num_columns)]
        # A value of fixed length takes that room even if it is null or repeats.
        widths = [leaf.length * (leaf.physical_type == "FIXED_LEN_BYTE_ARRAY") for leaf in leaves]
        size, counts, longest = 0, [0] * len(leaves), dict[int, int]()
        for page in in_turns(pages(body), 16):
            if page.column >= len(leaves):
                raise ValueError("a row group has more columns than the file")
            check_bytes(size := size + max(page.size, page.values * widths[page.column]), settings)
            counts[page.column] += page.values
            if page.delta_text and not leaves[page.column].max_repetition_level:
                longest[page.column] = max(longest.get(page.column, 0), page.size)
    rows = max(counts, default=0)
    flat = (own for own, leaf in zip(counts, leaves, strict=True) if not leaf.max_repetition_level)
    check_size(sum(counts), 1, settings)
    contents = Contents(size, max(flat, default=min(rows, footer.num_rows)), sum(counts))
    return contents, [p for p in range(len(leaves)) if p not in longest], sum(longest.values())


def read_parquet(body: bytes, settings: Settings) -> Table:
    _, repeating, longest = _surveyed(body, settings)
    with _reading("Parquet"):
        # As a dictionary, text that repeats is held once.
        file = pq.ParquetFile(pa.BufferReader(body), read_dictionary=repeating)
        if not longest:
            return _table(file.read(), settings)
        # Delta-encoded text cannot be read so, and each value may repeat most of a page.
        batches, size = [], 0
        for batch in file.iter_batches(1 + settings.max_body_bytes // 8 // longest):
            check_bytes(size := size + _plain_text(batch), settings)
            batches.append(batch)
        return _table(pa.Table.from_batches(batches, file.schema_arrow), settings)


def _plain_text(batch: Any) -> int:
    return sum(own.nbytes for own in batch.columns if not pa.types.is_dictionary(own.type))


@contextmanager
def _reading(kind: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, EOFError, struct.error) as error:
        reason = str(error).partition("\n")[0][:200].rstrip(".")
        raise Invalid(
            f"The body cannot be read as {kind}: {reason}. Send the whole file."
        ) from None


def _table(table: Any, settings: Settings) -> Table:
    check_size(table.num_rows, table.num_columns, settings)
    table.validate()
    chunks = [column.chunks or [column.combine_chunks()] for column in table.columns]
    # Batches may share a dictionary, which is then checked and converted for each of them.
    check_size(sum(_cells(chunk) for own in chunks for chunk in own), 1, settings)
    table.validate(full=True)
    with convertible():
        repeats = sum(_repeated_bytes(chunk) for own in chunks for chunk in own)
        check_bytes(repeats, settings)
        check_room(_COPIES * repeats, settings)
        columns = [pl.concat(map(_series, own)) for own in chunks]
        return make_table(named_columns(table.column_names, columns), table.num_rows, settings)


def _repeated_bytes(array: Any) -> int:
    """What dictionaries and views come to once every cell has its own copy."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _repeated_bytes(array.storage)
    if pa.types.is_dictionary(kind):
        values = array.dictionary
        if (lengths := _lengths(values)) is not None:
            return int(pc.sum(lengths.take(array.indices)).as_py() or 0)
        if pa.types.is_primitive(values.type) or pa.types.is_decimal(values.type):
            return 0
        return len(array) * (int(values.nbytes) + 8 * _cells(values) + _repeated_bytes(values))
    if kind in _VIEWS:
        return int(pc.sum(_lengths(array)).as_py() or 0)
    return sum(map(_repeated_bytes, _children(array)))


def _lengths(array: Any) -> Any:
    """Of each cell in bytes, if the cells are text."""
    if array.type in _VIEWS:
        return pl.Series(array).cast(pl.Binary).bin.size().to_arrow()
    fixed = pa.types.is_fixed_size_binary(array.type)
    return pc.binary_length(array) if fixed or array.type in _TEXTS else None


def _children(array: Any) -> list[Any]:
    if pa.types.is_struct(array.type):
        return [array.field(place) for place in range(array.type.num_fields)]
    if pa.types.is_dictionary(array.type):
        return [array.dictionary]
    return [array.values] if hasattr(array, "values") else []


def _cells(array: Any) -> int:
    return len(array) + sum(map(_cells, _children(array)))


def _series(array: Any) -> pl.Series:
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _series(array.storage)
    if pa.types.is_dictionary(kind):
        return _series(array.dictionary).gather(pl.Series(array.indices))
    if pa.types.is_timestamp(kind) and kind.tz:
        # The instants are the same, and Polars knows fewer zones than Arrow.
        array = array.cast(pa.timestamp(kind.unit, "UTC"))
    series = pl.Series(array)
    return series.bin.encode("hex") if series.dtype == pl.Binary else series


def _messages(body: bytes | memoryview) -> Iterator[Any]:
    buffer = pa.py_buffer(body)
    if body[:6] != _FILE_MAGIC:
        yield from pa.ipc.MessageReader.open_stream(buffer)
        return
    # A file ends with a footer (File.fbs), its length, and the magic. It lists the messages.
    footer = bytes(body[-10 - int.from_bytes(body[-10:-6], "little") : -10])
    for field in (2, 3):
        for offset, _, _ in _structs(footer, _root(footer), field, "<qqq"):
            yield pa.ipc.read_message(buffer[offset:])


def _root(header: bytes) -> int:
    return int.from_bytes(header[:4], "little")


def _structs(header: bytes, table: int, field: int, layout: str) -> Iterator[tuple[int, ...]]:
    start = _follow(header, table, field)
    count = start and _root(header[start : start + 4])
    return struct.iter_unpack(
        layout, header[start + 4 : start + 4 + count * struct.calcsize(layout)]
    )


def _follow(header: bytes, table: int, field: int) -> int:
    """Where a FlatBuffers table's field points, or zero if it is absent."""
    layout = table - struct.unpack_from("<i", header, table)[0]
    if 4 + 2 * field >= struct.unpack_from("<H", header, layout)[0]:
        return 0
    offset: int = struct.unpack_from("<H", header, layout + 4 + 2 * field)[0]
    return offset and table + offset + struct.unpack_from("<I", header, table + offset)[0]
