"""Large uploads, long sessions, and starting on a large store, all through HTTP."""

import io
import time
from functools import partial
from statistics import median

import numpy as np
import polars as pl

from benchmarks.handmade import trend_filter
from benchmarks.report import Result, seconds
from benchmarks.traffic import TREND
from service.tables.formats import ARROW, CSV
from tests.server import serving

MILLION, START = 10**6, 1_500_000_000
SHORT, LONG = 10_000, 10_000_000


def readings(first, count, uneven=False):
    rng = np.random.default_rng(first)
    times = START + first + np.arange(count)
    if uneven:
        times = np.round(times + rng.random(count) / 2, 3)
    return pl.DataFrame({"t": times, "y": np.round(20 + rng.normal(size=count) / 2, 3)})


def send(client, name, body, media):
    path = f"/v1/sessions/{name}/measurements"
    client.post(path, content=body, headers={"content-type": media}).raise_for_status()


def arrow(frame):
    frame.write_ipc_stream(buffer := io.BytesIO())
    return buffer.getvalue()


def filterpy_rate():
    model, values = trend_filter(), readings(0, 50_000)["y"].to_list()

    def loop():
        for value in values:
            model.predict()
            model.update(value)

    return len(values) / seconds(loop)


def uploads(client):
    even, uneven = readings(0, MILLION), readings(0, MILLION, uneven=True)
    dated = uneven.with_columns((pl.col("t") * 1000).cast(pl.Int64).cast(pl.Datetime("ms", "UTC")))
    bodies = {
        "CSV, even seconds": (even.write_csv().encode(), CSV),
        "CSV, uneven dates": (dated.write_csv().encode(), CSV),
        "Arrow, uneven seconds": (arrow(uneven), ARROW),
    }
    loop = filterpy_rate()
    for what, (body, media) in bodies.items():
        times = []
        for _ in range(3):
            client.put("/v1/sessions/upload", json=TREND).raise_for_status()
            times.append(seconds(partial(send, client, "upload", body, media)))
            client.delete("/v1/sessions/upload")
        rate = MILLION / median(times)
        ours = f"{rate:,.0f} rows/s"
        yield Result(f"Upload: {what}", ours, "1,000,000 rows/s", rate / MILLION, 1)
        yield Result(f"Upload: {what}", ours, f"FilterPy's loop {loop:,.0f}", rate / loop, 30)


def long_session(client):
    for size in (SHORT, LONG):
        client.put(f"/v1/sessions/{size}", json=TREND).raise_for_status()
        for first in range(0, size, MILLION):
            send(client, size, arrow(readings(first, min(size, MILLION))), ARROW)
    calls = {
        "a post": lambda path, t: client.post(f"{path}/measurements", json={"t": t, "y": 20}),
        "`state`": lambda path, t: client.get(f"{path}/state"),
        "a late row": lambda path, t: client.post(
            f"{path}/measurements", json={"t": t - 99.5, "y": 20}
        ),
        "an hour's `history`": lambda path, t: client.get(f"{path}/history?from={t - 3600}"),
    }
    times = {(what, size): [] for what in calls for size in (SHORT, LONG)}
    # Enough rounds to pass through every distance from the last checkpoint.
    for round_ in range(1024):
        for (what, size), taken in times.items():
            start = time.perf_counter()
            calls[what](f"/v1/sessions/{size}", START + size + round_).raise_for_status()
            taken.append(time.perf_counter() - start)
    for what in calls:
        short, long = (median(times[what, size]) * 1000 for size in (SHORT, LONG))
        reference = f"{short:.2f} ms at 10,000"
        yield Result(f"10,000,000 rows: {what}", f"{long:.2f} ms", reference, short / long, 0.5)


def measure(folder):
    with serving(folder / "volume.db") as (_, client):
        yield from uploads(client)
        yield from long_session(client)
    start = time.perf_counter()
    with serving(folder / "volume.db") as (_, client):
        client.get(f"/v1/sessions/{LONG}/state").raise_for_status()
        taken = time.perf_counter() - start
    yield Result("Start, and the long session's `state`", f"{taken:.2f} s", "3 s", 3 / taken, 1)
