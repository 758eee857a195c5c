"""Five minutes of mixed traffic: the server's memory, and the size of the write-ahead log."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np

from benchmarks.fleets import LEARNING, MEBIBYTE, START, lines, memory, readings, upload, write
from benchmarks.report import Result
from tests.server import serving

MINUTES, FLEET = 5, np.arange(10_000)


def uploads(client, turn):
    upload(client, "uploaded", readings(FLEET, [turn + 1]))
    return len(FLEET)


def pipeline(client, turn):
    for batch in lines("piped", readings(FLEET, [turn])):
        write(client, batch)
    return len(FLEET)


def devices(client, turn):
    """One post in ten is late. Sessions come and go."""
    path = f"/v1/sessions/device-{turn // 5000}-{turn % 100}"
    if turn % 5000 < 100:
        client.put(path, json=LEARNING).raise_for_status()
    row = {"t": START + turn - 250 * (turn % 10 == 0), "y": np.random.default_rng(turn).normal()}
    client.post(f"{path}/measurements", json=row).raise_for_status()
    return 1


def dashboard(client, turn):
    client.get("/v1/models/uploaded/state?format=csv").raise_for_status()
    client.get(f"/v1/sessions/uploaded:device-{turn % len(FLEET)}/history").raise_for_status()
    client.get("/metrics").raise_for_status()
    return 0


def measure(folder):
    store, stop, samples = folder / "soak.db", threading.Event(), []

    def repeat(work):
        with httpx.Client(base_url=client.base_url, timeout=120, trust_env=False) as own:
            turns = itertools.takewhile(lambda _: not stop.is_set(), itertools.count())
            return sum(work(own, turn) for turn in turns)

    with serving(store) as (process, client), ThreadPoolExecutor(5) as threads:
        for name in ("uploaded", "piped"):
            client.put(f"/v1/models/{name}", json=LEARNING).raise_for_status()
        uploads(client, -1)
        jobs = [threads.submit(repeat, w) for w in (uploads, pipeline, devices, *[dashboard] * 2)]
        for _ in range(60 * MINUTES):
            time.sleep(1)
            log = store.with_name(f"{store.name}-wal").stat().st_size / MEBIBYTE
            samples.append((memory(process), log))
        stop.set()
        rows = sum(job.result() for job in jobs)
    used, log = np.array(samples).T
    minutes = np.median(used.reshape(MINUTES, 60), axis=1)
    what = f"Five minutes of mixed traffic, {rows:,} rows"
    ours = f"{', '.join(f'{own:.0f}' for own in minutes)} MiB by minute"
    yield Result(f"{what}: memory", ours, "the third minute's", minutes[2] / minutes[-1], 0.9)
    yield Result(
        f"{what}: the write-ahead log's peak", f"{log.max():.0f} MiB", "384 MiB", 384 / log.max(), 1
    )
