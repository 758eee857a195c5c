"""Feeding fleets on SQLite through HTTP: uploads and line protocol, and what more cores give."""

import gzip
import os
import sys
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.report import Result, seconds
from benchmarks.traffic import TREND, create, load
from service.tables.formats import CSV
from tests.nonlinear_models import WALK
from tests.server import running, serving

LEARNING = {"kind": "trend", "channels": ["y"]}
START, MEBIBYTE = 1_700_000_000, 2**20
# Enough to fill a block of the log, and to look at each session's fit several times.
ROUNDS = 34


def memory(process, field="VmRSS"):
    """In MiB. `VmHWM` is the peak."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024


def readings(sessions, rounds):
    """A row for each session in each round, ten seconds apart, in an order that is not by name."""
    rng, rounds = np.random.default_rng(rounds[0]), np.asarray(rounds)
    devices = np.tile(np.random.default_rng(0).permutation(sessions), len(rounds))
    steps = np.repeat(rounds, len(sessions))
    values = np.round(20 + np.sin(steps / 9 + devices) + rng.normal(size=len(steps)) / 2, 3)
    frame = pl.DataFrame({"session": devices, "t": START + 10 * steps, "y": values})
    return frame.with_columns(pl.format("device-{}", "session").alias("session"))


def upload(client, model, frame):
    """Its seconds."""
    body, headers = frame.write_csv().encode(), {"content-type": CSV}
    start = time.perf_counter()
    answer = client.post(f"/v1/models/{model}/measurements", content=body, headers=headers)
    taken = time.perf_counter() - start
    assert answer.raise_for_status().json()["accepted"] == frame.height
    return taken


def lines(model, frame):
    """Gzipped batches of 1,000, as Telegraf sends them."""
    text = pl.format(model + ",device={} y={} {}000000000", "session", "y", "t")
    own = frame.select(text).to_series().to_list()
    return [gzip.compress("\n".join(own[k : k + 1000]).encode()) for k in range(0, len(own), 1000)]


def write(client, batch):
    headers = {"content-encoding": "gzip", "content-type": "text/plain"}
    client.post("/api/v2/write?org=o&bucket=b", content=batch, headers=headers).raise_for_status()


def upload_rate(client, model, sessions, rounds):
    taken = sum(upload(client, model, readings(sessions, [k])) for k in rounds)
    return len(sessions) * len(rounds) / taken


def line_rate(client, model, sessions, rounds):
    batches = lines(model, readings(sessions, rounds))
    return len(sessions) * len(rounds) / seconds(lambda: [write(client, own) for own in batches])


def rates(client):
    """By what was timed: the rows a second, and their target. One client waits for each answer."""
    sessions, found = np.arange(10_000), {}
    for name, model in {"given": TREND, "learned": LEARNING}.items():
        client.put(f"/v1/models/{name}", json=model).raise_for_status()
        first = 64 if name == "learned" else 1
        for part in np.array_split(sessions, 2):
            upload(client, name, readings(part, range(first)))
        rate = upload_rate(client, name, sessions, range(first, first + ROUNDS))
        found[f"Uploads to 10,000 sessions, noise {name}"] = rate, 100_000
        rate = line_rate(client, name, sessions, range(first + ROUNDS, first + ROUNDS + 16))
        found[f"Line protocol scattered over 10,000 sessions, noise {name}"] = rate, 50_000
    client.put("/v1/models/piped", json=TREND).raise_for_status()
    rate = line_rate(client, "piped", sessions, range(ROUNDS))
    found["Line protocol to 10,000 sessions in a steady order, noise given"] = rate, 50_000
    client.put("/v1/models/new", json=LEARNING).raise_for_status()
    rate = upload_rate(client, "new", sessions, range(ROUNDS))
    found["Uploads to 10,000 new sessions, while they learn"] = rate, 100_000
    return found


def handmade_rate(folder):
    command = [sys.executable, "-m", "benchmarks.handmade", str(folder / "handmade-fleet.db")]
    with running(command) as (_, client):
        create(client, TREND)
        return load(client, "POST", 10)[0]


def speeds(folder):
    theirs = handmade_rate(folder)
    with serving(folder / "fleets.db") as (_, client):
        found = rates(client)
    for what, (rate, target) in found.items():
        yield Result(what, f"{rate:,.0f} rows/s", f"{target:,} rows/s", rate / target, 1)
    for what in ("Uploads", "Line protocol"):
        rate = min(own for label, (own, _) in found.items() if label.startswith(what))
        ours, reference = f"{rate:,.0f} rows/s", f"hand-made {theirs:,.0f} rows/s"
        yield Result(f"{what} to a fleet, at the slowest", ours, reference, rate / theirs, 25)


def spread_uploads():
    """What each is, its model, and the sessions and the rows that each has in it."""
    yield "10,000 new `trend` sessions of one row", TREND, 10_000, 1
    yield (
        "1,000 seasonal sessions of 200 rows",
        TREND | {"seasons": [{"period": 600, "harmonics": 6}]},
        1000,
        200,
    )
    yield "200 particle filters of 20 rows", WALK | {"method": "particle"}, 200, 20
    yield "100 new sessions that learn from 2,000 rows", LEARNING, 100, 2000
    yield "300 new sessions that learn from 64 rows", LEARNING, 300, 64


def allow(process, cores):
    for thread in Path(f"/proc/{process.pid}/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


def spreading(folder):
    """Each upload on one core and on all, in turns. The best of each counts."""
    every, names = os.sched_getaffinity(0), map("m{}".format, count())
    with serving(folder / "cores.db") as (process, client):
        for what, model, sessions, rows in spread_uploads():
            frame, times = readings(np.arange(sessions), range(rows)), {1: [], len(every): []}
            for cores in [{min(every)}, every] * 5:
                client.put(f"/v1/models/{(name := next(names))}", json=model).raise_for_status()
                allow(process, cores)
                times[len(cores)].append(upload(client, name, frame))
            alone, spread = min(times[1]), min(times[len(every)])
            what = f"An upload to {what}, on {len(every)} cores"
            yield Result(
                what, f"{spread:.3f} s", f"one core {alone:.3f} s", alone / spread, 0.7 * len(every)
            )


def measure(folder):
    yield from speeds(folder)
    yield from spreading(folder)
