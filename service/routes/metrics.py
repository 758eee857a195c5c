"""The service's own Prometheus metrics."""

import asyncio
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Annotated, NamedTuple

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
from service.routes.siblings import Siblings
from service.routes.traffic import BUCKETS, Timings, Traffic
from service.schemas.queries import NoQuery
from service.sessions.registry import Sessions
from service.store.view import View

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BOUNDS = [*map(floatToGoString, BUCKETS), "+Inf"]
_REPORT_SECONDS = _STORE_SECONDS = 1
# The name, meaning, type and samples of each metric.
Report = list[tuple[str, str, str, list[tuple[str, dict[str, str], float]]]]

router = APIRouter(tags=["Service"])


class _Collected(NamedTuple):
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


class Metrics:
    """A scrape reaches one worker of several, so any answers for all. Their numbers stay apart,
    under a `worker` label, since a sum would fall when one of them restarts."""

    def __init__(self, sessions: Sessions, load: Load) -> None:
        self._sessions, self._load = sessions, load
        self._process = ProcessCollector(registry=None)
        self._siblings = Siblings.of_this_process()
        if self._siblings is not None:
            sessions.upkeep.start(self, self._keep_reporting(self._siblings))

    async def text(self) -> bytes:
        shared, siblings = await self._of_store(), self._siblings
        own = self._own() if siblings is None else _pooled(siblings.exchange(self._report()))
        return generate_latest(_Collected([*own, *shared]))

    async def _of_store(self) -> list[Metric]:
        """Nothing if the store does not answer, which is when the other metrics matter most."""
        try:
            due = await asyncio.wait_for(self._sessions.glance(View.lesson_count), _STORE_SECONDS)
        except Unavailable, TimeoutError:
            return []
        meaning = "Sessions of fleets due to learn, in the whole store."
        return [GaugeMetricFamily("estimand_fleet_learning_backlog", meaning, due)]

    async def _keep_reporting(self, siblings: Siblings) -> None:
        try:
            while True:
                siblings.tell(self._report())
                await asyncio.sleep(_REPORT_SECONDS)
        finally:
            siblings.leave()

    def _report(self) -> Report:
        return [
            (own.name, own.documentation, own.type, [sample[:3] for sample in own.samples])
            for own in self._own()
        ]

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


def _pooled(reports: dict[str, Report]) -> Iterable[Metric]:
    families: dict[str, Metric] = {}
    for worker, report in reports.items():
        for name, meaning, kind, samples in report:
            family = families.setdefault(name, Metric(name, meaning, kind))
            for sample, labels, value in samples:
                family.add_sample(sample, labels | {"worker": worker}, value)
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
