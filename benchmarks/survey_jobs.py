"""The survey's jobs. Each group takes a number of rows, and yields its jobs' names and timings."""

import gzip
import io
import json
import subprocess
import sys
from functools import partial
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from secrets import token_hex
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.report import seconds
from benchmarks.stalls import columns, parquet
from benchmarks.volume import START, arrow
from estimators import crossing
from estimators.filters.protocol import LEVEL, Record
from estimators.fits.sample import Sample
from service.readings import SECOND, Readings
from service.schemas.fits.kinds import FIT_KINDS, POSTERIORS, parse_fit
from service.schemas.fits.spec import FitSpec
from service.schemas.models import KINDS, parse_spec
from service.sessions.budget import Budget
from service.sessions.engine import Engine
from service.sessions.learning import Course, teach
from service.sessions.log import Log
from service.settings import Settings
from service.tables.formats import ARROW, BY_NAME, CSV, JSON, NDJSON, PARQUET
from tests.server import ESTIMAND, ROOT

# The large size is ten times a usual large table, or what the kernel gets through in these seconds.
LARGE, FILTER_SECONDS, FIT_SECONDS = 2_000_000, 0.2, 0.5
HORIZON, FEW = 600, 1000
S, F = "/v1/sessions/survey", "/v1/fits/survey"
PLAIN = {"kind": "level", "channels": ["y"], "measurement_std": 0.05, "process_std": 0.01}


class Timing(NamedTuple):
    seconds: float
    floor: float
    rows: int  # in the table or the session
    needs: int  # how many of them the job has to touch

    @property
    def gap(self):
        return self.seconds / self.floor


def best(call):
    """Of up to five tries, while they are quick."""
    times = [seconds(call)]
    while len(times) < 5 and sum(times) < 0.3:
        times.append(seconds(call))
    return min(times)


class Server(NamedTuple):
    name: str
    store: Path | str
    port: int

    def call(self, method, path, body=b"", media=JSON):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        connection = HTTPConnection("127.0.0.1", self.port)
        connection.request(method, path, body, {"content-type": media})
        answer = (response := connection.getresponse()).read()
        connection.close()
        assert response.status < 300, (method, path, answer)
        return answer

    def timed(self, rows, kernel, needs, *request, repeat=best):
        """The body may be a function, which gives a new one for each try."""

        def calling():
            self.call(*(part() if callable(part) else part for part in request))

        empty = best(partial(self.call, "GET", "/healthz"))
        return Timing(repeat(calling), kernel + empty, rows, needs)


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


