"""The latency of single posts while the same server takes a large fit or upload."""

import asyncio
import gzip
import io
import json
import time

import numpy as np
import polars as pl

from benchmarks.report import Result
from benchmarks.traffic import TREND
from benchmarks.volume import arrow, readings
from service.tables.formats import ARROW, CSV, JSON, NDJSON, PARQUET
from tests.server import serving

ROWS, RATE, SENSORS, TARGET_MS = 3_000_000, 200, 64, 100
FLEET_ROWS, DEVICES = 1_000_000, 100_000
# A quick upload is repeated, so that the percentile rests on enough posts.
LEAST_SECONDS = 3
UPLOAD = "/v1/sessions/upload/measurements"


def parquet(frame):
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def columns(frame):
    return f'{{"columns":{frame.select(pl.all().implode()).write_ndjson()}}}'


def with_data(spec, table):
    return f'{json.dumps(spec)[:-1]}, "data": {table}}}'.encode()


def tables(frame):
    yield "JSON rows", JSON, frame.write_json().encode()
    yield "JSON columns", JSON, columns(frame).encode()
    yield "NDJSON", NDJSON, frame.write_ndjson().encode()
    text = frame.write_csv().encode()
    yield "CSV", CSV, text
    yield "gzipped CSV", CSV, gzip.compress(text, 1)
    gaps = frame.with_columns(y=pl.when(pl.col("y") > 20).then("y"))
    quoted = gaps.write_csv(null_value="unavailable", quote_style="always").replace(",", ", ")
    yield "padded CSV with gaps", CSV, quoted.encode()
    dated = frame.with_columns(pl.from_epoch(pl.col("t").cast(int)).dt.to_string("%d.%m.%Y %T"))
    yield "German CSV", CSV, dated.write_csv(separator=";", decimal_comma=True).encode()
    yield "CSV with ids", CSV, frame.with_row_index("reading_id").write_csv().encode()
    yield "Arrow", ARROW, arrow(frame)
    yield "Parquet", PARQUET, parquet(frame)


def loads():
    """What it is, then its path, media type and body."""
    frame = readings(0, ROWS, uneven=True)
    fit = {"kind": "linear", "target": "y", "inputs": ["t"], "degree": 8}
    yield "a fit of 3,000,000 JSON rows", "/v1/fits", JSON, with_data(fit, columns(frame))
    rows = with_data(TREND, frame.write_json())
    yield "`/v1/filter` of 3,000,000 JSON rows", "/v1/filter?rows=false", JSON, rows
    for form, *table in tables(frame):
        yield f"an upload of 3,000,000 rows as {form}", UPLOAD, *table
    devices = frame.head(FLEET_ROWS).with_columns(session=pl.row_index() % DEVICES)
    for what in (
        "an upload of 1,000,000 rows to 100,000 new sessions",
        "a retry of 1,000,000 rows to 100,000 sessions",
    ):
        yield what, "/v1/models/m{}/measurements", CSV, devices.write_csv().encode()


async def send(port, method, path, media=JSON, body=b""):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = f"{method} {path} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n"
    writer.write(f"{head}content-type: {media}\r\ncontent-length: {len(body)}\r\n\r\n".encode())
    for start in range(0, len(body), 2**18):
        writer.write(body[start : start + 2**18])
        await writer.drain()
        await asyncio.sleep(0)
    answer = await reader.read()
    writer.close()
    if not answer.startswith(b"HTTP/1.1 2"):
        raise RuntimeError(answer)


async def post(port, number, due):
    await send(port, "POST", f"/v1/sessions/s{number % SENSORS}/measurements", body=b'{"y":1}')
    return time.perf_counter() - due


async def waits_during(port, *load):
    """Posts leave on schedule whatever became of those before, and wait from when they were due."""
    start, posts = time.perf_counter(), []
    work = asyncio.create_task(send(port, "POST", *load))
    while not work.done():
        due = start + len(posts) / RATE
        await asyncio.sleep(due - time.perf_counter())
        posts.append(asyncio.create_task(post(port, len(posts), due)))
    await work
    return await asyncio.gather(*posts)


def measure(folder):
    with serving(folder / "stalls.db") as (_, client):
        for number in range(SENSORS):
            client.put(f"/v1/sessions/s{number}", json=TREND).raise_for_status()
        for what, path, *load in loads():
            waits, rounds = [], 0
            while len(waits) < LEAST_SECONDS * RATE:
                client.put("/v1/sessions/upload", json=TREND).raise_for_status()
                client.put(f"/v1/models/m{rounds}", json=TREND).raise_for_status()
                port = client.base_url.port
                waits += asyncio.run(waits_during(port, path.format(rounds), *load))
                client.delete("/v1/sessions/upload").raise_for_status()
                rounds += 1
            p99, worst = np.percentile(waits, [99, 100]) * 1e3
            yield Result(
                f"p99 of single posts during {what} ({len(waits) / RATE / rounds:.1f} s)",
                f"{p99:.0f} ms, at worst {worst:.0f}",
                f"{TARGET_MS} ms",
                TARGET_MS / p99,
                1,
            )
