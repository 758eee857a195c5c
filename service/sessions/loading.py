"""From what the store has of sessions to their snapshots."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from service.errors import Invalid
from service.sessions import heads, timeline
from service.sessions.budget import Budget
from service.sessions.engine import Engines
from service.sessions.slots import Slots
from service.sessions.snapshot import Snapshot, Source
from service.sessions.timeline import Change
from service.settings import Settings
from service.store.records import Entry, Session, Write
from service.store.view import View

_log = logging.getLogger("estimand")


def same(session: Session, entry: Entry | None) -> bool:
    """Whether the store has this version."""
    return entry is not None and entry.session[:2] == session[:2]


class Loaded(NamedTuple):
    snapshot: Snapshot
    write: Write | None = None  # of what the store has yet to cache

    @property
    def change(self) -> Change:
        return Change(self.snapshot, self.write or timeline.unchanged(self.snapshot).write)


class Loader(NamedTuple):
    """Works in any thread, and changes nothing."""

    engines: Engines
    slots: Slots
    settings: Settings

    def source(self, session: Session) -> Source:
        held = self.slots.published(session.name)
        known = held is not None and held.session.basis == session.basis
        return Source(session, held.engine if held and known else self.engines.of(session))

    def load(self, entries: Sequence[Entry], view: View) -> Iterator[Loaded]:
        """Each as it is stored, whether or not it is behind."""
        found = [heads.current(entry, view.code) for entry in entries]
        tails = view.blocks_at(
            [
                (words.item(heads.ID), words.item(heads.TAIL_FIRST))
                for words in found
                if words is not None and words[heads.TAIL_SIZE]
            ]
        )
        for entry, words in zip(entries, found, strict=True):
            held = self.slots.published(entry.session.name)
            if words is not None and held is not None and same(held.session, entry):
                yield Loaded(held)
                continue
            source, tail = self.source(entry.session), tails.get(entry.session.id)
            if words is not None and (snapshot := heads.restored(source, words, tail)):
                yield Loaded(snapshot)
                continue
            # What is stored opens however long its replay takes.
            snapshot, write = timeline.reopen(source, view, Budget(self.settings, math.inf))
            snapshot.tail = tail
            lacks = write.checkpoints or (words is None and entry.session.fleet is not None)
            yield Loaded(snapshot, write if lacks else None)

    def caught_up(self, entry: Entry, view: View) -> Change:
        """A session that is behind, run again under its stored model.

        If its readings cannot run under that, it keeps the model that it has.
        """
        fleet = view.model_by_id(entry.session.fleet)
        if fleet is not None and fleet.model != entry.session.model:
            source, engine = self.source(entry.session), self.engines.stored(fleet.model)
            try:
                budget = Budget(self.settings)
                return timeline.replace_model(source, engine, fleet, time.time_ns(), view, budget)
            except Invalid as error:
                _log.warning("Session %r keeps its earlier model: %s", entry.session.name, error)
        old, write = next(self.load([entry], view)).change
        new = timeline.follow(old, fleet).snapshot
        return Change(new, write._replace(session=new.session))
