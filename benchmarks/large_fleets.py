"""How a fleet's costs grow, up to a million sessions on SQLite."""

from statistics import median

import numpy as np

from benchmarks.fleets import memory, readings, upload, upload_rate
from benchmarks.report import Result, seconds
from benchmarks.traffic import TREND
from tests.server import serving


def at_size(folder, size):
    """Microseconds a session for an upload and for the state, and the peak memory of each."""
    parts = np.array_split(np.arange(size), size // 10_000)
    with serving(folder / f"fleet-{size}.db") as (process, client):
        client.put("/v1/models/m", json=TREND).raise_for_status()
        for part in parts:
            upload(client, "m", readings(part, range(3)))
        rate = 1 / np.mean(
            [1 / upload_rate(client, "m", p, [3 + k]) for k in range(3) for p in parts]
        )
        fed = memory(process, "VmHWM")

        def state():
            table = client.get("/v1/models/m/state?format=csv").raise_for_status().content
            assert table.count(b"\n") == size + 1

        taken = median(seconds(state) for _ in range(3))
        return 1e6 / rate, 1e6 * taken / size, fed, memory(process, "VmHWM")


def measure(folder):
    found = {size: at_size(folder, size) for size in (10**4, 10**5, 10**6)}
    for size in (10**5, 10**6):
        for place, what in enumerate(("uploads of 10,000 rows", "`state` as CSV")):
            ours, least = found[size][place], found[10**4][place]
            what = f"A fleet of {size:,}: {what}"
            yield Result(
                what,
                f"{ours:.1f} µs a session",
                f"{least:.1f} µs in one of 10,000",
                least / ours,
                0.5,
            )
    for size, (*_, fed, peak) in found.items():
        ours = f"{fed:,.0f} MiB, then {peak:,.0f} with `state`"
        yield Result(f"A fleet of {size:,}: peak memory", ours, "1,024 MiB", 1024 / peak, 1)
    each = found[10**5][1]
    yield Result("A fleet of 100,000: all of `state`", f"{each / 10:.2f} s", "1 s", 10 / each, 1)
