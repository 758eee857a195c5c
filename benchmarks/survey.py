"""Every route, kind, format and command at two sizes, ranked by how far each is from its floor.

A job's floor is what its kernel takes in this process, or Polars for a format, plus an empty
request or command. Its gap is its time over that. Its growth is its time for each row that it
needs at the large size, over the same at the small one.

`python -m benchmarks.survey [kind… formats commands]` prints every row.
"""

import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import survey_jobs
from benchmarks.report import Result
from service.settings import Settings
from service.warmup import warm_up
from tests.server import serving
from tests.stores import new_database

WORST_GAPS, WORST_GROWTHS = 12, 5
GAP_TARGET, GROWTH_TARGET = 10, 2


class Row(NamedTuple):
    what: str
    small: survey_jobs.Timing
    large: survey_jobs.Timing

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
        servers = [
            survey_jobs.Server(name, store, stack.enter_context(serving(store))[1].base_url.port)
            for name, store in stores.items()
        ]
        for group, jobs, rows in survey_jobs.every(servers, folder):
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
        yield Result(f"Gap: {row.what}", shown(worse), floor, 1 / worse.gap, 1 / GAP_TARGET)
    for row in worst(rows, lambda row: row.growth, WORST_GROWTHS):
        sizes = shown(row.large), shown(row.small)
        yield Result(f"Growth: {row.what}", *sizes, 1 / row.growth, 1 / GROWTH_TARGET)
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
            print(row.what, *sizes, f"{row.growth:.2f}", sep=" | ", flush=True)
