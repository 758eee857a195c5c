"""Creating, listing, reading and deleting sessions."""

import time
from typing import Annotated

import orjson
from fastapi import APIRouter, Query, Request, Response

from service.errors import Invalid, listed
from service.routes.bodies import sessions_of
from service.routes.reference import MODEL_BODY, answers
from service.routes.replies import (
    Name,
    catalogue_reply,
    fleets_of,
    json_reply,
    read_model,
)
from service.schemas.answers import Rows, Session
from service.schemas.queries import CatalogueQuery, NoQuery, PutQuery, SpanQuery
from service.sessions.snapshot import Snapshot
from service.store.view import View

router = APIRouter(prefix="/v1/sessions", tags=["Sessions"])


async def _described(request: Request, snapshot: Snapshot, status: int = 200) -> Response:
    session, state = snapshot.session, orjson.Fragment(snapshot.state)
    model = orjson.Fragment(session.model)
    body = {
        "name": session.name,
        "model": model,
        "learned": snapshot.engine.learned,
        "state": state,
    }
    if session.fleet is not None:
        stored = await sessions_of(request).glance(lambda view: view.model_by_id(session.fleet))
        body["follows"] = stored and stored.name
    return json_reply(orjson.dumps(body), status)


@router.get("", responses=answers(Rows, tables=True))
async def list_sessions(request: Request, query: Annotated[CatalogueQuery, Query()]) -> Response:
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
    sessions, model = sessions_of(request), await read_model(request)
    if isinstance(model, dict) and "model" in model:
        if others := model.keys() - {"model"}:
            raise Invalid(
                f"A session that follows a stored model takes no {listed(sorted(others))}."
            )
        fleet = await fleets_of(request).named(model["model"])
        snapshot, new = await sessions.put(name, fleet.engine, fleet.stored, query.replace)
    else:
        engine = await sessions.compute(sessions.engines.requested, model)
        snapshot, new = await sessions.put(name, engine, None, query.replace)
    return await _described(request, snapshot, 201 if new else 200)


@router.get("/{name}", responses=answers(Session))
async def get_session(request: Request, name: Name, _: Annotated[NoQuery, Query()]) -> Response:
    """The session's model and newest estimate."""
    return await _described(request, await sessions_of(request).snapshot(name))


@router.post("/{name}/learn", responses=answers(Session))
async def learn(request: Request, name: Name, query: Annotated[SpanQuery, Query()]) -> Response:
    """Learn the noise again now, from the newest readings or from those in a span of time."""
    snapshot = await sessions_of(request).upkeep.learn_now(name, query.span(time.time_ns()))
    return await _described(request, snapshot)


@router.delete("/{name}", status_code=204)
async def delete_session(request: Request, name: Name, _: Annotated[NoQuery, Query()]) -> None:
    """Delete the session and all its readings."""
    await sessions_of(request).delete(name)
