"""The survey's jobs on readings. Each takes a number of rows, and yields names and timings."""

import gzip
import io
import json
import subprocess
import sys
from functools import partial
from itertools import count
from secrets import token_hex

import numpy as np
import polars as pl
from line_protocol_parser import parse_line

from benchmarks.report import seconds
from benchmarks.stalls import columns, parquet
from benchmarks.survey_timing import (
    HORIZON,
    LARGE,
    PLAIN,
    Kernel,
    Timing,
    best,
    label,
    methods,
    with_file,
)
from benchmarks.volume import arrow
from service.schemas.models import KINDS
from service.tables.formats import ARROW, BY_NAME, CSV, JSON, NDJSON, PARQUET
from tests.server import ESTIMAND, ROOT

# But for `level`, the large size is at most what the kernel gets through in these seconds.
FILTER_SECONDS = 0.05
FEW, EACH = 1000, 100  # rows: of a recent history, and of each session of a fleet
S = "/v1/sessions/survey"


def model_jobs(servers, model, rows):
    kernel, kind = Kernel(model, rows), label(model)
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
        "/events": (0, 1),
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


def fleet_jobs(servers, rows):
    kernel, sessions, name = Kernel(PLAIN, rows), max(rows // EACH, 1), f"survey{rows}"
    fleet = f"/v1/models/{name}"
    frame = kernel.frame.with_columns(session=pl.row_index() % sessions)
    body, few = arrow(frame), "&".join(f"session={key}" for key in range(min(sessions, 4)))
    newest = frame.drop_nulls().tail(sessions).with_columns(pl.col("t") + 3 * rows)
    lines = "\n".join(f"{name},id={key} y={y} {t}" for y, t, key in newest.iter_rows()).encode()
    request = "POST", "/v1/filter?format=arrow&by=session", *with_file(PLAIN, body)
    yield "`/v1/filter?by=`", servers[0].timed(rows, kernel.recorded, rows, *request)
    # No kernel's time shows in a table of states, whose floor is to write it as text.
    listing, row = best(newest.write_csv), kernel.bare / rows
    parsing = best(lambda: list(map(parse_line, lines.decode().splitlines())))
    reads = {
        "": (0, 1),
        "/state?format=csv": (listing, sessions),
        "/history?format=arrow": (kernel.recorded, rows),
        "/forecast?format=arrow": (10 * sessions * kernel.recorded / rows, sessions),
        f"/crossing?above=1e9&horizon={HORIZON}&{few}": (min(sessions, 4) * kernel.sampling(), 1),
        "/metrics": (listing, sessions),
    }
    for server in servers:
        timed, once = partial(server.timed, rows), partial(server.timed, rows, repeat=seconds)
        post = "POST", f"{fleet}/measurements", body, ARROW
        jobs = {"storing a model": once(0, 1, "PUT", fleet, PLAIN)}
        jobs["a fleet's upload"] = once(kernel.bare, rows, *post)
        jobs["a fleet's retry"] = once(kernel.bare, rows, *post)
        for path in ("/api/v2/write", "/write"):
            write = "POST", f"{path}?precision=s", lines, "text/plain"
            what = f"`{path}`" + (" of a retry" if path == "/write" else "")
            jobs[what] = server.timed(
                sessions, parsing + row * sessions, sessions, *write, repeat=seconds
            )
        for path, floor in reads.items():
            jobs[f"a fleet's `GET …{path.partition('?')[0]}`"] = timed(*floor, "GET", fleet + path)
        jobs["a fleet's `events`"] = timed(listing, sessions, "GET", f"{fleet}/events?all=true")
        for kind in ("sessions", "models", "fits", "classifiers"):
            jobs[f"`GET /v1/{kind}`"] = timed(0, 1, "GET", f"/v1/{kind}?limit=100")
        # It is made once, at the first request.
        server.call("GET", "/openapi.json")
        for path in ("/", "/docs", "/openapi.json", "/metrics", "/ping"):
            jobs[f"`GET {path}`"] = timed(0, 1, "GET", path)
        jobs["`/query`"] = timed(0, 1, "POST", "/query?q=CREATE+DATABASE+survey")
        server.call("PUT", "/v1/models/spare", PLAIN)
        jobs["deleting a model"] = once(0, 1, "DELETE", "/v1/models/spare")
        yield from ((f"{what}, {server.name}", timing) for what, timing in jobs.items())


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
    for spec in KINDS.values():
        for place, model in enumerate(methods(spec)):
            rows = min(LARGE, int(FILTER_SECONDS * FEW / Kernel(model, FEW).recorded))
            rows = LARGE if model["kind"] == "level" else rows
            yield model["kind"], partial(model_jobs, servers[:1] if place else servers, model), rows
    yield "formats", partial(format_jobs, servers), LARGE
    yield "commands", partial(command_jobs, servers, folder), LARGE
    # Last, since its sessions stay, and a backup would hold them.
    yield "fleets", partial(fleet_jobs, servers), LARGE // 2
