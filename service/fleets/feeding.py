"""One attempt at a request that feeds fleets: from batches of rows to the writes of one commit."""

import time
from collections.abc import Sequence

import numpy as np

from estimators.arrays import Flags, Ints
from estimators.learning.series import LEAST_READINGS
from service.errors import Conflict, Invalid, Problem, shown
from service.fleets import crowd
from service.fleets.fleet import Batch
from service.fleets.names import invalid_names
from service.sessions import heads, timeline
from service.sessions.budget import Budget, Overdue
from service.sessions.engine import BadRow
from service.sessions.loading import Loader
from service.sessions.posting import arrival_of, counts_of
from service.sessions.snapshot import Snapshot
from service.store.records import AnyWrite, Entry
from service.store.view import View
from service.tables.intake import Intake
from service.tally import Counts

# Sessions are taken this many at a time, or fewer if their carries would pass so many numbers.
_CHUNK, _CHUNK_NUMBERS = 4096, 2**22
# Sessions whose rows are mostly new learn within the request, for this share of its time limit.
_LEARNING_SHARE = 0.25
_STUCK = (
    "Its session would take too long to reach that time. Check the device's clock, and delete any "
    "reading whose time is wrong."
)
# Among other sessions' lines, one row may take this share.
_ROW_SHARE = 1 / 32
_TWICE = "Two models would give their sessions this name. Rename one of them."
_FOREIGN = (
    "It exists, and does not follow this model. Delete it, or have it follow: "
    'PUT {"model": name} to it, with ?replace=true.'
)


