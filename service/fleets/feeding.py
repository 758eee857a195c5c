"""One attempt at a request that feeds fleets: which way each session goes, and on which core."""

import math
import time
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from estimators.arrays import Ints
from estimators.learning.series import LEAST_READINGS
from service.cores import Job, cores, spread
from service.errors import Conflict, Invalid
from service.fleets.crowd import Extension, Members
from service.fleets.fleet import Batch
from service.fleets.names import invalid_names
from service.fleets.outcome import Outcome
from service.fleets.retries import retried
from service.fleets.singly import Singly, groups
from service.sessions import heads
from service.sessions.budget import Budget
from service.sessions.loading import Loader
from service.store.view import View
from service.tally import Counts

# Sessions are taken this many at a time, or fewer if their carries would pass so many numbers.
_CHUNK, _CHUNK_NUMBERS = 4096, 2**22
# Sessions whose rows are mostly new learn within the request, for this share of its time limit.
_LEARNING_SHARE = 0.25
# In seconds: the least work that is worth a thread; and, beside its rows, a session's in a crowd
# that is one kernel call, and in one that Python steps through.
_JOB, _MEMBER, _STEP = 2e-3, 1e-6, 50e-6
_TWICE = "Two models would give their sessions this name. Rename one of them."
_FOREIGN = (
    "It exists, and does not follow this model. Delete it, or have it follow: "
    'PUT {"model": name} to it, with ?replace=true.'
)


class Feeding:
    def __init__(self, loader: Loader, view: View, budget: Budget, now: int, lenient: bool) -> None:
        self._view, self._budget, self._now = view, budget, now
        self._singly = Singly(loader, view, budget, now, lenient)
        self._learns_until = time.monotonic() + _LEARNING_SHARE * budget.settings.max_seconds
        self._room = budget.settings.session_bytes // 4
        self._outcome = Outcome(lenient)

    def take(self, batches: Sequence[Batch]) -> Outcome:
        spread(self._jobs(batches), self._gather)
        return self._outcome

    def _gather(self, part: Outcome) -> None:
        if self._room <= 0:
            part.kept.clear()
        self._room -= sum(own.engine.size + own.carry.numbers.nbytes for own in part.kept)
        self._outcome.add(part)
        self._budget.hold(self._outcome.size // 8)

    def _jobs(self, batches: Sequence[Batch]) -> Iterator[Job[Outcome]]:
        seen: set[str] = set()
        for batch in batches:
            batch = self._checked(batch._replace(fleet=batch.fleet.as_in(self._view)), seen)
            own, count = batch.fleet.engine.filter, len(batch.names)
            self._budget.afford(len(batch.rows) * own.row_cost / cores())
            seconds = len(batch.rows) * own.row_cost + count * _MEMBER
            share = math.ceil(count / min(max(seconds // _JOB, 1), 2 * cores()))
            size = max(1, min(share, _CHUNK, _CHUNK_NUMBERS // len(own.start().numbers)))
            for start in range(0, count, size):
                self._budget.afford()
                yield from self._chunk(batch.span(start, start + size))
            if len(batches) > 1:
                seen.update(batch.names)

    def _checked(self, batch: Batch, seen: set[str]) -> Batch:
        if not seen or seen.isdisjoint(batch.names):
            return batch
        for name in seen.intersection(batch.names):
            self._outcome.refuse(name, Invalid(_TWICE))
        return batch.only(np.flatnonzero([name not in seen for name in batch.names]))

    def _chunk(self, batch: Batch) -> Iterator[Job[Outcome]]:
        fleet, view, singly = batch.fleet, self._view, self._singly
        known, stored = view.heads(batch.names, fleet.tag)
        new, apart = self._others(batch, known)
        if self._outcome.behind:
            return
        members = Members.of(fleet, new, known, stored)
        ids = dict(zip(new, members.fixed[:, heads.ID].tolist(), strict=False))
        members = self._without_retries(batch, members)
        counts = np.zeros(len(batch.names), np.int64)
        counts[members.places] = members.fixed[:, heads.COUNT]
        sizes = np.diff(batch.bounds)

        if fleet.engine.learners:
            # Those whose rows are mostly new, and enough to learn from.
            eager = members.places[(sizes >= np.maximum(counts, LEAST_READINGS))[members.places]]
            taken = np.zeros(len(batch.names), np.bool_)
            for group, heavy in groups(fleet.engine, eager, (sizes + counts)[eager], True):
                if time.monotonic() > self._learns_until:
                    break
                taken[group] = True
                yield partial(singly.feed, batch, group, ids, self._learns_until), heavy
            members = members.at(~taken[members.places])

        extension = Extension(batch, members, singly.loader.slots, view, self._now)

        def extend() -> Outcome:
            self._budget.afford()
            outcome, failed = extension.run(self._budget, singly.lenient)
            if failed:
                # The timeline says what is wrong with those.
                outcome.add(singly.feed(batch, failed, ids))
            return outcome

        if len(extension.places):
            seconds = sizes[extension.places].sum() * fleet.engine.filter.row_cost
            python = _STEP * len(extension.places) * (fleet.packed is None)
            yield extend, seconds + _MEMBER * len(extension.places) > max(_JOB, python)
        left: Ints = np.append(extension.left, apart).astype(np.int64)
        # Late rows mean a replay from a checkpoint.
        replayed = sizes[left] + np.minimum(counts[left], fleet.engine.chunk_rows) // 2
        for group, heavy in groups(fleet.engine, left, replayed, False):
            yield partial(singly.feed, batch, group, ids), heavy

    def _others(self, batch: Batch, known: list[int]) -> tuple[list[int], list[int]]:
        """Of the sessions without the fleet's tag: the new, and those that kept an old model."""
        if len(known) == len(batch.names):
            return [], []
        fleet, places = batch.fleet, np.delete(np.arange(len(batch.names)), known).tolist()
        entries = self._view.entries([batch.names[place] for place in places])
        apart = []
        for k, entry in entries.items():
            if entry.session.fleet != fleet.stored.id:
                self._outcome.refuse(entry.session.name, Conflict(_FOREIGN))
            elif entry.behind or heads.current(entry, self._view.code) is None:
                self._outcome.behind.append(entry.session.name)
            else:
                apart.append(places[k])
        new = [place for k, place in enumerate(places) if k not in entries]
        faults = invalid_names([batch.names[place] for place in new])
        for k, fault in faults.items():
            self._outcome.refuse(batch.names[new[k]], Invalid(fault))
        return [place for k, place in enumerate(new) if k not in faults], apart

    def _without_retries(self, batch: Batch, members: Members) -> Members:
        found = retried(batch, members, self._view, self._budget)
        outcome, rows = self._outcome, np.diff(batch.bounds)[members.places[found]].sum()
        outcome.counts = outcome.counts.plus(Counts(duplicates=int(rows)))
        outcome.sessions += int(found.sum())
        return members.at(~found) if rows else members
