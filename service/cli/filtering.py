"""`estimand filter`: `POST /v1/filter`, from a file to a file."""

import time
from pathlib import Path

from service.cli.local import UNLIMITED, check_source, kernels, read_source, read_spec, say_unread
from service.cli.outputs import Output, check_apart, json_text, written
from service.cli.pictures import Picture
from service.cli.process import Misuse, aside, stoppable
from service.cli.terminal import progress
from service.schemas.queries import FilterQuery
from service.sessions.batch import Filtered, Filtering
from service.sessions.budget import Budget
from service.sessions.engine import Engines
from service.tables.formats import BY_NAME, CSV, JSON, NDJSON, media_of_file
from service.tables.output import encode


def _media(out: Output, query: FilterQuery) -> str:
    media = BY_NAME[query.format] if query.format else media_of_file(out.name)
    if not query.rows:
        if media not in (None, JSON):
            raise Misuse("with --no-rows there is no table to format. OUT is JSON")
        return JSON
    if media is None and (suffix := Path(out.name.lower().removesuffix(".gz")).suffix):
        raise Misuse(f"no format has the suffix {suffix}. Use another, or give --format")
    if out.on_screen and media not in (None, CSV, JSON, NDJSON):
        raise Misuse(f"{query.format} is not for a terminal. Give -o OUT")
    return media or CSV


def _keeps_all(job: Filtering) -> bool:
    """Whether the whole result has every reading of the table, and so may take its place."""
    engine, intake = job.engine, job.intake
    measured = set(intake.readings.names) <= set(engine.layout.channels)
    exact = not (engine.clock.grid and intake.timed) and not any(intake.counts.values())
    # A row with neither a time nor a value is skipped, whatever its other columns hold.
    every_row = all(len(column) == len(intake.readings) for column in job.others.values())
    return measured and exact and every_row


def _run(job: Filtering, budget: Budget) -> Filtered:
    with progress("Filtering", len(job.intake.readings)) as advance:
        return job.run(budget, advance)


def _write(out: Output, found: Filtered, media: str) -> None:
    assert found.frame is not None
    pieces = encode(found.frame, media, found.summary)
    if out.streamed:
        # Rows on their way to the screen would be mixed with the progress.
        out.write(pieces)
        return
    with progress("Writing"):
        out.write(pieces)


def filter_command(
    spec: str,
    source: str,
    query: FilterQuery,
    output: str = "-",
    summary: str | None = None,
    plot: str | None = None,
    input_format: str | None = None,
) -> None:
    check_source(source)
    whole = query.rows and query.max_points is None
    outputs = {"OUT": output, "--summary": summary, "--plot": plot}
    check_apart(outputs | {"SPEC": spec})
    if source != "-":
        check_apart(outputs | {"IN": source} | ({"OUT": None} if whole else {}))
    out, brief = Output(output), None if summary is None else Output(summary)
    media, picture = _media(out, query), None if plot is None else Picture(plot)
    asked = query
    if picture and not query.rows:
        asked = query.model_copy(update={"rows": True, "max_points": Picture.POINTS})

    def work() -> None:
        engine, budget = Engines(UNLIMITED).requested(read_spec(spec)), Budget(UNLIMITED)
        table = read_source(source, input_format, engine.layout.words)
        with progress("Reading"):
            job = Filtering.of(engine, table, asked, time.time_ns(), budget)
        del table
        if source != "-" and not _keeps_all(job):
            check_apart({"OUT": output, "IN": source}, ", and the result lacks some of IN")
        say_unread(engine, job.intake)
        found, keys = _run(job, budget), job.keys
        thinned = found.frame is not None and len(found.frame) < len(job.intake.readings)
        del job
        if picture:
            from service.cli.pictures.filters import draw

            picture.save(lambda figure: draw(figure, engine, found, keys, thinned))
        if brief:
            brief.write(json_text(found.summary))
        if query.rows:
            _write(out, found, media)
        else:
            out.write(json_text(found.summary))

    with stoppable(), written(out, brief, picture), kernels():
        aside(work)
