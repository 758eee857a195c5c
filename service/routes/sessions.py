"""Creating, listing, reading and deleting sessions."""

import time
from typing import Annotated

import orjson
from fastapi import APIRouter, Query, Request, Response

from service.routes.bodies import read_upload, sessions_of
from service.routes.reference import MODEL_BODY, answers
from service.routes.replies import (
    Name,
    catalogue_reply,
    fits_of,
    json_reply,
)
from service.schemas.answers import Rows, Session
from service.schemas.queries import ListQuery, NoQuery, PutQuery, SpanQuery
from service.sessions.snapshot import Snapshot
from service.store.view import View

router = APIRouter(prefix="/v1/sessions", tags=["Sessions"])


def _described(snapshot: Snapshot, status: int = 200) -> Response:
    session, state = snapshot.session, orjson.Fragment(snapshot.state)
    model = orjson.Fragment(session.model)
    body = {
        "name": session.name,
        "model": model,
        "learned": snapshot.engine.learned,
        "state": state,
    }
    return json_reply(orjson.dumps(body), status)


@router.get("", responses=answers(Rows, tables=True))
async def list_sessions(request: Request, query: Annotated[ListQuery, Query()]) -> Response:
    """A row for each session, by name: `name`, `kind` and `count`."""
    return await catalogue_reply(request, query, View.catalogue)


@router.put(
    "/{name}",
    responses={**answers(Session), 201: {"model": Session, "description": "The session is new."}},
    openapi_extra=MODEL_BODY,
)
async def put_session(
    request: Request, name: Name, query: Annotated[PutQuery, Query()]
) -> Response:
    """Create a session. The same model again is a 200; another is a 409 without `replace`."""
    sessions, upload = sessions_of(request), await read_upload(request)
    model = await sessions.compute(upload.json, sessions.settings)
    if isinstance(model, dict) and "fit" in model:
        model = await fits_of(request).carried_on(model.pop("fit"), model)
    engine = await sessions.compute(sessions.engines.requested, model)
    snapshot, new = await sessions.put(name, engine, query.replace)
    return _described(snapshot, 201 if new else 200)


@router.get("/{name}", responses=answers(Session))
async def get_session(request: Request, name: Name, _: Annotated[NoQuery, Query()]) -> Response:
    """The session's model and newest estimate."""
    return _described(await sessions_of(request).snapshot(name))


@router.post("/{name}/learn", responses=answers(Session))
async def learn(request: Request, name: Name, query: Annotated[SpanQuery, Query()]) -> Response:
    """Learn the noise again now, from the newest readings or from those in a span of time."""
    return _described(await sessions_of(request).upkeep.learn_now(name, query.span(time.time_ns())))


@router.delete("/{name}", status_code=204)
async def delete_session(request: Request, name: Name, _: Annotated[NoQuery, Query()]) -> None:
    """Delete the session and all its readings."""
    await sessions_of(request).delete(name)