def model_jobs(servers, model, rows):
    kernel, kind = Kernel(model, rows), f"`{model['kind']}`"
    names, times, body = kernel.engine.names, kernel.frame["t"], arrow(kernel.frame)
    few, row, whole = min(FEW, rows), kernel.recorded / rows, kernel.learning + kernel.bare
    middle, steps, reading = (
        times[rows // 2],
        rows // 10,
        kernel.frame.drop_nulls().row(0, named=True),
    )
    ahead = times[-1] + 1 + np.arange(steps)
    forecast, chunk = kernel.forecasting(ahead), min(kernel.engine.chunk_rows, rows)
    first = names.states and names.states[0]
    watched = f"state={first}&above=1e9" if first else ""
    question = {"classes": {"high": f"{first} > 0.1", "low": "else"}} if first else {}
    histories = {"": kernel.recorded}
    if kernel.engine.spec.smooths:
        histories["&smoothed=true"] = kernel.smoothing()
    reads = {
        "": (0, 1),
        "/state": (0, 1),
        f"/state?ahead={HORIZON}": (kernel.forecasting(ahead[:1] - 1 + HORIZON), 1),
        f"/state?at={middle}": (row * chunk, chunk),
        "/measurements?format=arrow": (best(partial(arrow, kernel.frame)), rows),
        **{f"/history?format=arrow{way}": (taken, rows) for way, taken in histories.items()},
        f"/history?format=arrow&last={few}": (row * (few + chunk), few + chunk),
        "/history?format=arrow&every=100": (kernel.bare, rows),
        f"/history?format=arrow&max_points={few // 2}": (kernel.recorded, rows),
        f"/forecast?format=arrow&every=1&steps={steps}": (forecast, steps),
        f"/crossing?{watched}&horizon={HORIZON}": (kernel.sampling(), 1),
        "/diagnostics": (row * min(2 * FEW + chunk, rows), min(2 * FEW + chunk, rows)),
    }
    for way, taken in histories.items():
        request = "POST", f"/v1/filter?format=arrow{way}", *with_file(model, body)
        timing = servers[0].timed(rows, kernel.learning + taken, rows, *request)
        yield f"`/v1/filter{way.replace('&', '?')}`, {kind}", timing
    for server in servers:
        timed, once = partial(server.timed, rows), partial(server.timed, rows, repeat=seconds)
        later, earlier = count(times[-1] + 1), count(times[-few] + 0.25, 0.125)
        post, future = ("POST", f"{S}/measurements"), arrow(pl.DataFrame({"t": ahead}))
        jobs = {"creating": timed(0, 1, "PUT", lambda: f"{S}-{token_hex()}", model)}
        server.call("PUT", S, model)
        jobs["an upload"] = once(whole, rows, *post, body, ARROW)
        jobs["its retry"] = timed(kernel.bare, rows, *post, body, ARROW)
        for path, floor in reads.items():
            jobs[f"`GET …{_without_sizes(path)}`"] = timed(*floor, "GET", S + path)
        jobs["`predict`"] = timed(
            forecast, steps, "POST", f"{S}/predict?format=arrow", future, ARROW
        )
        jobs["`decide`"] = timed(0, 1, "POST", f"{S}/decide", question)
        jobs["a post"] = timed(row, 1, *post, partial(_at, reading, later))
        late = partial(_at, reading, earlier)
        jobs["a late row"] = timed(row * (few + chunk), few + chunk, *post, late)
        jobs["`learn`"] = once(whole, rows, "POST", f"{S}/learn")
        jobs["deleting a row"] = once(whole, rows, "DELETE", f"{S}/measurements?to={times[0]}")
        jobs["a new model"] = once(
            whole, rows, "PUT", f"{S}?replace=true", model | {"outlier_z": 6}
        )
        jobs["deleting"] = once(kernel.bare, rows, "DELETE", S)
        yield from ((f"{what}, {kind}, {server.name}", timing) for what, timing in jobs.items())


def _at(reading, times):
    return reading | {"t": next(times)}


def _without_sizes(path):
    route, _, query = path.partition("?")
    keys = [pair.partition("=")[0] for pair in query.split("&") if pair and pair != "format=arrow"]
    return route + "?" * bool(keys) + "&".join(keys)


def _written(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def format_jobs(servers, rows):
    """The filter is the cheapest, and its time is part of the floor."""
    kernel, server = Kernel(PLAIN, rows), servers[0]
    dated = kernel.frame.with_columns(pl.from_epoch("t").dt.replace_time_zone("UTC"))
    text, read_csv = _written(dated.write_csv), partial(pl.read_csv, try_parse_dates=True)
    named = _written(dated.with_row_index("reading_id").write_csv)
    inputs = {
        "JSON rows": (JSON, _written(dated.write_json), pl.read_json),
        "JSON columns": (JSON, columns(dated).encode(), pl.read_json),
        "NDJSON": (NDJSON, _written(dated.write_ndjson), pl.read_ndjson),
        "CSV": (CSV, text, read_csv),
        "gzipped CSV": (CSV, gzip.compress(text, 1), read_csv),
        "CSV with ids": (CSV, named, read_csv),
        "Arrow": (ARROW, arrow(dated), pl.read_ipc_stream),
        "Parquet": (PARQUET, parquet(dated), pl.read_parquet),
    }
    for what, (media, body, read) in inputs.items():
        reading = best(partial(read, body))
        request = "POST", "/v1/filter?rows=false", *with_file(PLAIN, body, media)
        yield f"{what} in", server.timed(rows, reading + kernel.bare, rows, *request)
    describing = best(lambda: read_csv(text).select(pl.all().n_unique()))
    yield "`/v1/columns`", server.timed(rows, describing, rows, "POST", "/v1/columns", text, CSV)
    server.call("PUT", S, PLAIN)
    server.call("POST", f"{S}/measurements", arrow(dated), ARROW)
    history = pl.read_ipc_stream(server.call("GET", f"{S}/history?format=arrow"))
    for name in BY_NAME:
        write = getattr(history, "write_ipc_stream" if name == "arrow" else f"write_{name}")
        floor, path = best(partial(_written, write)), f"{S}/history?format={name}&limit={rows}"
        # A page of JSON is capped.
        share = (
            min(1, len(json.loads(server.call("GET", path))["rows"]) / rows)
            if name == "json"
            else 1
        )
        floor, needs = share * (floor + kernel.recorded), round(share * rows)
        yield f"`{name}` out", server.timed(rows, floor, needs, "GET", path)
    server.call("DELETE", S)


def _points(rows):
    rng = np.random.default_rng(rows)
    x, z = rng.uniform(0, 5, rows), rng.normal(size=rows) + 4 * (rng.random(rows) < 0.4)
    return pl.DataFrame({"x": x, "z": z, "y": 2 * np.exp(0.2 * x) + rng.normal(0, 0.2, rows)})


def fit_jobs(servers, what, document, rows):
    spec, frame, models = parse_fit(document), _points(rows), []
    x = spec.features(frame.select(spec.columns).to_numpy(order="c"))
    sample = Sample(x, frame["y"].to_numpy(writable=True))
    fitting = best(lambda: models.append(spec.fit(sample, lambda: None))) * (1 + spec.refits(rows))
    request = with_file(document, body := arrow(frame))
    yield f"a fit, {what}", servers[0].timed(rows, fitting, rows, "POST", "/v1/fits", *request)
    for server in servers:
        stored = server.timed(rows, fitting, rows, "PUT", F, *request, repeat=seconds)
        yield f"a stored fit, {what}, {server.name}", stored
        if server is servers[0] and (spec.targets or type(spec).table is not FitSpec.table):
            predict = partial(spec.curve if spec.targets else spec.table, models[0])
            floor = best(lambda: [predict(x[k : k + 4096]) for k in range(0, rows, 4096)])  # noqa: B023
            path = f"{F}/predict?format=arrow"
            yield f"`predict`, {what}", server.timed(rows, floor, rows, "POST", path, body, ARROW)
        server.call("DELETE", F)


def command_jobs(servers, folder, rows):
    kernel, source, out = Kernel(PLAIN, rows), folder / "survey.csv", folder / "out.csv"
    kernel.frame.write_csv(source)
    run = partial(subprocess.run, cwd=ROOT, check=True, capture_output=True)
    empty = seconds(partial(run, [sys.executable, "-c", "import numba, polars, pydantic"]))

    def timed(floor, *arguments):
        return Timing(seconds(partial(run, [*ESTIMAND, *arguments])), empty + floor, rows, rows)

    reading, line = best(partial(pl.read_csv, source)), {"kind": "linear", "target": "y"}
    filtering = timed(reading + kernel.recorded, "filter", json.dumps(PLAIN), source, "-o", out)
    writing = best(partial(pl.read_csv(out).write_csv, out))
    yield "`estimand filter`", filtering._replace(floor=filtering.floor + writing)
    yield "`estimand fit`", timed(reading, "fit", json.dumps(line | {"inputs": ["t"]}), source)
    for server in servers:
        server.call("PUT", S, PLAIN)
        url, saved = f"http://127.0.0.1:{server.port}", folder / f"{server.name}{rows}.db"
        sending = timed(reading + kernel.bare, "send", "survey", source, "--url", url)
        yield f"`estimand send`, {server.name}", sending
        yield (
            f"`estimand backup`, {server.name}",
            timed(0, "backup", saved, "--store", server.store),
        )
        server.call("DELETE", S)
    yield "`estimand copy`", timed(0, "copy", saved, folder / f"copy{rows}.db")


def every(servers, folder):
    """Each group's name, its jobs, and its large size."""
    for model in map(example, KINDS.values()):
        rows = min(LARGE, int(FILTER_SECONDS * FEW / Kernel(model, FEW).recorded))
        yield model["kind"], partial(model_jobs, servers, model), rows
    yield "formats", partial(format_jobs, servers), LARGE
    for document in map(example, [*FIT_KINDS.values(), *POSTERIORS.values()]):
        spec, rows = parse_fit(document), LARGE
        while rows > 500 and spec.seconds(rows) * (1 + spec.refits(rows)) > FIT_SECONDS:
            rows //= 2
        what = f"`{document.get('method', document['kind'])}`"
        yield document["kind"], partial(fit_jobs, servers, what, document), rows
    yield "commands", partial(command_jobs, servers, folder), LARGE
