"""Fitting on request, and the models that are stored: fits here, and classifiers likewise."""

import asyncio
import secrets
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any, ClassVar, Protocol, get_args

from service.errors import Conflict, Invalid, NotFound, shown
from service.fits.continuing import carried_on
from service.fits.job import Job, Outcome, Task, opened, perform
from service.fits.predicting import Predictor
from service.fits.workers import Departure, Workers
from service.schemas.fits.plan import parse_plan
from service.schemas.queries import BandQuery, CellsQuery, PutFitQuery
from service.sessions.budget import Budget
from service.sessions.committer import Committer
from service.sessions.past import session_table
from service.sessions.registry import Sessions
from service.store.records import Collection, FitPart, FitPiece, FitWrite, StoredFit
from service.store.view import View
from service.tables.formats import Upload
from service.tables.results import Results

Body = tuple[Upload, Upload | None]
# Opened fits stay in memory up to this many bytes. Each counts as its arrays and a little more.
_ROOM, _OVERHEAD = 256 * 2**20, 2**14
_PIECE = 2**20  # bytes in a commit
_HEAVY_SECONDS = 0.2
_SOONER = "Use fewer rows, terms, folds or candidates."


def _pieces(fit: int, outcome: Outcome) -> Iterator[FitPiece]:
    for part in get_args(FitPart):
        data = getattr(outcome, part)
        for start in range(0, len(data), _PIECE):
            yield FitPiece(fit, part, start, data[start : start + _PIECE])


class _Sized(Protocol):
    size: int  # in bytes


