"""Times for rows that have none, the same on every run, so that the service knows a repeat."""

import json

from service.cli.client import Client
from service.cli.local import UNLIMITED
from service.cli.process import Misuse
from service.errors import Invalid, shown
from service.readings import DAY, SECOND, Readings
from service.schemas.queries import TableQuery
from service.sessions.duplicates import unseen
from service.sessions.engine import Engine
from service.sessions.snapshot import numbered
from service.tables.formats import ARROW, Upload
from service.tables.intake import read_readings
from service.tables.times import parse_time, seconds_text


def start_of(after: str | None) -> int:
    try:
        return parse_time(after or 0, SECOND, None)[0]
    except ValueError as error:
        raise Misuse(f"argument --after: {shown(after)} {error}") from None


def _stored(client: Client, path: str, engine: Engine, first: int, last: int) -> Readings:
    span = {"from": seconds_text(first), "to": seconds_text(last), "format": "arrow"}
    body = client.call("GET", f"{path}/measurements", params=span).content
    table, query = Upload(body, ARROW).table(UNLIMITED), TableQuery.model_validate({"time": "t"})
    return read_readings(table, engine.layout, query, None).readings


def _agrees(
    client: Client, path: str, engine: Engine, rows: Readings, start: int, size: int
) -> bool:
    """Whether these are just the rows that the session has after `start`, up to their end."""
    for first in range(0, len(rows), size):
        some = rows[first : first + size]
        stored = _stored(client, path, engine, start + 1, start := some.times.item(-1))
        if len(stored) != len(some) or len(unseen(some, stored, engine.layout)):
            return False
    return True


def with_numbers(
    client: Client, path: str, engine: Engine, rows: Readings, start: int, now: int, size: int
) -> Readings:
    """Numbered on from `start`. What the session has after that must be the first of these rows."""
    rows = numbered(rows, start, engine.clock.step)
    if rows.times[-1] > now + DAY:
        raise Invalid(
            "The rows have no time, and at the model's step they would reach more than a day "
            "ahead of the clock. Add a column t."
        )
    # As a float, a time could lose its last digits.
    newest = json.loads(client.call("GET", f"{path}/state").content, parse_float=str)["t"]
    if newest is None:
        return rows
    sent = rows.between(start, parse_time(newest, SECOND, None)[0])
    if not _agrees(client, path, engine, sent, start, size):
        raise Invalid(
            f"The rows have no time, and the session has others, up to time {newest}. If none of "
            f"this file has been sent, add it after those with --after {newest}. To finish "
            "sending it, give the --after that it had before."
        )
    return rows
