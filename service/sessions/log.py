"""Readings in order of time, wherever they are: in the store, in hand, or both."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from service.readings import EARLIEST, LATEST, Readings
from service.store.view import View

_PIECE = 16_384


class Log(NamedTuple):
    """A session's stored rows, with `rows` in place of those in `span`."""

    view: View | None
    session: int = 0
    rows: Readings | None = None
    span: tuple[int, int] = (EARLIEST, LATEST)

    def pieces(
        self, first: int = EARLIEST, last: int = LATEST, backward: bool = False
    ) -> Iterator[Readings]:
        """`backward` gives the newest piece first. Each piece is in order either way."""

        def stored(low: int, high: int) -> Iterator[Readings]:
            if self.view is not None and low <= high:
                yield from self.view.readings(self.session, low, high, backward)

        if self.rows is None:
            return stored(first, last)
        rows, way = self.rows.between(first, last), -1 if backward else 1
        held = (rows[start : start + _PIECE] for start in range(0, len(rows), _PIECE)[::way])
        before, after = min(self.span[0] - 1, last), max(self.span[1] + 1, first)
        return chain(*[stored(first, before), held, stored(after, last)][::way])