class Registry[Opened: _Sized](ABC):
    """One collection of stored models, with those in use kept open."""

    collection: ClassVar[Collection]
    task: ClassVar[Task[Any]]

    @abstractmethod
    def _opened(self, spec: str, models: bytes) -> Opened: ...

    def __init__(self, sessions: Sessions, workers: Workers) -> None:
        self._sessions, self._workers = sessions, workers
        self._open: OrderedDict[str, tuple[int, Opened]] = OrderedDict()  # with its id
        self._bytes = 0
        # Held to change or open a stored fit, so that none in memory is older than the store's.
        self._turn = asyncio.Lock()

    async def _job(self, body: Body, query: CellsQuery, budget: Budget, gone: Departure) -> Job:
        sessions, heavy = self._sessions, any(part and part.heavy for part in body)
        found = await self._workers.run(
            opened,
            self.task,
            *body,
            query,
            seconds=_HEAVY_SECONDS * heavy,
            budget=budget,
            gone=gone,
        )
        if isinstance(found, Job):
            return found
        draft, data = found
        if isinstance(data, Upload):
            return await sessions.compute(
                lambda: self.task.job(draft, data.table(sessions.settings), query, budget)
            )
        table = await sessions.read(data, session_table)
        return await sessions.compute(self.task.job, draft, table, query, budget)

    async def _perform(
        self, job: Job, name: str | None, budget: Budget, gone: Departure
    ) -> Outcome:
        return await self._workers.run(
            self.task.perform, job, name, seconds=job.seconds, budget=budget, gone=gone
        )

    async def put(
        self, name: str, body: Body, query: PutFitQuery, gone: Departure
    ) -> tuple[bytes, bool]:
        """The answer, and whether the name is new."""
        budget = Budget(self._sessions.settings, advice=_SOONER)
        job = await self._job(body, query, budget, gone)
        digest = await self._sessions.compute(job.digest)
        rival = partial(self._rival, name, digest, query.replace)
        if (old := await rival()) and old.digest == digest:
            return await self.answer(name), False
        new = await self._perform(job, name, budget, gone)
        fit = StoredFit(secrets.randbits(62), name, new.rows, digest, new.spec)

        async def finish(committer: Committer) -> bool:
            # Another request may have taken the name meanwhile.
            old, last = await rival(), list[FitPiece]()
            for piece in _pieces(fit.id, new):
                # A shared store takes it in one commit, which holds up no other.
                if len(piece.data) == _PIECE and not self._sessions.store.shared:
                    await committer.write([FitWrite(self.collection, (piece,))])
                else:
                    last.append(piece)
            self._forget(name)
            drop = None if old is None else old.id
            await committer.write([FitWrite(self.collection, tuple(last), drop, fit)])
            return old is None

        return new.answer, await self._change(finish)

    async def _change[Result](self, work: Callable[[Committer], Awaitable[Result]]) -> Result:
        async with self._turn:
            return await self._sessions.claims.settle((), work, long=True)

    async def _rival(self, name: str, digest: bytes, replace: bool) -> StoredFit | None:
        old = await self._sessions.consult(lambda view, _: view.fit(self.collection, name))
        if old and old.digest != digest and not replace:
            raise Conflict(
                f"{self.task.noun.capitalize()} {shown(name)} has another spec or other data. "
                "Add ?replace=true to fit anew."
            )
        return old

    async def _read[Result](self, name: str, work: Callable[[View, StoredFit], Result]) -> Result:
        def reading(view: View, _: Budget) -> Result:
            if (fit := view.fit(self.collection, name)) is None:
                raise NotFound(f"There is no {self.task.noun} {shown(name)}. Create it with PUT.")
            return work(view, fit)

        return await self._sessions.consult(reading)

    async def answer(self, name: str) -> bytes:
        return await self._read(name, lambda view, fit: view.fit_part(fit.id, "answer"))

    async def delete(self, name: str) -> None:
        async def deleting(committer: Committer) -> None:
            self._forget(name)
            drop = await self._read(name, lambda _, fit: fit.id)
            await committer.write([FitWrite(self.collection, drop=drop)])

        await self._change(deleting)

    def _forget(self, name: str) -> None:
        if (old := self._open.pop(name, None)) is not None:
            self._bytes -= old[1].size + _OVERHEAD

    async def predictor(self, name: str) -> Opened:
        if self._sessions.store.shared and name in self._open:
            # Another process may have replaced or deleted it.
            key = await self._sessions.glance(lambda view: view.fit_id(self.collection, name))
            if name in self._open and self._open[name][0] != key:
                self._forget(name)
        if name not in self._open:
            async with self._turn:
                if name not in self._open or self._sessions.store.shared:
                    await self._load(name)
        self._open.move_to_end(name)
        return self._open[name][1]

    async def _load(self, name: str) -> None:
        held = self._open.get(name)

        def opening(view: View, fit: StoredFit) -> tuple[int, Opened]:
            if held is not None and held[0] == fit.id:
                return held
            return fit.id, self._opened(fit.spec, view.fit_part(fit.id, "models"))

        new = await self._read(name, opening)
        self._forget(name)
        self._bytes += new[1].size + _OVERHEAD
        while self._open and self._bytes > _ROOM:
            self._forget(next(iter(self._open)))
        self._open[name] = new


class Fits(Registry[Predictor]):
    collection = "fits"
    task = Task("fit", parse_plan, Job.of, perform)

    def _opened(self, spec: str, models: bytes) -> Predictor:
        return Predictor(spec, models)

    async def fit(self, body: Body, query: CellsQuery, gone: Departure) -> bytes:
        budget = Budget(self._sessions.settings, advice=_SOONER)
        job = await self._job(body, query, budget, gone)
        return (await self._perform(job, None, budget, gone)).answer

    async def rows(self, name: str, query: BandQuery) -> Results:
        def reading(view: View, fit: StoredFit) -> Results:
            stored = Predictor(fit.spec, view.fit_part(fit.id, "models"))
            return stored.beside(view.fit_part(fit.id, "excerpt"), query.level)

        return await self._read(name, reading)

    async def carried_on(self, name: object, keys: dict[str, Any]) -> dict[str, Any]:
        """The model of a session that carries a fit on."""
        if not isinstance(name, str):
            raise Invalid(f"fit must be the name of a stored fit, not {shown(name)}.")
        return await self._sessions.compute(carried_on, await self.predictor(name), keys)
