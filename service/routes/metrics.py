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

from service.routes.access import Load
from service.routes.traffic import BUCKETS, Timings, Traffic
from service.schemas.queries import NoQuery
from service.sessions.registry import Sessions

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BOUNDS = [*map(floatToGoString, BUCKETS), "+Inf"]
# Seconds between a worker's reports, and the silence after which it counts as gone.
_EVERY, _GONE = 1, 30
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
        self._sessions, self._load, self._traffic = sessions, load, load.traffic
        self._process = ProcessCollector(registry=None)
        folder = sessions.settings.metrics_folder
        self._file = folder and folder / f"{getpid()}.metrics"
        if self._file is not None:
            self._reporter = asyncio.create_task(self._keep_reporting(self._file))

    def text(self) -> bytes:
        if self._file is None:
            return generate_latest(_Collected(self._own()))
        # Its own numbers go through the folder too, or another worker could next give older ones.
        self._report(self._file)
        return generate_latest(_Collected(_pooled(self._file.parent)))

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
        yield from _of_requests(self._traffic)
        yield GaugeMetricFamily(
            "estimand_requests_in_progress", "Event streams included.", self._load.requests
        )
        yield GaugeMetricFamily(
            "estimand_buffered_bytes", "The bodies of requests in progress.", self._load.bytes
        )
        yield CounterMetricFamily(
            "estimand_lines_refused",
            "Lines of line protocol that were bad or had no model.",
            self._traffic.lines_refused,
        )
        yield CounterMetricFamily(
            "estimand_lines_ignored",
            "Lines of line protocol with no field that their model reads.",
            self._traffic.lines_ignored,
        )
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
    return Response(metrics.text(), media_type=MEDIA_TYPE)
