"""Arrow and Parquet as other tools write them."""

import io
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from service.tables import output
from service.tables.formats import ARROW, ARROW_FILE, PARQUET
from tests.calls import LEVEL, create, get, ok, refused, upload

TYPES = {
    "binary": pa.array([b"\xff", b"a"]),
    "uuid": pa.array([b"0" * 16, b"1" * 16], pa.uuid()),
    "json": pa.array(['{"a": 1}', "2"], pa.json_()),
    "never": pa.array([0, 2**63 - 1], pa.timestamp("us")),
    "last day": pa.array([0, 2**31 - 1], pa.date32()),
    "ages": pa.array([0, 2 * 10**13], pa.duration("ms")),
    "offset": pa.array([0, 1], pa.timestamp("ms", "+05:30")),
    "time of day": pa.array([0, 1], pa.time64("us")),
    "decimal": pa.array([Decimal("1.5"), None]),
    "dictionary": pa.array(["on", None]).dictionary_encode(),
    "half": pa.array([1.0, 2.0]).cast(pa.float16()),
    "struct": pa.array([{"a": 1}, None]),
    "nested binary": pa.array([{"a": b"\xff"}, None]),
    "lists": pa.array([[[1]], []]),
    "null": pa.nulls(2),
}


def written(table, media, compression=None):
    buffer = io.BytesIO()
    if media == PARQUET:
        pq.write_table(table, buffer, compression=compression)
    else:
        options = pa.ipc.IpcWriteOptions(compression=compression)
        opener = pa.ipc.new_stream if media == ARROW else pa.ipc.new_file
        with opener(buffer, table.schema, options=options) as writer:
            writer.write_table(table, max_chunksize=20)
    return buffer.getvalue()


@pytest.mark.parametrize("media", [ARROW, PARQUET])
@pytest.mark.parametrize("kind", TYPES)
def test_any_column_type_is_read_or_explained(client, media, kind):
    create(client, {**LEVEL, "step": 1})
    for role in ("t", "y", "date", "time", "reading_id", "other"):
        body = written(pa.table({"y": [1.0, 2.0], role: TYPES[kind]}), media)
        assert upload(client, body, media).status_code in (200, 422)
        files = {"spec": (None, str(LEVEL).replace("'", '"')), "data": ("x", body, media)}
        for name in ("json", "csv", "arrow"):
            assert client.post(f"/v1/filter?format={name}", files=files).status_code in (200, 422)
    ok(
        upload(
            client, written(pa.table({"t": [1, 2], "y": [1, 2], "x": TYPES[kind]}), media), media
        )
    )


@pytest.mark.parametrize("media", [ARROW, ARROW_FILE, PARQUET])
def test_compressed_files_with_offsets_and_dictionaries(client, media):
    create(client, LEVEL)
    times = pa.array(range(50), pa.timestamp("s", "+05:30"))
    table = pa.table({"t": times, "y": pa.array(["on", "off"] * 25).dictionary_encode()})
    ok(upload(client, written(table, media, "zstd"), media))
    assert get(client, "measurements")["rows"][-1] == {"t": "1970-01-01T00:00:49Z", "y": 0}


@pytest.mark.parametrize("media", [ARROW, ARROW_FILE, PARQUET])
@pytest.mark.parametrize("compression", ["zstd", "lz4"])
def test_their_own_compression_counts_against_the_limit(serve, media, compression):
    body = written(pa.table({"t": [1], "y": [1], "note": ["a" * 10**6]}), media, compression)
    assert len(body) < 10**5
    with serve(max_body_bytes=10**5) as client:
        create(client, LEVEL)
        assert "ESTIMAND_MAX_BODY_BYTES" in refused(upload(client, body, media), 413)


def test_a_stream_cut_inside_a_batch_is_refused(client):
    create(client, LEVEL)
    body = written(pa.table({"t": range(40), "y": range(40)}), ARROW)
    for cut in (9, 100, 300):
        assert "whole file" in refused(upload(client, body[:-cut], ARROW))


@pytest.mark.parametrize("rows", [0, 3, 4, 9])
def test_a_stream_of_several_batches_is_one_table(monkeypatch, rows):
    monkeypatch.setattr(output, "_CELLS_A_PIECE", 9)
    words = pl.Series([f"w{row // 2}" for row in range(rows)], dtype=pl.String)
    frame = pl.DataFrame({"n": pl.int_range(rows, eager=True), "text": words})
    frame = frame.with_columns(kind=words.cast(pl.Categorical))

    stream = b"".join(output.encode(frame, ARROW, {}))

    assert pa.ipc.open_stream(stream).read_all().to_pylist() == frame.to_dicts()
    assert pl.read_ipc_stream(stream).to_dicts() == frame.to_dicts()
