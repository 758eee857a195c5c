"""The service's own Prometheus metrics."""

import asyncio
import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate
from os import getpid
from pathlib import Path
from typing import Annotated, NamedTuple

import orjson
from fastapi import APIRouter, Query, Request, Response
from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString

from service.errors import Unavailable
from service.routes.access import Load
from service.routes.traffic import BUCKETS, Timings, Traffic
from service.schemas.queries import NoQuery
from service.sessions.registry import Sessions
from service.store.view import View

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BOUNDS = [*map(floatToGoString, BUCKETS), "+Inf"]
# Seconds between a worker's reports, and the silence after which it counts as gone.
_EVERY, _GONE = 1, 30
_STORE_SECONDS = 1
_log = logging.getLogger("estimand")

router = APIRouter(tags=["Service"])


class _Collected(NamedTuple):
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


class Metrics:
    """A scrape reaches one worker of several. So each leaves its numbers in a shared folder, and
    any answers for all. They keep a `worker` label, since a sum would fall when one restarts."""

    def __init__(self, sessions: Sessions, load: Load) -> None:
        self._sessions, self._load = sessions, load
        self._process = ProcessCollector(registry=None)
        folder = sessions.settings.metrics_folder
        self._file = folder and folder / f"{getpid()}.metrics"
        if self._file is not None:
            self._reporter = asyncio.create_task(self._keep_reporting(self._file))

    async def text(self) -> bytes:
        shared = await self._of_store()
        if self._file is None:
            return generate_latest(_Collected([*self._own(), *shared]))
        # Its own numbers go through the folder too, or another worker could next give older ones.
        self._report(self._file)
        return generate_latest(_Collected([*_pooled(self._file.parent), *shared]))

    async def _of_store(self) -> list[Metric]:
        """Nothing if the store does not answer, which is when the other metrics matter most."""
        try:
            due = await asyncio.wait_for(self._sessions.glance(View.lesson_count), _STORE_SECONDS)
        except (Unavailable, TimeoutError):
            return []
        meaning = "Sessions of fleets due to learn, in the whole store."
        return [GaugeMetricFamily("estimand_fleet_learning_backlog", meaning, due)]

    def close(self) -> None:
        if self._file is not None:
            self._reporter.cancel()
            with suppress(OSError):
                self._file.unlink()

    async def _keep_reporting(self, file: Path) -> None:
        while True:
            await asyncio.sleep(_EVERY if self._report(file) else _GONE)

    def _report(self, file: Path) -> bool:
        families = [
            (own.name, own.documentation, own.type, [sample[:3] for sample in own.samples])
            for own in self._own()
        ]
        try:
            file.parent.mkdir(0o700, parents=True, exist_ok=True)
            (draft := file.with_suffix(".draft")).write_bytes(orjson.dumps(families))
            draft.replace(file)
        except OSError as error:
            _log.warning("Metrics need a writable ESTIMAND_METRICS_FOLDER: %s", error)
            return False
        return True

    def _own(self) -> Iterator[Metric]:
        sessions, load = self._sessions, self._load
        tally, traffic = sessions.tally, load.traffic
        yield from _of_requests(traffic)
        for name, meaning, value in (
            ("rows_accepted", "Rows stored.", tally.accepted),
            ("rows_duplicate", "Rows that were already stored.", tally.duplicates),
            ("rows_late", "Stored rows older than their session's newest.", tally.late),
            ("rows_outlier", "Stored rows that were flagged.", tally.outliers),
            ("lines_refused", "Lines of line protocol refused.", traffic.lines_refused),
            ("lines_ignored", "Lines with no field that their model reads.", traffic.lines_ignored),
            ("commits", "Commits to the store.", tally.commits),
            ("commit_seconds", "Time spent on commits.", tally.commit_seconds),
            ("store_failures", "Commits that the store could not make.", tally.failures),
            ("store_conflicts", "Commits that another process got ahead of.", tally.conflicts),
        ):
            yield CounterMetricFamily(f"estimand_{name}", meaning, value)
        for name, meaning, value in (
            ("requests_in_progress", "Open requests, event streams included.", load.requests),
            ("buffered_bytes", "Memory held for the bodies of requests.", load.bytes),
            ("store_writable", "Whether the last commit worked.", tally.writable),
            ("sessions_in_memory", "Sessions held in memory.", len(sessions.slots)),
            ("session_bytes", "The memory that those sessions take.", sessions.slots.bytes),
            ("learning_backlog", "Sessions outside fleets due to learn.", sessions.upkeep.backlog),
        ):
            yield GaugeMetricFamily(f"estimand_{name}", meaning, value)
        yield from self._process.collect()


def _of_requests(traffic: Traffic) -> Iterator[Metric]:
    requests = CounterMetricFamily(
        "estimand_requests", "Requests answered.", labels=("route", "method", "status")
    )
    by_route: dict[tuple[str, str], list[Timings]] = {}
    for (route, method, status), timings in traffic.answers.items():
        requests.add_metric((route, method, str(status)), sum(timings.counts))
        by_route.setdefault((route, method), []).append(timings)
    seconds = HistogramMetricFamily(
        "estimand_request_seconds", "Time until the answer begins.", labels=("route", "method")
    )
    for labels, all_timings in by_route.items():
        counts = map(sum, zip(*(timings.counts for timings in all_timings), strict=True))
        buckets = list(zip(_BOUNDS, accumulate(counts), strict=True))
        seconds.add_metric(labels, buckets, sum(timings.seconds for timings in all_timings))
    yield requests
    yield seconds


def _pooled(folder: Path) -> Iterable[Metric]:
    families: dict[str, Metric] = {}
    for file in sorted(folder.glob("*.metrics")):
        # A worker may stop at any moment, and take its file away.
        with suppress(OSError, orjson.JSONDecodeError):
            if file.stat().st_mtime < time.time() - _GONE:
                file.unlink()
                continue
            for name, meaning, kind, samples in orjson.loads(file.read_bytes()):
                family = families.setdefault(name, Metric(name, meaning, kind))
                for sample, labels, value in samples:
                    family.add_sample(sample, labels | {"worker": file.stem}, value)
    return families.values()


_EXAMPLE = 'estimand_requests_total{method="GET",route="/healthz",status="200"} 3.0\n'


@router.get(
    "/metrics",
    response_class=Response,
    responses={
        200: {
            "description": "Prometheus's text format.",
            "content": {"text/plain": {"schema": {"type": "string"}, "example": _EXAMPLE}},
        }
    },
)
async def get_service_metrics(request: Request, _: Annotated[NoQuery, Query()]) -> Response:
    """Requests, rows, commits and memory, for Prometheus. The read key is enough."""
    metrics: Metrics = request.scope["state"]["metrics"]
    return Response(await metrics.text(), media_type=MEDIA_TYPE)
