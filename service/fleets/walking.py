"""Going through a fleet's sessions by name, a stretch at a time, and keeping none in memory.

Each stretch has a view of its own, so that a long walk holds neither a connection nor the log.
"""

import time
from abc import ABC, abstractmethod
from collections import deque
from statistics import median
from typing import NamedTuple

from service.errors import Invalid, shown
from service.fleets.fleet import Fleet
from service.sessions import heads
from service.sessions.budget import Budget, Overdue
from service.sessions.loading import Loader
from service.sessions.snapshot import Snapshot
from service.store.records import Entry
from service.store.view import Among, View

# Stretches grow from the first number of sessions to the second, and end after these seconds.
_FIRST, _MOST, _SECONDS = 32, 256, 0.25
# A page of JSON ends after this share of the time limit.
_PAGE_SHARE = 0.25
# So many sessions tell how long the rest will take.
_SAMPLE = 8
# A log with at most this many cells is fetched along with those of its neighbours.
_SHORT_CELLS = 4096


class Asked(NamedTuple):
    """What any table of a fleet is made from."""

    among: Among
    limit: int | None  # the rows in a page. None asks for it whole.
    now: int
    loader: Loader
    budget: Budget


class Walk(ABC):
    def __init__(self, fleet: Fleet, asked: Asked) -> None:
        self.fleet, self.asked, self.budget = fleet, asked, asked.budget
        self.done = False
        self.after: str | None = None  # the last session of a page that has a next
        self._among, self._size = asked.among, _FIRST
        self._left: int | None = None
        self._seconds = deque[float](maxlen=_MOST)
        self._page_ends = time.monotonic() + _PAGE_SHARE * asked.budget.settings.max_seconds

    @abstractmethod
    def _begin(self, view: View) -> int:
        """Refuse what is wrong or too large. Returns how many sessions it is sure to visit."""

    @abstractmethod
    def _visit(self, entry: Entry, view: View) -> None: ...

    @property
    @abstractmethod
    def _full(self) -> bool:
        """Whether a page has its rows."""

    @property
    def _midway(self) -> bool:
        """Whether the last session has rows that the page had no room for."""
        return False

    def _prepared(self, entries: list[Entry], view: View) -> View:
        return view

    def _holding_logs(self, entries: list[Entry], view: View) -> View:
        engine = self.fleet.engine
        most = min(_SHORT_CELLS // (len(engine.layout.columns) + 1), engine.chunk_rows)
        return view.holding([own.session.id for own in entries if own.session.count <= most])

    def _snapshot(self, entry: Entry, view: View) -> Snapshot:
        """Without its tail, which only a change needs."""
        loader, words = self.asked.loader, heads.current(entry, view.code)
        found = None if words is None else heads.restored(loader.source(entry.session), words, None)
        return found or next(loader.load([entry], view)).snapshot

    def _stretch(self, view: View) -> tuple[list[Entry], bool]:
        """The next sessions, and whether there are more."""
        entries = view.member_entries(self._among, self._size + 1)
        return entries[: self._size], len(entries) > self._size

    def advance(self, view: View) -> list[str]:
        """One stretch, or else the names of the sessions that must catch up first."""
        if self._left is None:
            self._left = self._begin(view)
        entries, more = self._stretch(view)
        if behind := [entry.session.name for entry in entries if entry.behind]:
            return behind
        view, begun = self._prepared(entries, view), time.monotonic()
        now, self.done = begun, not more
        for entry in entries:
            name, before = entry.session.name, now
            self.budget.afford()
            try:
                self._visit(entry, view)
            except Overdue:
                raise
            except Invalid as error:
                raise Invalid(f"At session {shown(name)}: {error}") from None
            now, self._left = time.monotonic(), self._left - 1
            self._seconds.append(now - before)
            others = more or entry is not entries[-1]
            if self.asked.limit and (self._full or now > self._page_ends):
                self.done, self.after = True, name if others or self._midway else None
                return []
            if others and now > begun + _SECONDS:
                self.done = False
                break
        if not self.done:
            self._among, self._size = self._among._replace(after=name), min(2 * self._size, _MOST)
            if len(self._seconds) >= _SAMPLE:
                # The median, since a few long sessions say nothing of the rest.
                self.budget.afford(self._left * median(self._seconds))
        return []
