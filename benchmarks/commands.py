"""The command line on a large file: 5,000,000 rows of CSV from 1,000 devices, with learning."""

import json
import subprocess
import sys
import time

import numpy as np
import polars as pl

from benchmarks.report import Result
from tests.server import ESTIMAND, ROOT

DEVICES, EACH, MIB = 1000, 5000, 2**20
# A trend learns damping from readings that only wander, which is the slowest case.
CASES = [("level", True, "a daily cycle"), ("trend", False, "a daily cycle")]
CASES += [("trend", True, "a daily cycle")]
CASES += [("trend", False, "a random walk"), ("trend", True, "a random walk")]
# A child's peak starts from its parent's, so a small process stands in between.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def write_readings(path, uneven, signal):
    """Each minute has a row from every device, with noise and a few spikes."""
    rng, shape = np.random.default_rng(0), (EACH, DEVICES)
    times = 1_700_000_000 + 60 * np.arange(EACH)[:, None] + rng.integers(0, 50, shape) * uneven
    values = 20 + rng.normal(0, 0.02, shape).cumsum(axis=0) + rng.normal(0, 0.3, shape)
    values += 10 * (rng.random(shape) < 0.002)
    if signal == "a daily cycle":
        values += 4 * np.sin(2 * np.pi * (times / 86400 + rng.random(DEVICES)))
    names = pl.Series([f"greenhouse-sensor-{number:04}" for number in range(DEVICES)])
    columns = {
        "timestamp": pl.Series(1000 * times.ravel()).cast(pl.Datetime("ms")),
        "device": names.gather(np.tile(np.arange(DEVICES), EACH)),
        "temp": values.ravel().round(2),
    }
    pl.DataFrame(columns).write_csv(path, datetime_format="%Y-%m-%dT%H:%M:%SZ")


def filtered(kind, source, *options):
    """Its seconds, and its peak in bytes."""
    model = json.dumps({"kind": kind, "channels": ["temp"]})
    command = [sys.executable, "-c", PEAK, *ESTIMAND, "filter", model, source, *options]
    start = time.perf_counter()
    peak = int(subprocess.check_output(command, cwd=ROOT))
    return time.perf_counter() - start, peak * (1 if sys.platform == "darwin" else 1024)


def measure(folder):
    source, out = folder / "devices.csv", folder / "cleaned.csv"
    for kind, uneven, signal in CASES:
        write_readings(source, uneven, signal)
        taken, peak = filtered(kind, source, "--by", "device", "-o", out)
        assert pl.scan_csv(out).select(pl.len()).collect().item() == DEVICES * EACH
        out.unlink()
        what = (
            f"`estimand filter`, a `{kind}` of {signal} at {'uneven' if uneven else 'even'} times"
        )
        yield Result(what, f"{taken:.1f} s", "30 s", 30 / taken, 1)
        yield Result("Its peak memory", f"{peak / MIB:,.0f} MiB", "2,048 MiB", 2048 * MIB / peak, 1)
    source.unlink()
