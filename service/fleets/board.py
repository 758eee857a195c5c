"""A watched fleet's states in the order of their last change.

Each change has a number, so all that a reader keeps is the last one that it was sent.
"""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np
import polars as pl

from estimators.arrays import Flags, Ints
from service.fleets.states import States
from service.store.view import ID_RANGE

_MOST_REMOVED = 2**16


def among(values: Ints | pl.Series, others: Ints | pl.Series) -> Flags:
    found: Flags = pl.Series(values).is_in(pl.Series(others).implode()).to_numpy()
    return found


def _versions(states: States) -> pl.DataFrame:
    return pl.DataFrame({"id": states.ids, "version": states.versions})


class Board(NamedTuple):
    states: States
    marks: Ints  # by session, the number of its last change
    removed: list[tuple[int, str]]  # the same, for those that were deleted or have left
    last: int

    @staticmethod
    def of(states: States) -> Board:
        return Board(states, np.arange(len(states.ids)) + 1, [], len(states.ids))

    def sums(self) -> tuple[int, ...]:
        """As `View.member_sums` gives them, if nothing has changed."""
        ids = self.states.ids
        return len(ids), int((ids % ID_RANGE).sum()), int(self.states.versions.sum())

    def names_of(self, ids: set[int]) -> list[str]:
        found = among(self.states.ids, np.fromiter(ids, np.int64, len(ids)))
        return self.states.names.filter(found).to_list()

    def after(self, found: States, only: list[str] | None) -> Board:
        """With what was found of every session, or `only` of those with these names."""
        old = self.states
        leaves = np.ones(len(old.ids), np.bool_)
        if only is not None:
            leaves = np.array(among(old.names, pl.Series(only, dtype=pl.String)))
        places = np.flatnonzero(leaves)
        asked = old.at(places)
        gone = asked.names.filter(~among(asked.ids, found.ids))
        if found.fleet.stored == old.fleet.stored:
            same = _versions(found).join(_versions(asked), ["id", "version"], "semi")["id"]
            leaves[places[among(asked.ids, same)]] = False
            found = found.at(np.flatnonzero(~among(found.ids, same)))
        stays, first = np.flatnonzero(~leaves), self.last + 1
        removed = [*self.removed, *enumerate(gone, first)][-_MOST_REMOVED:]
        marks = first + len(gone) + np.arange(len(found.ids))
        return Board(
            old.at(stays).followed_by(found) if len(stays) else found,
            np.append(self.marks[stays], marks),
            removed,
            self.last + len(gone) + len(marks),
        )

    def changed(self, since: int, most: int) -> tuple[Ints, int]:
        """The places of the first sessions to change after a number, and the number they reach."""
        start = int(self.marks.searchsorted(since, "right"))
        stop = min(start + most, len(self.marks))
        return np.arange(start, stop), self.last if stop == len(self.marks) else self.marks.item(
            stop - 1
        )

    def gone(self, since: int, until: int) -> list[str]:
        start, stop = (
            bisect_right(self.removed, mark, key=lambda own: own[0]) for mark in (since, until)
        )
        return [name for _, name in self.removed[start:stop]]
