"""Storing models, feeding their fleets, and reading every session's state."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import orjson

from service.errors import Conflict, Invalid, Unavailable, shown
from service.fleets.feeding import Feeding
from service.fleets.fleet import SESSION, Batch, Delivery, Fleet, missing_model
from service.fleets.names import named_rows
from service.fleets.outcome import Outcome
from service.fleets.states import AGE, States, read_states
from service.fleets.tending import Tending
from service.fleets.walking import Walk
from service.schemas.fleets import FleetKeys
from service.schemas.models import validated
from service.schemas.values import check_distinct
from service.sessions import timeline
from service.sessions.budget import Budget
from service.sessions.columns import forecast_headings, grid_headings, history_headings
from service.sessions.committer import Committer
from service.sessions.engine import Engine
from service.sessions.parking import parking
from service.sessions.posting import Post
from service.sessions.registry import Sessions
from service.store.records import FleetReceipt, ModelWrite, StoredModel
from service.store.view import Among, View

_Fed = tuple[Outcome, bytes]  # with the answer to a post
_NAMED = 100
_BUILT = 256  # models that stay in memory


class _Asked(NamedTuple):
    """A post of a table, and the keys of its answer that are known beforehand."""

    post: Post
    fleet: Fleet
    fields: dict[str, Any]


class Fleets:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions, self._tending = sessions, Tending(sessions)
        self._built: dict[str, Fleet] = {}

    async def find(self, name: str) -> Fleet | None:
        sessions = self._sessions
        stored = await sessions.glance(lambda view: view.model(name))
        if (fleet := self._built.get(name)) is not None and fleet.stored == stored:
            return fleet
        self._built.pop(name, None)
        if stored is None:
            return None
        fleet = await sessions.compute(Fleet, stored, sessions.engines, sessions.store.code)
        if len(self._built) >= _BUILT:
            del self._built[next(iter(self._built))]
        self._built[name] = fleet
        return fleet

    async def named(self, name: object) -> Fleet:
        if not isinstance(name, str):
            raise Invalid(f"model must be the name of a stored model, not {shown(name)}.")
        if (fleet := await self.find(name)) is None:
            raise missing_model(name)
        return fleet

    def _requested(self, document: object) -> tuple[Engine, list[str]]:
        own = {"by": document.pop("by")} if isinstance(document, dict) and "by" in document else {}
        by = validated(FleetKeys, own, "model").by
        engine = self._sessions.engines.requested(document)
        names, advice = engine.names, "Rename the state, channel or input."
        check_distinct([SESSION, AGE, *grid_headings(names)], advice)
        for headings in (history_headings(names), forecast_headings(names), engine.layout.columns):
            check_distinct([SESSION, *headings], advice)
        check_distinct(["t", *by, *engine.layout.columns], "by needs columns of its own.")
        return engine, by

    async def put(self, name: str, document: object, replace: bool) -> tuple[Fleet, bool]:
        """The model, and whether it is new."""
        sessions = self._sessions
        engine, by = await sessions.compute(self._requested, document)
        keys = orjson.dumps(by).decode()

        async def putting(committer: Committer) -> tuple[Fleet, bool]:
            if (old := await self.find(name)) is None:
                write = ModelWrite(StoredModel(timeline.new_id(), 1, name, engine.text, keys), None)
            else:
                alike = old.engine.spec.meaning() == engine.spec.meaning()
                if alike and old.by == tuple(by) and not (replace and await self.kept(old)):
                    return old, False
                if not replace:
                    raise Conflict(
                        f"Model {shown(name)} is stored with other keys. Add ?replace=true, and "
                        "its sessions keep their readings and re-run them under this one."
                    )
                key, version, _, model, _ = old.stored
                if not alike:
                    await sessions.consult(partial(_check_rerun, key, engine))
                stored = StoredModel(key, version + 1, name, model if alike else engine.text, keys)
                write = ModelWrite(stored, version)
            await committer.write([write])
            new = Fleet(write.model, sessions.engines, sessions.store.code)
            if old is not None:
                self._tending.follow(new)
            return new, old is None

        return await sessions.claims.settle([f"/{name}"], putting)

    async def size(self, fleet: Fleet) -> int:
        return await self._sessions.consult(lambda view, _: view.size_of(fleet.stored.id))

    async def kept(self, fleet: Fleet) -> list[str]:
        """The first sessions whose readings could not run under the model."""
        if fleet.stored.version == 1:
            return []
        return await self._sessions.consult(lambda view, _: view.apart_from(fleet.stored, _NAMED))

    async def delete(self, name: str) -> None:
        async def deleting(committer: Committer) -> None:
            fleet = await self.named(name)
            if size := await self.size(fleet):
                raise Conflict(
                    f"Model {shown(name)} still has {size:,} session{'s' * (size > 1)}. "
                    "Delete those first, or give them another model."
                )
            await committer.write([ModelWrite(fleet.stored, fleet.stored.version, delete=True)])

        await self._sessions.claims.settle([f"/{name}"], deleting)

    async def post(self, name: str, post: Post) -> bytes:
        """Answer once every session's rows are on disk."""
        fleet, settings = await self.named(name), self._sessions.settings

        def reading() -> tuple[Batch, dict[str, Any]]:
            intake = post.read(fleet.engine, settings, (*fleet.by, SESSION))
            groups, unused = named_rows(fleet, intake)
            batch = Batch.of(Delivery(fleet, groups, *intake[:3]), settings)
            return batch, {"ignored_columns": unused, **intake.counts}

        batch, fields = await self._sessions.compute(reading)
        return (await self._feed([batch], post.now, _Asked(post, fleet, fields)))[1]

    async def feed(self, batches: Sequence[Batch], now: int) -> Outcome:
        """Store all of them that can be, in one commit."""
        return (await self._feed(batches, now, None))[0]

    async def _feed(self, batches: Sequence[Batch], now: int, asked: _Asked | None) -> _Fed:
        sessions = self._sessions

        def feeding(view: View, budget: Budget) -> _Fed:
            own = Feeding(sessions.loader, view, budget, now, lenient=asked is None)
            if asked is None:
                return own.take(batches), b""
            return _answer(asked, own, batches, view, budget)

        async def attempt(committer: Committer) -> _Fed:
            fed, answer = await sessions.consult(feeding)
            if fed.writes and not fed.behind:
                async with parking(committer, fed.writes) as writes:
                    await committer.write(writes)
            return fed, answer

        names = (
            batches[0].claim
            if len(batches) == 1
            else frozenset().union(*(own.claim for own in batches))
        )
        budget = Budget(sessions.settings)
        while (done := await sessions.claims.settle(names, attempt, long=True))[0].behind:
            await self._tending.catch_up(done[0].behind, budget)
        fed, answer = done
        sessions.tally.add(fed.counts)
        for snapshot in fed.kept:
            sessions.remember(snapshot)
        await self._tending.teach(fed.due)
        return fed, answer

    async def states(
        self,
        fleet: Fleet,
        budget: Budget,
        after: str = "",
        limit: int | None = None,
        only: Sequence[str] | None = None,
    ) -> States:
        """Of the sessions after a name, or `only` of those among them with these names."""
        sessions, among, replays = self._sessions, Among(fleet.stored.id, after, only), False

        def reading(view: View, afresh: Budget) -> States:
            # Catching up may have taken nearly all the time.
            left = afresh if replays else budget
            return read_states(fleet, among, limit, sessions.loader, replays, view, left)

        while (found := await sessions.consult(reading)).behind:
            try:
                await self._tending.catch_up(found.behind, budget)
            except Unavailable:
                if replays or budget.left < 0:
                    raise
            # The disk may be full, or a replica of another release may keep writing its own heads.
            replays = True
        return found

    async def walk[AnyWalk: Walk](self, fleet: Fleet, start: Callable[[Fleet], AnyWalk]) -> AnyWalk:
        """Take a walk to its end. It starts again if the model is replaced on the way."""
        walk = start(fleet)

        def advancing(view: View, _: Budget) -> list[str]:
            nonlocal walk
            if (newest := walk.fleet.as_in(view)) is not walk.fleet:
                walk = start(newest)
            return walk.advance(view)

        while not walk.done:
            await self._tending.catch_up(await self._sessions.consult(advancing), walk.budget)
        return walk


def _check_rerun(fleet: int, engine: Engine, view: View, budget: Budget) -> None:
    budget.advise("Its longest session has too many readings to run again under this model.")
    budget.afford(view.longest(fleet) * engine.filter.row_cost)


def _answer(
    asked: _Asked, feeding: Feeding, batches: Sequence[Batch], view: View, budget: Budget
) -> _Fed:
    """Feed the sessions, unless this is a repeat. A receipt commits with the rows."""
    post, fleet, fields = asked
    if post.key and (earlier := post.earlier_answer(fleet.stored.id, view, budget.settings)):
        return Outcome(False), earlier
    fed = feeding.take(batches)
    own = {**fed.counts._asdict(), "sessions": fed.sessions, "created": fed.created, **fields}
    answer = orjson.dumps(
        own | {"expired": fed.expired} if fleet.engine.retain or fed.expired else own
    )
    if post.key:
        fed.writes.append(FleetReceipt(fleet.stored.id, post.receipt(answer, budget.settings)))
    return fed, answer
