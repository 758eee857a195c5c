"""Fitting on request, and the fits that are stored."""

import asyncio
from collections import OrderedDict
from functools import partial
from typing import Any

from service.errors import Conflict, Invalid, NotFound, Unavailable, shown
from service.fits.continuing import carried_on
from service.fits.job import Job, opened, perform, session_table
from service.fits.predicting import Predictor
from service.fits.workers import Departure, Workers
from service.schemas.queries import CellsQuery, PutFitQuery
from service.sessions.budget import Budget
from service.sessions.registry import Commit, Sessions
from service.store.records import FitWrite, StoredFit
from service.tables.formats import Upload

Body = tuple[Upload, Upload | None]
# Opened fits stay in memory up to this many bytes. Each counts as its arrays and a little more.
_ROOM, _OVERHEAD = 256 * 2**20, 2**14
_HEAVY_SECONDS = 0.2
_SOONER = "Use fewer rows, terms, folds or candidates."


class Fits:
    def __init__(self, sessions: Sessions, workers: Workers) -> None:
        self._sessions, self._workers = sessions, workers
        self._open: OrderedDict[str, Predictor] = OrderedDict()
        self._bytes = 0
        # Held to change or open a stored fit, so that none in memory is older than the store's.
        self._turn = asyncio.Lock()

    async def _job(self, body: Body, query: CellsQuery, budget: Budget, gone: Departure) -> Job:
        sessions, heavy = self._sessions, any(part and part.heavy for part in body)
        found = await self._workers.run(
            opened, *body, query, seconds=_HEAVY_SECONDS * heavy, budget=budget, gone=gone
        )
        if isinstance(found, Job):
            return found
        plan, data = found
        if isinstance(data, Upload):
            table = await sessions.compute(data.table, sessions.settings)
        else:
            table = await sessions.read(data, session_table)
        return await sessions.compute(Job.of, plan, table, query, budget)

    async def _perform(self, job: Job, keep: bool, budget: Budget, gone: Departure) -> StoredFit:
        return await self._workers.run(
            perform, job, keep, seconds=job.seconds, budget=budget, gone=gone
        )

    async def fit(self, body: Body, query: CellsQuery, gone: Departure) -> bytes:
        budget = Budget(self._sessions.settings, advice=_SOONER)
        job = await self._job(body, query, budget, gone)
        return (await self._perform(job, False, budget, gone)).answer

    async def put(
        self, name: str, body: Body, query: PutFitQuery, gone: Departure
    ) -> tuple[StoredFit, bool]:
        """The fit, and whether its name is new."""
        budget = Budget(self._sessions.settings, advice=_SOONER)
        job = await self._job(body, query, budget, gone)
        digest = await self._sessions.compute(job.digest)
        rival = partial(self._rival, name, digest, query.replace)
        if (old := await rival()) and old.digest == digest:
            return old, False
        new = (await self._perform(job, True, budget, gone))._replace(name=name, digest=digest)
        async with self._turn:
            # Another request may have taken the name meanwhile.
            old = await rival()
            await self._write(FitWrite(name, new))
        return new, old is None

    async def _rival(self, name: str, digest: bytes, replace: bool) -> StoredFit | None:
        old = await self._sessions.consult(lambda view, _: view.fit(name))
        if old and old.digest != digest and not replace:
            raise Conflict(
                f"Fit {shown(name)} has another spec or other data. Add ?replace=true to fit anew."
            )
        return old

    async def stored(self, name: str) -> StoredFit:
        if (found := await self._sessions.consult(lambda view, _: view.fit(name))) is None:
            raise NotFound(f"There is no fit {shown(name)}. Create it with PUT.")
        return found

    async def delete(self, name: str) -> None:
        async with self._turn:
            await self.stored(name)
            await self._write(FitWrite(name, None))

    async def _write(self, write: FitWrite) -> None:
        self._forget(write.name)
        commit: Commit = asyncio.get_running_loop().create_future()
        self._sessions.committer.submit(write, commit.set_result)
        if (failure := await asyncio.shield(commit)) is not None:
            raise Unavailable(str(failure))

    def _forget(self, name: str) -> None:
        if (old := self._open.pop(name, None)) is not None:
            self._bytes -= old.size + _OVERHEAD

    async def carried_on(self, name: object, keys: dict[str, Any]) -> dict[str, Any]:
        """The model of a session that carries a fit on."""
        if not isinstance(name, str):
            raise Invalid(f"fit must be the name of a stored fit, not {shown(name)}.")
        return await self._sessions.compute(carried_on, await self.predictor(name), keys)

    async def predictor(self, name: str) -> Predictor:
        if name not in self._open:
            async with self._turn:
                if name not in self._open:
                    new = await self._sessions.compute(Predictor, await self.stored(name))
                    self._bytes += new.size + _OVERHEAD
                    while self._open and self._bytes > _ROOM:
                        self._forget(next(iter(self._open)))
                    self._open[name] = new
        self._open.move_to_end(name)
        return self._open[name]
