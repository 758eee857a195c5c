"""The newest estimate of every session in a fleet, from their heads."""

from typing import NamedTuple

import numpy as np
import polars as pl

from estimators.arrays import Floats, Ints
from estimators.filters.protocol import NEVER
from service.fleets.fleet import SESSION, Fleet
from service.readings import SECOND
from service.schemas.spec import LIKELIEST
from service.sessions import heads
from service.sessions.budget import Budget
from service.sessions.columns import Run, grid_headings
from service.sessions.engine import Engines
from service.sessions.heads import DATES, ESTIMATE, ID, LAST_MEASURED, TAG, TIME, VERSION
from service.sessions.loading import Loader
from service.store.records import Entry
from service.store.view import Among, View
from service.tables.times import time_series

AGE = "age"
_BYTES_A_FETCH = 2**22
_COLUMN = (np.ndarray, pl.Series)
_KEPT = [ID, VERSION, DATES, TIME, LAST_MEASURED]


def time_column(times: Ints, dates: bool) -> pl.Series:
    """`NEVER` becomes null."""
    empty = times == NEVER
    column = time_series(np.where(empty, 0, times), dates)
    return column.scatter(np.flatnonzero(empty), None) if empty.any() else column


class States(NamedTuple):
    """Sessions by name, as they all were at one moment."""

    fleet: Fleet
    names: pl.Series
    ids: Ints
    versions: Ints
    dates: Ints  # 1 if it answers in dates, 0 in seconds, and −1 if it has no readings
    times: Ints
    measured: Ints
    numbers: Ints  # by session, its head's estimate
    behind: list[str]  # these must catch up first. If there are any, the rest is void.

    def at(self, places: Ints) -> States:
        return States._make(own[places] if isinstance(own, _COLUMN) else own for own in self)

    def followed_by(self, other: States) -> States:
        arrays = (np.concatenate(pair) for pair in zip(self[2:-1], other[2:-1], strict=True))
        return States._make((other.fleet, pl.concat([self.names, other.names]), *arrays, []))

    def ages(self, now: int) -> Floats:
        return np.where(self.measured == NEVER, np.nan, (now - self.measured) / SECOND)

    def frame(self, now: int) -> pl.DataFrame:
        """Times are dates, unless every session with readings counts in seconds."""
        names, numbers = self.fleet.engine.names, self.numbers.view(np.float64)
        end = 2 * len(names.states)
        times = time_column(self.times, bool(self.dates.max(initial=-1)))
        run = Run.of_states(names, times, numbers[:, :end:2], numbers[:, 1:end:2], numbers[:, end:])
        t, *rest = run.grid().get_columns()
        age = pl.Series(AGE, self.ages(now), nan_to_null=True)
        return pl.DataFrame([self.names.alias(SESSION), t, age, *rest])


def read_states(
    fleet: Fleet,
    among: Among,
    limit: int | None,
    loader: Loader,
    replays: bool,
    view: View,
    budget: Budget,
) -> States:
    """Sessions whose heads are other code's count as behind, unless it `replays` them."""
    fleet = fleet.as_in(view)
    width, left = heads.fixed_words(fleet.engine), limit or 2**62
    kept, size = [*_KEPT, *range(ESTIMATE, width)], _BYTES_A_FETCH // (8 * width) + 1
    names, pages, behind = [], [], list[str]()
    while True:
        asked = min(size, left)
        own, stored = view.member_heads(among, asked, fleet.tag, 8 * width)
        words = np.frombuffer(stored, np.int64).reshape(len(own), width)
        if len(odd := np.flatnonzero(words[:, TAG] == 0)):
            words = words.copy()
            for k, entry in view.entries([own[place] for place in odd.tolist()]).items():
                head = heads.current(entry, view.code)
                if entry.behind or (head is None and not replays):
                    behind.append(entry.session.name)
                    continue
                if head is None:
                    budget.afford()
                    head = heads.head_of(next(loader.load([entry], view)).snapshot, view.code)
                words[odd[k]] = _translated(head, entry, fleet, loader.engines)
        names.append(pl.Series(own, dtype=pl.String))
        pages.append(words[:, kept])
        budget.hold(size * (len(pages) - 1) * len(kept))
        budget.afford()
        left -= len(own)
        if len(own) < asked or not left:
            break
        among = among._replace(after=own[-1])
    table = np.concatenate(pages)
    ids, versions, dates, times, measured = table[:, : len(_KEPT)].T
    numbers = np.ascontiguousarray(table[:, len(_KEPT) :])
    return States(fleet, pl.concat(names), ids, versions, dates, times, measured, numbers, behind)


def _translated(head: Ints, entry: Entry, fleet: Fleet, engines: Engines) -> Ints:
    """The head of a session that kept an earlier model, with whichever columns the two share."""
    own, classes = engines.stored(entry.session.model).names, fleet.engine.names.classes
    cells = head[ESTIMATE:].view(np.float64).tolist()
    found = dict(zip(grid_headings(own)[1:], cells, strict=False))
    # The likeliest class is kept as its place, which the other model may give to another.
    if LIKELIEST in own.extras:
        place = found.pop(LIKELIEST)
        if LIKELIEST in fleet.engine.names.extras and (name := own.classes[int(place)]) in classes:
            found[LIKELIEST] = classes.index(name)
    numbers = np.array([found.get(name, np.nan) for name in grid_headings(fleet.engine.names)[1:]])
    return np.append(head[:ESTIMATE], numbers.view(np.int64))
