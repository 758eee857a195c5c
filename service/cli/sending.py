"""`estimand send`: a table is read here as one, and uploaded as readings that may be repeated."""

import time
from collections import Counter
from typing import Any

import numpy as np
import orjson

from service.cli.chunks import Shipment, usual_size
from service.cli.client import Client, Refused, connected, path_of
from service.cli.local import UNLIMITED, check_source, kernels, read_source, say_unread
from service.cli.numbering import start_of, with_numbers
from service.cli.outputs import Output, json_text
from service.cli.process import Misuse, stoppable
from service.cli.terminal import progress, say, say_skipped
from service.errors import CannotStart, Invalid, listed, shown
from service.fleets.fleet import SESSION, Batch, Delivery, Fleet
from service.fleets.names import invalid_names, named_rows
from service.schemas.queries import TableQuery
from service.schemas.values import check_name
from service.sessions.engine import Engines
from service.store.records import StoredModel
from service.tables.groups import group_values
from service.tables.intake import Intake, read_readings

_UNTIMED = "The rows have no time, so a second run could not tell which of them had arrived. "
_UNTIMED += "Add a column t, or name the time column with ?time=."


def _model(client: Client, path: str, name: str, fleet: bool) -> Fleet:
    """As the service built it. A session's has no `by`."""
    try:
        model = client.json("GET", path, "model")["model"]
    except Refused as error:
        if not str(error).startswith(("There is no session", "There is no model")):
            raise
        noun, other = ("stored model", "") if fleet else ("session", " For a fleet, add --fleet.")
        raise CannotStart(
            f"There is no {noun} {shown(name)}. Create it with PUT {client.url}{path}.{other}"
        ) from None
    keys = orjson.dumps(model.pop("by", [])).decode()
    stored = StoredModel(0, 0, name, orjson.dumps(model).decode(), keys)
    return Fleet(stored, Engines(UNLIMITED), "")


def _for_fleet(fleet: Fleet, intake: Intake) -> tuple[Shipment, list[str]]:
    """Also the columns that nothing uses."""
    names, unused = named_rows(fleet, intake)
    batch = Batch.of(Delivery(fleet, names, *intake[:3]), UNLIMITED)
    for place, fault in invalid_names(batch.names).items():
        raise Invalid(f"Session {shown(batch.names[place])}: {fault}")
    assert intake.readings.tags is not None
    places = intake.readings.tags.searchsorted(np.asarray(batch.rows.tags))
    used = [heading for heading in intake.unused if heading not in unused]
    keys = {key: group_values(intake, key, True)[1].gather(places) for key in used}
    return Shipment(batch.names, batch.rows, batch.bounds, intake.dates, keys), unused


def _upload(
    client: Client, path: str, shipment: Shipment, size: int
) -> tuple[Counter[str], set[str]]:
    """The answers' counts, and the sessions whose rows took several requests."""
    counts, split, start, total = Counter(accepted=0, duplicates=0), set(), 0, len(shipment.rows)
    with progress("Sending", total) as advance:
        while start < total:
            stop = shipment.end_of(start, size)
            try:
                request = shipment.request(start, stop)
                answer = client.json("POST", f"{path}/measurements", "accepted", **request)
            except CannotStart as error:
                size = max((stop - start) // 2, 1)
                too_large = isinstance(error, Refused) and error.status == 413
                if too_large and shipment.end_of(start, size) < stop:
                    continue
                message = shipment.in_table(str(error), start).replace(" Nothing was changed.", "")
                raise CannotStart(
                    f"{message} {start:,} of {total:,} rows are known to be stored. "
                    "It is safe to run this again."
                ) from None
            counts.update({key: answer[key] for key in (*counts, "expired") if key in answer})
            if shipment.bounds[place := shipment.bounds.searchsorted(stop)] != stop:
                split.add(shipment.sessions[place - 1])
            advance(stop - start)
            start = stop
    return counts, split


def _learn(client: Client, shipment: Shipment, split: set[str]) -> None:
    """One upload learns from its newest rows if it is most of its session. Chunks must ask."""
    with progress("Learning"):
        for name, rows in zip(shipment.sessions, np.diff(shipment.bounds), strict=True):
            path = path_of("sessions", name)
            if name in split and 2 * rows >= client.json("GET", f"{path}/state", "count")["count"]:
                try:
                    client.call("POST", f"{path}/learn")
                except Refused as error:
                    if error.status != 422:
                        raise
                    say(f"Session {shown(name)} has its rows, but could not learn again: {error}")


def send_command(
    name: str,
    source: str,
    query: TableQuery,
    url: str,
    retries: int,
    fleet: bool = False,
    after: str | None = None,
    chunk_rows: int | None = None,
    input_format: str | None = None,
) -> None:
    check_source(source)
    try:
        path, start = path_of("models" if fleet else "sessions", check_name(name)), start_of(after)
    except ValueError as error:
        raise Misuse(f"argument SESSION: {error}") from None
    if chunk_rows == 0:
        raise Misuse("argument --chunk-rows: give at least 1")
    with stoppable(), connected(url, retries) as client, kernels():
        model = _model(client, path, name, fleet)
        engine, keys = model.engine, (*model.by, SESSION) * fleet
        table, now = read_source(source, input_format, engine.layout.words, keys), time.time_ns()
        with progress("Reading"):
            intake = read_readings(table, engine.layout, query, now, keys)
        del table
        rows, unused = intake.readings, list(intake.unused)
        size = chunk_rows or usual_size(engine, rows, len(model.by) or fleet)
        if intake.timed and after is not None:
            raise Invalid("The rows have their own times. Leave out --after.")
        if len(rows) and not intake.timed:
            if fleet or not engine.clock.numbers_rows:
                raise Invalid(_UNTIMED + " Or give the model a step." * (not fleet))
            rows = with_numbers(client, path, engine, rows, start, now, size)
        if fleet:
            shipment, unused = _for_fleet(model, intake)
        else:
            shipment = Shipment([name], rows.by_time(), np.array([0, len(rows)]), intake.dates, {})
        say_unread(engine, intake)
        if unused:
            say(f"Left out the column(s) {listed(unused)}, which the model does not read.")
        counts, split = _upload(client, path, shipment, size)
        say_skipped(counts)
        if engine.learners:
            _learn(client, shipment, split)
        answer: dict[str, Any] = {**counts, "ignored_columns": unused, **intake.counts}
        if fleet:
            answer["sessions"] = len(shipment.sessions)
        else:
            session = client.json("GET", path, "state")
            answer |= {key: session[key] for key in ("state", "learned")}
        Output("-").write(json_text(answer))
