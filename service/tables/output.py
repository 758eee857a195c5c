"""From columns to the bytes of an answer, by media type."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import orjson
import polars as pl

from estimators.arrays import Flags, Floats
from service.tables.cells import FORMULA, NUMBER, plain
from service.tables.formats import ARROW, ARROW_FILE, CSV, JSON, NDJSON
from service.tables.table import Column, as_series, convertible

_CELLS_A_PIECE = 2**18
_OLDEST = pl.CompatLevel.oldest()
_QUOTED_SECONDS = rb'(?<=[{,])("%s":)"([-0-9.]+)"'
_TEXTS = (pl.String, pl.Categorical, pl.Enum)
_PLAIN_NUMBER = r"^\s*-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?\s*$"


def frame_of(columns: Mapping[str, pl.Series | Floats | Flags]) -> pl.DataFrame:
    """NaN becomes null."""
    return pl.DataFrame(
        [
            column.alias(name)
            if isinstance(column, pl.Series)
            else pl.Series(name, column, nan_to_null=True)
            for name, column in columns.items()
        ]
    )


def passed_through(column: Column, untyped: bool) -> pl.Series:
    """An unused column, fit for every format. CSV's text turns to numbers where nothing is lost."""
    series = as_series(column)
    if series.dtype == pl.Duration:
        return plain(series)
    if series.dtype in (pl.Date, pl.Datetime) and (texts := plain(series)).eq("9999-12-31").any():
        return texts
    if series.dtype.is_nested():
        with convertible():
            encoded = series.to_frame("cell").select(pl.struct("cell").struct.json_encode())
        return encoded.to_series().str.strip_prefix('{"cell":').str.strip_suffix("}")
    if untyped and series.str.contains(_PLAIN_NUMBER).all():
        bare = series.str.strip_chars()
        return bare.cast(pl.Float64 if bare.str.contains("[.eE]").any() else pl.Int64)
    return series


def encode(
    frame: pl.DataFrame, media: str, around: Mapping[str, Any], times: Sequence[str] = ()
) -> Iterator[bytes]:
    """The table in pieces. JSON holds it under `rows`, after the keys of `around`.

    The columns `times` are written as a leading `t` is.
    """
    size = max(1, _CELLS_A_PIECE // frame.width)
    if media not in (JSON, NDJSON, CSV):
        yield from _arrow_stream(frame, size) if media == ARROW else [_file(frame, media)]
        return
    if media == JSON:
        yield orjson.dumps({**around, "rows": []})[:-2]
    if "t" in frame.columns[: 2 if frame.columns[0] == "session" else 1]:
        times = "t", *times
    for start in range(0, max(frame.height, 1), size):
        piece, buffer = frame.slice(start, size), io.BytesIO()
        piece = _readable_times(_without_formulas(piece) if media == CSV else piece, times)
        if media == CSV:
            piece.write_csv(buffer, include_header=start == 0)
            yield buffer.getvalue()
            continue
        (piece.write_json if media == JSON else piece.write_ndjson)(buffer)
        text = buffer.getvalue()
        for name in {"t", *times}:
            if piece.schema.get(name, pl.Null).is_decimal():
                # Polars writes decimals as JSON strings.
                text = re.sub(_QUOTED_SECONDS % name.encode(), rb"\1\2", text)
        yield text if media == NDJSON else b"," * (start > 0) + text[1:-1]
    if media == JSON:
        yield b"]}"


def _arrow_stream(frame: pl.DataFrame, size: int) -> Iterator[bytes]:
    """A batch at a time. Polars writes whole streams: a schema, batches, and eight bytes to end."""
    for start in range(0, max(frame.height, 1), size):
        stream = frame.slice(start, size).write_ipc_stream(None, compat_level=_OLDEST).getbuffer()
        schema = 8 + int.from_bytes(stream[4:8], "little")
        yield bytes(stream[schema if start else 0 : -8 if start + size < frame.height else None])


def _file(frame: pl.DataFrame, media: str) -> bytes:
    buffer = io.BytesIO()
    if media == ARROW_FILE:
        frame.write_ipc(buffer, compat_level=_OLDEST)
    else:
        frame.write_parquet(buffer)
    return buffer.getvalue()


def _readable_times(frame: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    if not names:
        return frame
    return pl.DataFrame([_readable(c) if c.name in names else c for c in frame.get_columns()])


def _readable(times: pl.Series) -> pl.Series:
    if times.dtype == pl.Datetime:
        times = times.dt.replace_time_zone(None).dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")
    elif times.dtype == pl.Float64 and (times.drop_nulls().to_numpy() % 1 == 0).all():
        times = times.cast(pl.Int64)
    return times


def without_formula(texts: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run."""
    texts = texts.cast(pl.String).alias("")
    if not (risky := texts.str.contains(f"^{FORMULA}")).any():
        return texts
    risky &= ~texts.str.contains(f"^ *{NUMBER.pattern} *$")
    return pl.select(pl.when(risky).then(pl.lit("'") + texts).otherwise(texts)).to_series()


def _without_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    headings = without_formula(pl.Series(frame.columns))
    columns = [without_formula(c) if c.dtype in _TEXTS else c for c in frame.get_columns()]
    return pl.DataFrame([c.alias(name) for name, c in zip(headings, columns, strict=True)])
