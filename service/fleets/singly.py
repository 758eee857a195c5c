"""Feeding a fleet's sessions one by one, through the timeline, which takes any rows."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from estimators.arrays import Ints
from service.errors import Invalid, shown
from service.fleets.fleet import Batch
from service.fleets.outcome import Outcome
from service.sessions import heads, timeline
from service.sessions.budget import Budget, Overdue
from service.sessions.engine import BadRow, Engine
from service.sessions.loading import Loader
from service.sessions.posting import arrival_of, counts_of
from service.sessions.snapshot import Snapshot
from service.store.view import View
from service.tables.intake import Intake

_STUCK = (
    "Its session would take too long to reach that time. Check the device's clock, and delete any "
    "reading whose time is wrong."
)
# Among other sessions' lines, one row may take this share of the time limit.
_ROW_SHARE = 1 / 32
# In seconds: a group's work, and Python's for a session, without learning and with it.
_GROUP, _PLAIN, _LEARNING = 0.02, 2e-4, 3e-3
_PASSES = 350  # over its rows, for a session to learn


def is_heavy(seconds: float, learns: bool) -> bool:
    """Whether a session whose rows take so long to filter is mostly the kernels' work."""
    return seconds * _PASSES > _LEARNING if learns else seconds > _PLAIN


def groups(
    engine: Engine, places: Ints, rows: Ints, learns: bool
) -> Iterator[tuple[list[int], bool]]:
    """The places in groups of about equal work, and whether each is heavy."""
    group, total = list[int](), 0.0
    for place, seconds in zip(places.tolist(), rows * engine.filter.row_cost, strict=True):
        group.append(place)
        total += seconds
        work = total * _PASSES + len(group) * _LEARNING if learns else total + len(group) * _PLAIN
        if work > _GROUP or place == places[-1]:
            yield group, is_heavy(total / len(group), learns)
            group, total = [], 0.0


class Singly(NamedTuple):
    """Works in any thread, and changes nothing."""

    loader: Loader
    view: View
    budget: Budget
    now: int
    lenient: bool

    def feed(
        self, batch: Batch, places: list[int], ids: dict[int, int], learns_until: float = 0
    ) -> Outcome:
        """`ids` has those of the new sessions, by place."""
        fleet, outcome = batch.fleet, Outcome(self.lenient)
        stored = [batch.names[place] for place in places if place not in ids]
        found = self.view.entries(stored) if stored else {}
        loaded = self.loader.load([found[k] for k in range(len(stored))], self.view)
        for place in places:
            self.budget.afford()
            name, intake, new = batch.names[place], batch.intake(place), place in ids
            if new:
                old = timeline.create(name, fleet.engine, fleet.stored, ids[place]).snapshot
            else:
                old = next(loaded).snapshot
            try:
                self._add(outcome, old, intake, new, time.monotonic() < learns_until)
            except Overdue as error:
                if not (self.lenient and self._stuck(old, intake)):
                    raise Overdue(f"Session {shown(name)}: {error}") from None
                outcome.refuse(name, Invalid(_STUCK))
            except Invalid as error:
                outcome.refuse(name, error)
        if fleet.packed is not None:
            outcome.kept.clear()
        return outcome

    def _part(self, seconds: float) -> Budget:
        return Budget(self.budget.settings, max(seconds, 1e-9))

    def _stuck(self, old: Snapshot, intake: Intake) -> bool:
        """Whether even its first row alone takes too long, so that a smaller request is no help."""
        seconds = _ROW_SHARE * self.budget.settings.max_seconds
        if self.budget.left < 2 * seconds:
            return False
        arrival = arrival_of(intake._replace(readings=intake.readings[:1]), old, self.now)
        try:
            timeline.add(old, arrival, self.view, self._part(seconds), learns=False)
        except Invalid as error:
            return isinstance(error, Overdue)
        return False

    def _add(self, to: Outcome, old: Snapshot, intake: Intake, new: bool, learns: bool) -> None:
        while True:
            arrival = arrival_of(intake, old, self.now)
            # One session must leave the others some time, if they are to be stored without it.
            seconds = self.budget.left / (2 if self.lenient else 1)
            if self.lenient and len(intake.readings) == 1:
                seconds = min(seconds, _ROW_SHARE * self.budget.settings.max_seconds)
            try:
                added = timeline.add(old, arrival, self.view, self._part(seconds), learns)
                break
            except BadRow as error:
                if not self.lenient or (tags := intake.readings.tags) is None:
                    raise
                to.bad_rows |= dict.fromkeys(error.rows, error.reason)
                intake = intake._replace(readings=intake.readings[~np.isin(tags + 1, error.rows)])
        to.counts = to.counts.plus(counts_of(added, len(arrival.rows)))
        to.expired += len(intake.readings) - len(arrival.rows)
        to.sessions += 1
        if added.accepted:
            write = heads.sealed(added.change, self.view.code, with_kernel=True)
            to.writes.append(write._replace(expected=None) if new else write)
            to.size += len(write.head or b"") + len(write.session.model) * new
            to.created += new
            to.due += [old.session.name] * write.lesson
            to.kept.append(added.change.snapshot)
