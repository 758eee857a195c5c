"""One post of measurements: from its body to a change and its answer."""

import hashlib
from typing import Any, NamedTuple

import orjson

from service.errors import Invalid
from service.readings import DAY, LATEST
from service.schemas.queries import PostQuery, TableQuery
from service.sessions import retention, timeline
from service.sessions.budget import Budget
from service.sessions.engine import Engine
from service.sessions.snapshot import Snapshot
from service.sessions.timeline import Added, Arrival, Change
from service.settings import Settings
from service.store.records import Receipt
from service.store.view import View
from service.tables.formats import JSON, Upload
from service.tables.intake import Intake, read_readings
from service.tables.json_text import parse_json
from service.tables.lone_row import read_lone_row
from service.tables.output import encode
from service.tables.table import check_size
from service.tally import Counts

_LONG = 2**18  # bytes
_LARGEST_RECEIPT = 256 * 2**20


class Post(NamedTuple):
    upload: Upload
    query: TableQuery
    key: str | None  # Idempotency-Key
    now: int

    @property
    def rows(self) -> bool:
        """Whether the answer has history rows."""
        return isinstance(self.query, PostQuery) and self.query.rows

    @property
    def long(self) -> bool:
        """Whether storing it could hold up others' commits."""
        return len(self.upload.body) > _LONG

    def _hash(self, settings: Settings) -> bytes:
        # Unpacked, since gzip writes the time into each retry.
        digest = hashlib.sha256(self.upload.unpacked(settings))
        digest.update(self.query.model_dump_json(exclude_defaults=True).encode())
        return digest.digest()

    def earlier_answer(self, owner: int, view: View, settings: Settings) -> bytes | None:
        """`owner` is the id of the session or stored model."""
        receipt = view.receipt(owner, self.key or "", self.now)
        if receipt is not None and receipt.request != self._hash(settings):
            raise Invalid(
                "This Idempotency-Key came with another body or query in the last 24 hours. "
                "Use a new key for each new request."
            )
        return None if receipt is None else receipt.answer

    def read(self, engine: Engine, settings: Settings, keys: tuple[str, ...] = ()) -> Intake:
        upload, layout = self.upload, engine.layout
        if upload.small and upload.body and not keys:
            document = parse_json(bytes(upload.body), settings)
            if intake := read_lone_row(document, layout, self.query, self.now):
                check_size(1, len(document), settings)
                return intake
        table = upload.table(settings, layout.words, keys)
        check_size(table.rows, layout.labels, settings)
        return read_readings(table, layout, self.query, self.now, keys)

    def arrival(self, intake: Intake, old: Snapshot, budget: Budget) -> Arrival:
        arrival = arrival_of(intake, old, self.now)
        if not self.rows:
            return arrival
        budget.hold(len(intake.readings) * old.engine.width)
        return arrival._replace(record=True)

    def apply(self, intake: Intake, old: Snapshot, view: View, budget: Budget) -> Posted:
        arrival = self.arrival(intake, old, budget)
        added = timeline.add(old, arrival, view, budget)
        return self.answered(intake, old, len(arrival.rows), added, budget.settings)

    def answered(
        self, intake: Intake, old: Snapshot, unexpired: int, added: Added, settings: Settings
    ) -> Posted:
        """The answer, and the change with its receipt, so that the two commit together."""
        (new, write), replay, counts = added.change, added.replay, counts_of(added, unexpired)
        fields: dict[str, Any] = {
            "accepted": counts.accepted,
            "duplicates": counts.duplicates,
            "late": counts.late,
            "outliers": counts.outliers,
            "ignored_columns": list(intake.unused),
            **intake.counts,
            "state": orjson.Fragment(new.state),
        }
        if new.engine.retain or new.session.folded is not None:
            fields["expired"] = len(intake.readings) - unexpired
        if new.engine is not old.engine:
            fields["learned"] = new.engine.learned
        if not self.rows:
            answer = orjson.dumps(fields)
        elif replay is None:
            answer = orjson.dumps({**fields, "rows": []})
        else:
            answer = b"".join(encode(new.run(replay).history(), JSON, fields))
        if self.key is None:
            return Posted(added.change, answer, counts)
        receipt = self.receipt(answer, settings)
        return Posted(Change(new, write._replace(receipt=receipt)), answer, counts)

    def receipt(self, answer: bytes, settings: Settings) -> Receipt:
        if len(answer) > _LARGEST_RECEIPT:
            raise Invalid(
                "An answer over 256 MiB cannot be kept for a retry. Leave out ?rows=true."
            )
        return Receipt(self.key or "", self._hash(settings), answer, self.now + DAY)


class Posted(NamedTuple):
    change: Change
    answer: bytes
    counts: Counts


def arrival_of(intake: Intake, old: Snapshot, now: int) -> Arrival:
    rows, by_server = old.timed(intake, now)
    stamped = rows.times.item(0) if by_server else 0
    rows = rows.by_time()
    if old.session.folded is not None:
        rows = rows.between(old.session.folded + 1, LATEST)
    if old.engine.retain:
        rows = retention.stamped(rows, now)
    return Arrival(rows, intake.dates or by_server, stamped, False, now)


def counts_of(added: Added, unexpired: int) -> Counts:
    outliers = added.replay.outliers if added.replay else 0
    return Counts(added.accepted, unexpired - added.accepted, added.late, outliers)
