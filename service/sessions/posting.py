"""One post of measurements: from its body to a change and its answer."""

import hashlib
from typing import Any, NamedTuple

import orjson

from service.errors import Invalid
from service.readings import DAY, LATEST
from service.schemas.queries import PostQuery
from service.sessions import retention, timeline
from service.sessions.budget import Budget
from service.sessions.engine import Engine
from service.sessions.log import Log
from service.sessions.snapshot import Snapshot
from service.sessions.timeline import Added, Arrival, Change
from service.settings import Settings
from service.store.records import Receipt
from service.store.view import View
from service.tables.formats import JSON, Upload
from service.tables.intake import Intake, read_readings
from service.tables.output import encode
from service.tables.table import check_size

_LARGEST_RECEIPT = 256 * 2**20


class Post(NamedTuple):
    upload: Upload
    query: PostQuery
    key: str | None  # Idempotency-Key
    now: int

    def _hash(self, settings: Settings) -> bytes:
        # Unpacked, since gzip writes the time into each retry.
        digest = hashlib.sha256(self.upload.unpacked(settings))
        digest.update(self.query.model_dump_json(exclude_defaults=True).encode())
        return digest.digest()

    def earlier_answer(self, snapshot: Snapshot, view: View, settings: Settings) -> bytes | None:
        receipt = view.receipt(snapshot.session.id, self.key or "", self.now)
        if receipt is not None and receipt.request != self._hash(settings):
            raise Invalid(
                "This Idempotency-Key came with another body or query in the last 24 hours. "
                "Use a new key for each new request."
            )
        return None if receipt is None else receipt.answer

    def read(self, engine: Engine, settings: Settings) -> Intake:
        table = self.upload.table(settings, engine.layout.words)
        check_size(table.rows, engine.layout.labels, settings)
        return read_readings(table, engine.layout, self.query, self.now)

    def arrival(self, intake: Intake, old: Snapshot, budget: Budget) -> Arrival:
        rows, by_server = old.timed(intake, self.now)
        if self.query.rows:
            budget.hold(len(rows) * old.engine.width)
        stamped = rows.times.item(0) if by_server else 0
        rows = rows.by_time()
        if old.session.folded is not None:
            rows = rows.between(old.session.folded + 1, LATEST)
        if old.engine.retain:
            rows = retention.stamped(rows, self.now)
        return Arrival(rows, intake.dates or by_server, stamped, self.query.rows, self.now)

    def apply(
        self, intake: Intake, old: Snapshot, view: View, budget: Budget
    ) -> tuple[Change, bytes]:
        arrival = self.arrival(intake, old, budget)
        added = timeline.append(old, arrival, budget)
        if added is None and old.session.count == 0 and old.engine.learners:
            added = timeline.first_upload(old, arrival, view, budget)
        elif added is None:
            added = timeline.insert(old, arrival, view, budget)
        elif added.accepted:
            rows, start = arrival.rows, arrival.rows.times.item(0)
            added = added._replace(log=Log(view, old.session.id, rows, (start, LATEST)))
        added = timeline.with_learning(added, budget, arrival.record)
        return self.answered(intake, old, len(arrival.rows), added, budget.settings)

    def answered(
        self, intake: Intake, old: Snapshot, unexpired: int, added: Added, settings: Settings
    ) -> tuple[Change, bytes]:
        """The answer, and the change with its receipt, so that the two commit together."""
        (new, write), accepted, late, replay, _ = added
        fields: dict[str, Any] = {
            "accepted": accepted,
            "duplicates": unexpired - accepted,
            "late": late,
            "outliers": replay.outliers if replay else 0,
            "ignored_columns": list(intake.unused),
            **intake.counts,
            "state": orjson.Fragment(new.state),
        }
        if new.engine.retain or new.session.folded is not None:
            fields["expired"] = len(intake.readings) - unexpired
        if new.engine is not old.engine:
            fields["learned"] = new.engine.learned
        if not self.query.rows:
            answer = orjson.dumps(fields)
        elif replay is None:
            answer = orjson.dumps({**fields, "rows": []})
        else:
            answer = b"".join(encode(new.run(replay).history(), JSON, fields))
        if self.key is None:
            return added.change, answer
        if len(answer) > _LARGEST_RECEIPT:
            raise Invalid(
                "An answer over 256 MiB cannot be kept for a retry. Leave out ?rows=true."
            )
        receipt = Receipt(self.key, self._hash(settings), answer, self.now + DAY)
        return Change(new, write._replace(receipt=receipt)), answer
