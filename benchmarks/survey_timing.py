"""How the survey times a request, and the kernel that is its floor."""

import json
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from subprocess import Popen
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.fleets import memory
from benchmarks.report import seconds
from benchmarks.volume import START
from estimators import crossing
from estimators.filters.protocol import LEVEL, Record
from service.readings import SECOND, Readings
from service.schemas.discovery import literals
from service.schemas.models import parse_spec
from service.sessions.budget import Budget
from service.sessions.engine import Engine
from service.sessions.learning import Course, teach
from service.sessions.log import Log
from service.settings import Settings
from service.tables.formats import ARROW, JSON

LARGE = 2_000_000  # rows: ten times a usual large table
HORIZON = 60
PLAIN = {"kind": "level", "channels": ["y"], "measurement_std": 0.05, "process_std": 0.01}


class Timing(NamedTuple):
    seconds: float
    floor: float
    rows: int  # in the table or the session
    needs: int  # how many of them the job has to touch
    memory: float = 0  # MiB by which the server grew, at its peak

    @property
    def gap(self):
        return self.seconds / self.floor


def best(call):
    """Of up to five tries, while they are quick."""
    times = [seconds(call)]
    while len(times) < 5 and sum(times) < 0.1:
        times.append(seconds(call))
    return min(times)


class Server(NamedTuple):
    name: str
    store: Path | str
    port: int
    process: Popen

    def call(self, method, path, body=b"", media=JSON):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        connection = HTTPConnection("127.0.0.1", self.port)
        connection.request(method, path, body, {"content-type": media})
        response = connection.getresponse()
        answer = response.readline() if "/events" in path else response.read()
        connection.close()
        assert response.status < 300, (method, path, answer)
        return answer

    def timed(self, rows, kernel, needs, *request, repeat=best):
        """The body may be a function, which gives a new one for each try."""

        def calling():
            self.call(*(part() if callable(part) else part for part in request))

        empty = best(partial(self.call, "GET", "/healthz"))
        # This sets the peak back to the present size.
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")
        before, taken = memory(self.process), repeat(calling)
        return Timing(taken, kernel + empty, rows, needs, memory(self.process, "VmHWM") - before)


def with_file(spec, body, media=ARROW):
    """A multipart body, and its type."""
    part = "--survey-part\r\ncontent-disposition: form-data; name={}\r\ncontent-type: {}\r\n\r\n"
    head = f"{part.format('spec', JSON)}{json.dumps(spec)}\r\n{part.format('data', media)}"
    return (
        head.encode() + body + b"\r\n--survey-part--",
        "multipart/form-data; boundary=survey-part",
    )


def example(spec):
    return spec.model_json_schema()["examples"][0]


class Kernel:
    """A model's filter, with no service around it, on uneven readings that have gaps."""

    def __init__(self, model, rows):
        spec, rng = parse_spec(model), np.random.default_rng(rows)
        self.untaught, names = Engine(spec), spec.names()
        filled = tuple(name for name in names.channels + names.inputs if name not in spec.optional)
        shape, times = (rows, len(filled)), START + np.cumsum(rng.integers(1, 4, rows))
        wave = np.sin(times[:, None] / 200 + rng.random(len(filled))) / 4
        values = wave + rng.normal(0, 0.05, shape) if spec.normal else rng.poisson(2 + wave)
        values = np.where(rng.random(shape) < 0.05, np.nan, values.round(4))
        self.frame = pl.DataFrame(values, filled, nan_to_null=True).with_columns(t=times)
        self.readings = Readings(times * SECOND, filled, values)
        self.learning = best(self._learn)
        self.block, self.filter = self.engine.block(self.readings), self.engine.filter
        self.bare = best(partial(self._run, Record.OUTLIERS))
        self.recorded = best(partial(self._run, Record.ROWS))

    def _learn(self):
        course = Course(Log(None, 0, self.readings))
        self.engine = teach(self.untaught, course, Budget(Settings()))[0]

    def _run(self, record):
        self.carry = self.filter.run(self.filter.start(), self.block, record)[0]

    def smoothing(self):
        return best(partial(self.filter.smooth, self.filter.start(), self.block, None, Record.ROWS))

    def forecasting(self, times):
        rows = Readings.unmeasured(times * SECOND).tagged()
        block = self.engine.block(rows, imagined=True, band=LEVEL)
        return best(partial(self.filter.run, self.carry, block, Record.ROWS))

    def sampling(self):
        names, clock = self.engine.names, self.engine.clock
        unit = SECOND if clock.discrete else clock.unit
        times = crossing.moments(HORIZON * SECOND / unit, self.filter.pace * unit, clock.discrete)
        weights, rng = np.eye(len(names.states + names.classes))[0], np.random.default_rng(0)
        sample = partial(self.filter.sample, self.carry, weights, np.diff(times), crossing.PATHS)
        return best(lambda: sum(1 for _ in sample(rng)))


def methods(spec):
    """Its example, by each method that it has."""
    first = example(spec)
    names = literals(spec, "method") if "method" in spec.model_fields else ()
    usual = first.get("method", names and spec.model_fields["method"].default)
    return [first, *(first | {"method": name} for name in names if name != usual)]


def label(document):
    method = document.get("method")
    return f"`{document['kind']}`" + (f" by `{method}`" if method else "")