class Feeding:
    """If `lenient`, a row or a session that cannot be taken is left out, and the others go on."""

    def __init__(self, loader: Loader, view: View, budget: Budget, now: int, lenient: bool) -> None:
        self._loader, self._view, self._budget = loader, view, budget
        self._now, self._lenient = now, lenient
        self._learns_until = time.monotonic() + _LEARNING_SHARE * budget.settings.max_seconds
        self._bytes, self._room = 0, budget.settings.session_bytes // 4
        self.writes: list[AnyWrite] = []
        self.counts, self.sessions, self.created, self.expired = Counts(), 0, 0, 0
        self.refused: dict[str, str] = {}
        self.bad_rows: dict[int, str] = {}  # by number, why they were left out
        self.due: list[str] = []  # these have learning to do
        self.kept: list[Snapshot] = []  # these are worth keeping in memory
        # These must catch up first. If there are any, the rest of the outcome is void.
        self.behind: list[str] = []

    def take(self, batches: Sequence[Batch]) -> None:
        seen: set[str] = set()
        for batch in batches:
            batch = self._checked(batch._replace(fleet=batch.fleet.as_in(self._view)), seen)
            engine = batch.fleet.engine
            self._budget.afford(len(batch.rows) * engine.filter.row_cost)
            size = max(1, min(_CHUNK, _CHUNK_NUMBERS // len(engine.filter.start().numbers)))
            for start in range(0, len(batch.names), size):
                self._budget.afford()
                self._chunk(batch.span(start, start + size))
            if len(batches) > 1:
                seen.update(batch.names)

    def _refuse(self, name: str, error: Problem) -> None:
        if not self._lenient:
            raise type(error)(f"Session {shown(name)}: {error}")
        self.refused[name] = str(error)

    def _checked(self, batch: Batch, seen: set[str]) -> Batch:
        if seen.isdisjoint(batch.names):
            return batch
        for name in seen.intersection(batch.names):
            self._refuse(name, Invalid(_TWICE))
        return batch.only(np.flatnonzero([name not in seen for name in batch.names]))

    def _hold(self, size: int) -> None:
        """Count bytes that wait for the commit."""
        self._bytes += size
        self._budget.hold(self._bytes // 8)

    def _chunk(self, batch: Batch) -> None:
        fleet, view = batch.fleet, self._view
        known, stored = view.heads(batch.names, fleet.tag)
        new, apart = self._others(batch, known)
        if self.behind:
            return
        members = crowd.Members.of(fleet, new, known, stored)
        ids = dict(zip(new, members.fixed[:, heads.ID].tolist(), strict=False))
        members = members.at(~self._repeated(batch, members))
        eager = self._eager(batch, members)
        done = self._one_by_one(batch, members.places[eager], ids, learning=True)
        eager[np.flatnonzero(eager)[done:]] = False
        members = members.at(~eager)
        left = members.places
        if fleet.packed is not None and batch.rows.ids is None:
            write, left, rows, outliers, due = crowd.extend(batch, members, view, self._now)
            if write is not None:
                self._hold(
                    sum(map(len, write.heads)) + len(write.created) * len(fleet.stored.model)
                )
                self.writes.append(write)
                self.counts = self.counts.plus(Counts(rows, outliers=outliers))
                self.sessions += len(write.ids)
                self.created += len(write.created)
                self.due += due
        self._one_by_one(batch, np.append(left, apart).astype(np.int64), ids, learning=False)

    def _others(self, batch: Batch, known: list[int]) -> tuple[list[int], list[int]]:
        """Of the sessions without the fleet's tag: the new, and those that kept an old model."""
        if len(known) == len(batch.names):
            return [], []
        fleet, places = batch.fleet, np.delete(np.arange(len(batch.names)), known).tolist()
        entries = self._view.entries([batch.names[place] for place in places])
        apart = []
        for k, entry in entries.items():
            if entry.session.fleet != fleet.stored.id:
                self._refuse(entry.session.name, Conflict(_FOREIGN))
            elif entry.behind or heads.current(entry, self._view.code) is None:
                self.behind.append(entry.session.name)
            else:
                apart.append(places[k])
        new = [place for k, place in enumerate(places) if k not in entries]
        faults = invalid_names([batch.names[place] for place in new])
        for k, fault in faults.items():
            self._refuse(batch.names[new[k]], Invalid(fault))
        return [place for k, place in enumerate(new) if k not in faults], apart

    def _repeated(self, batch: Batch, members: crowd.Members) -> Flags:
        """Count the sessions that have all their rows already. A retry then builds no filter."""
        engine, fixed, times = batch.fleet.engine, members.fixed, batch.rows.times
        first, end = batch.bounds[members.places], batch.bounds[members.places + 1]
        past = engine.clock.instant(times[end - 1]) <= fixed[:, heads.TIME]
        repeated: Flags = past & (times[first] > fixed[:, heads.FOLDED]) & batch.timed
        if not repeated.any():
            return repeated
        for k in np.flatnonzero(repeated).tolist():
            self._budget.afford()
            rows, key = batch.rows[first[k] : end[k]], fixed.item(k, heads.ID)
            repeated[k] = not len(timeline.unstored(rows, key, engine, self._view))
        self.counts = self.counts.plus(Counts(duplicates=int((end - first)[repeated].sum())))
        self.sessions += int(repeated.sum())
        return repeated

    @staticmethod
    def _eager(batch: Batch, members: crowd.Members) -> Flags:
        """Those whose rows are mostly new, and enough to learn from."""
        sizes = np.diff(batch.bounds)[members.places]
        eager: Flags = sizes >= np.maximum(members.fixed[:, heads.COUNT], LEAST_READINGS)
        return eager & bool(batch.fleet.engine.learners)

    def _one_by_one(self, batch: Batch, places: Ints, ids: dict[int, int], learning: bool) -> int:
        """Returns how many it took: all, unless it is `learning` and the time for that runs out."""
        if not len(places) or (learning and time.monotonic() > self._learns_until):
            return 0
        fleet, view = batch.fleet, self._view
        stored = [batch.names[place] for place in places.tolist() if place not in ids]
        found = view.entries(stored)
        entries: list[Entry] = [found[k] for k in range(len(stored))]
        loaded = self._loader.load(entries, view)
        for done, place in enumerate(places.tolist()):
            if learning and time.monotonic() > self._learns_until:
                return done
            self._budget.afford()
            self._hold(0)
            name = batch.names[place]
            if place in ids:
                old = timeline.create(name, fleet.engine, fleet.stored, ids[place]).snapshot
            else:
                old = next(loaded).snapshot
            try:
                self._add(old, batch, place, place in ids, learning)
            except Overdue as error:
                if not (self._lenient and self._stuck(old, batch.intake(place))):
                    raise Overdue(f"Session {shown(name)}: {error}") from None
                self._refuse(name, Invalid(_STUCK))
            except Invalid as error:
                self._refuse(name, error)
        return len(places)

    def _part(self, seconds: float) -> Budget:
        return Budget(self._budget.settings, max(seconds, 1e-9))

    def _stuck(self, old: Snapshot, intake: Intake) -> bool:
        """Whether even its first row alone takes too long, so that a smaller request is no help."""
        seconds = _ROW_SHARE * self._budget.settings.max_seconds
        if self._budget.left < 2 * seconds:
            return False
        arrival = arrival_of(intake._replace(readings=intake.readings[:1]), old, self._now)
        try:
            timeline.add(old, arrival, self._view, self._part(seconds), learns=False)
        except Invalid as error:
            return isinstance(error, Overdue)
        return False

    def _add(self, old: Snapshot, batch: Batch, place: int, new: bool, learning: bool) -> None:
        intake = batch.intake(place)
        while True:
            arrival = arrival_of(intake, old, self._now)
            # One session must leave the others some time, if they are to be stored without it.
            seconds = self._budget.left / (2 if self._lenient else 1)
            if self._lenient and len(intake.readings) == 1:
                seconds = min(seconds, _ROW_SHARE * self._budget.settings.max_seconds)
            try:
                added = timeline.add(old, arrival, self._view, self._part(seconds), learning)
                break
            except BadRow as error:
                if not self._lenient or (tags := intake.readings.tags) is None:
                    raise
                self.bad_rows |= dict.fromkeys(error.rows, error.reason)
                intake = intake._replace(readings=intake.readings[~np.isin(tags + 1, error.rows)])
        self.counts = self.counts.plus(counts_of(added, len(arrival.rows)))
        self.expired += len(intake.readings) - len(arrival.rows)
        self.sessions, self.created = self.sessions + 1, self.created + (new and added.accepted > 0)
        if not added.accepted:
            return
        write = heads.sealed(added.change, self._view.code, with_kernel=True)
        self.writes.append(write._replace(expected=None) if new else write)
        self.due += [old.session.name] * write.lesson
        self._bytes += len(write.head or b"") + len(write.session.model) * new
        snapshot = added.change.snapshot
        if batch.fleet.packed is None and self._room > 0:
            self._room -= snapshot.engine.size + snapshot.carry.numbers.nbytes
            self.kept.append(snapshot)
