"""Reading Arrow and Parquet, whose own compression counts against the limit on a body."""

import struct
from collections.abc import Iterator
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from service.errors import Invalid
from service.settings import Settings
from service.tables.table import (
    Table,
    check_bytes,
    check_size,
    convertible,
    make_table,
    named_columns,
)

_FILE_MAGIC = b"ARROW1"


def read_arrow(body: bytes | memoryview, settings: Settings) -> Table:
    try:
        check_bytes(_unpacked_size(body), settings)
        opener = pa.ipc.open_file if body[:6] == _FILE_MAGIC else pa.ipc.open_stream
        return _table(opener(body).read_all(), settings)
    except (pa.ArrowException, OSError, ValueError, EOFError, struct.error) as error:
        raise _damaged("Arrow", error) from None


def read_parquet(body: bytes, settings: Settings) -> Table:
    try:
        footer = pq.read_metadata(pa.BufferReader(body))
        check_size(footer.num_rows, footer.num_columns, settings)
        # By row group: asking for a damaged column chunk's metadata aborts the process.
        groups = map(footer.row_group, range(footer.num_row_groups))
        check_bytes(sum(group.total_byte_size for group in groups), settings)
        # As a dictionary, text that repeats is held once.
        file = pq.ParquetFile(pa.BufferReader(body), read_dictionary=range(footer.num_columns))
        return _table(file.read(), settings)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise _damaged("Parquet", error) from None


def _damaged(kind: str, error: Exception) -> Invalid:
    reason = str(error).partition("\n")[0][:200].rstrip(".")
    return Invalid(f"The body cannot be read as {kind}: {reason}. Send the whole file.")


def _table(table: Any, settings: Settings) -> Table:
    check_size(table.num_rows, table.num_columns, settings)
    table.validate(full=True)
    with convertible():
        columns = [pl.concat(map(_series, c.chunks or [c.combine_chunks()])) for c in table.columns]
        return make_table(named_columns(table.column_names, columns), table.num_rows, settings)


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


def _unpacked_size(body: bytes | memoryview) -> int:
    """What Arrow's compressed buffers say that they hold. No library tells before unpacking.

    Field numbers are those of Message.fbs in the Arrow format. A compressed buffer starts with
    its unpacked length.
    """
    size = 0
    for message in _messages(body):
        if message.type not in ("record batch", "dictionary"):
            continue
        header = message.metadata.to_pybytes()
        batch = _follow(header, _root(header), 2)
        if message.type == "dictionary":
            batch = _follow(header, batch, 1)
        if _follow(header, batch, 3):
            for offset, length in _structs(header, batch, 2, "<qq"):
                if length:
                    size += max(length, struct.unpack_from("<q", message.body, offset)[0])
    return size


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
