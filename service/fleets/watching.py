"""Following a fleet's changes. One watch reads them for all of the fleet's streams."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import numpy as np
import orjson
import polars as pl

from service.errors import NotFound
from service.fleets.board import Board, among
from service.fleets.fleet import SESSION, Fleet, missing_model
from service.fleets.registry import Fleets
from service.sessions.budget import Budget
from service.sessions.committer import Commit
from service.sessions.registry import Sessions
from service.sessions.watching import POLL, Events, Feed, Pace, Watch, Watches
from service.store.records import AnyWrite, CrowdWrite, Draft, ModelWrite, Write
from service.store.view import View
from service.tables.formats import NDJSON
from service.tables.output import encode

_CELLS_A_PIECE = 2**14
# With more changes than this, and than a share of the fleet, reading it all is the quicker way.
_FEW, _SHARE = 1024, 0.25
# The events that a reader gets next, and the number of the last change in them.
_Piece = tuple[list[Events], int]


def _piece(board: Board, since: int, opened: int, only: frozenset[str] | None) -> _Piece:
    """Sessions that were removed before the stream `opened` are none of its business."""
    states, events = board.states, []
    places, until = board.changed(since, _CELLS_A_PIECE // (states.numbers.shape[1] + 3) + 1)
    gone = board.gone(max(since, opened), until)
    if only is not None:
        gone = [name for name in gone if name in only]
        places = places[among(states.names.gather(places), pl.Series(list(only)))]
    if gone:
        events.append(Events(b"\n".join(orjson.dumps({SESSION: own}) for own in gone), "removed"))
    if len(places):
        # The whole fleet decides the form of times, as in its table.
        frame = states.at(places)._replace(dates=states.dates).frame(time.time_ns())
        events.append(Events(b"".join(encode(frame, NDJSON, {})).rstrip()))
    return events, until


class _FleetWatch(Watch):
    def __init__(self, sessions: Sessions, fleets: Fleets, fleet: Fleet) -> None:
        super().__init__()
        self._sessions, self._fleets, self._fleet = sessions, fleets, fleet
        self._board: Board | None = None
        # What this process has changed since the last look.
        self._names, self._ids, self._doubtful = set[str](), set[int](), False
        self._opening: list[Commit] = []  # streams that wait for the store to be checked
        self._patches, self._checks = Pace(), Pace()
        self._rested_at = self._poll_at = 0.0
        self._pieces: dict[object, asyncio.Task[_Piece]] = {}

    def notice(self, write: AnyWrite) -> None:
        key = self._fleet.stored.id
        if isinstance(write, Write) and write.session.fleet == key:
            self._names.add(write.session.name)
        elif isinstance(write, Write) and not write.blocks:
            # This may be a session's leaving, after which it no longer names the fleet.
            self._ids.add(write.session.id)
        elif isinstance(write, CrowdWrite) and write.fleet.id == key:
            self._names.update(write.created)
            self._ids.update(write.ids)
        elif isinstance(write, Draft) and write.fleet == key:
            self._doubtful |= write.step == "publish"
        elif isinstance(write, ModelWrite) and write.model.id == key:
            self._doubtful = True
        else:
            return
        self.woken.set()

    async def fresh(self) -> int:
        """The number of the last change, once the board has all that were made before now."""
        self._opening.append(checked := asyncio.get_running_loop().create_future())
        self.woken.set()
        if not self.deleted and (failure := await checked) is not None:
            raise failure
        if self._board is None:
            raise missing_model(self._fleet.name)
        return self._board.last

    def _until_check(self) -> float | None:
        """Seconds until the whole fleet is next compared with the store."""
        if self._opening or self._doubtful:
            return self._rested_at - time.monotonic()
        return self._poll_at - time.monotonic() if self._sessions.store.shared else None

    async def _look(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._until_check()):
                await self.woken.wait()
        self.woken.clear()
        if not self.readers:
            return
        start, failure, opening = time.monotonic(), None, list[Commit]()
        try:
            if self._board is not None and (self._names or self._ids):
                await self._patch(self._board)
                await asyncio.sleep(self._patches.rest_after(start))
            if (wait := self._until_check()) is not None and wait <= 0:
                opening, self._opening, self._doubtful = self._opening, [], False
                await self._check()
        except Exception as error:
            failure, self._doubtful = error, True
            if isinstance(error, NotFound) and (board := self._board) is not None:
                none = board.states.at(np.empty(0, np.int64))
                self._board = await self._sessions.compute(board.after, none, None)
            opening, self._opening = opening + self._opening, []
            raise
        finally:
            for checked in opening:
                if not checked.done():
                    checked.set_result(failure)

    async def _patch(self, board: Board) -> None:
        """Read only the sessions that this process has changed."""
        names, ids, self._names, self._ids = self._names, self._ids, set(), set()
        if len(names) + len(ids) > max(_FEW, _SHARE * len(board.marks)):
            await self._read(None)
        elif only := [
            *names.union(await self._sessions.compute(board.names_of, ids) if ids else ())
        ]:
            await self._read(only)

    async def _check(self) -> None:
        board, fleet, start = self._board, self._fleet, time.monotonic()

        def agrees(view: View, _: Budget) -> bool:
            if board is None or fleet.as_in(view) is not fleet:
                return False
            return view.member_sums(fleet.stored.id) == board.sums()

        if not await self._sessions.consult(agrees):
            await self._read(None)
        now, rest = time.monotonic(), self._checks.rest_after(start)
        self._rested_at, self._poll_at = now + rest, now + max(rest, POLL)

    async def _read(self, only: list[str] | None) -> None:
        settings = self._sessions.settings
        found = await self._fleets.states(self._fleet, Budget(settings), only=only)
        if only is not None and found.fleet is not self._fleet:
            found, only = await self._fleets.states(found.fleet, Budget(settings)), None
        if self._board is None:
            self._board = Board.of(found)
        else:
            self._board = await self._sessions.compute(self._board.after, found, only)
        self._fleet = found.fleet
        self._tell()

    async def _next(self, since: int, opened: int, only: frozenset[str] | None) -> _Piece:
        """Streams that keep up all want the same piece, which is made once."""
        assert self._board is not None
        key = self._board.last, since, max(since, opened), only
        if (piece := self._pieces.get(key)) is None:
            making = self._sessions.compute(_piece, self._board, since, opened, only)
            piece = self._pieces[key] = asyncio.create_task(making)
            piece.add_done_callback(lambda _: self._pieces.pop(key))
        return await asyncio.shield(piece)

    async def feed(self, since: int, opened: int, only: frozenset[str] | None) -> Feed:
        assert self._board is not None
        while since < self._board.last or not self.deleted:
            if since == self._board.last:
                await self.news()
                continue
            events, since = await self._next(since, opened, only)
            for own in events:
                yield own
        yield Events(orjson.dumps({"model": self._fleet.name}), "deleted")


class FleetWatches(Watches[_FleetWatch]):
    def __init__(self, sessions: Sessions, fleets: Fleets) -> None:
        super().__init__(sessions)
        self._fleets = fleets

    @asynccontextmanager
    async def follow(
        self, name: str, only: Sequence[str] | None, everything: bool
    ) -> AsyncIterator[Feed]:
        """A row for each session that changes from now on. With `everything`, first one for all."""
        fleet = await self._fleets.named(name)
        with self._reading(
            fleet.stored.id, lambda: _FleetWatch(self._sessions, self._fleets, fleet)
        ) as watch:
            opened = await watch.fresh()
            yield watch.feed(0 if everything else opened, opened, frozenset(only) if only else None)

    def _notice(self, writes: Sequence[AnyWrite]) -> None:
        for watch in self._watches.values():
            for write in writes:
                watch.notice(write)
