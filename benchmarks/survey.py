"""Every route, kind, format and command at two sizes, ranked by how far each is from its floor.

A job's floor is what its kernel takes in this process, or Polars for a format, plus an empty
request or command. Its gap is its time over that. Its growth is its time for each row that it
needs at the large size, over the same at the small one.

Memory is read from /proc, so this needs Linux.

`python -m benchmarks.survey [GROUP…]` prints every row. The groups are fits, classifiers,
decisions, each kind of model, formats, commands and fleets.
"""

import os
import sys
import tempfile
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import survey_fits, survey_jobs
from benchmarks.report import Result
from benchmarks.survey_timing import Server, Timing
from service.settings import Settings
from service.warmup import warm_up
from tests.server import serving
from tests.stores import new_database

WORST_GAPS, WORST_GROWTHS = 12, 5
GAP_TARGET, GROWTH_TARGET, MEMORY_TARGET = 10, 2, 1024


class Row(NamedTuple):
    what: str
    small: Timing
    large: Timing

    @property
    def worse(self):
        return max(self.small, self.large, key=lambda timing: timing.gap)

    @property
    def growth(self):
        return self.large.seconds / self.small.seconds * self.small.needs / self.large.needs


def surveyed(folder, wanted=()):
    with ExitStack() as stack:
        stores = {"SQLite": folder / "survey.db"}
        if os.environ.get("TEST_POSTGRES"):
            stores["PostgreSQL"] = stack.enter_context(new_database())
        servers = []
        for name, store in stores.items():
            process, client = stack.enter_context(serving(store))
            servers.append(Server(name, store, client.base_url.port, process))
        for group, jobs, rows in chain(
            survey_fits.every(servers), survey_jobs.every(servers, folder)
        ):
            if wanted and group not in wanted:
                continue
            small, large = dict(jobs(max(rows // 100, 50))), dict(jobs(rows))
            yield from (Row(what, small[what], large[what]) for what in large)


def shown(timing):
    return f"{timing.seconds * 1000:,.1f} ms with {timing.rows:,} rows"


def worst(rows, figure, count):
    """Of each job, only the kind and store that do worst."""
    jobs = {}
    for row in sorted(rows, key=figure, reverse=True):
        jobs.setdefault(row.what.partition(", ")[0], row)
    return list(jobs.values())[:count]


def measure(folder):
    rows = list(surveyed(folder))
    for row in worst(rows, lambda row: row.worse.gap, WORST_GAPS):
        worse = row.worse
        floor = f"its floor, {worse.floor * 1000:,.1f} ms"
        yield Result(
            f"Gap to the kernel: {row.what}", shown(worse), floor, 1 / worse.gap, 1 / GAP_TARGET
        )
    # For the slowest kernels, the two sizes are too close to show any growth.
    grown = [row for row in rows if row.large.rows >= 10 * row.small.rows]
    for row in worst(grown, lambda row: row.growth, WORST_GROWTHS):
        sizes = shown(row.large), shown(row.small)
        yield Result(f"Growth with size: {row.what}", *sizes, 1 / row.growth, 1 / GROWTH_TARGET)
    most = max(rows, key=lambda row: row.large.memory)
    what, taken = f"The most memory that a job adds: {most.what}", most.large.memory
    ours = f"{taken:,.0f} MiB with {most.large.rows:,} rows"
    yield Result(what, ours, f"{MEMORY_TARGET:,} MiB", MEMORY_TARGET / taken, 1)
    for size in ("small", "large"):
        gaps = [getattr(row, size).gap for row in rows]
        wide = sum(gap > GAP_TARGET for gap in gaps)
        ours = f"{median(gaps):.1f} times, and {wide} are over {GAP_TARGET}"
        what = f"The median gap of {len(rows)} {size} jobs"
        yield Result(what, ours, "the floor", 1 / median(gaps), 1 / GAP_TARGET)


if __name__ == "__main__":
    warm_up(Settings())
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=".") as folder:
        for row in surveyed(Path(folder).resolve(), sys.argv[1:]):
            sizes = (f"{shown(own)} | {own.gap:.1f}" for own in (row.small, row.large))
            print(
                row.what,
                *sizes,
                f"{row.growth:.2f}",
                f"{row.large.memory:,.0f} MiB",
                sep=" | ",
                flush=True,
            )
