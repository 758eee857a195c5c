"""Event streams of a session, and of a fleet."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.sse import format_sse_event

from service.fleets.names import meant_names
from service.fleets.watching import FleetWatches
from service.routes.bodies import header
from service.routes.replies import Name
from service.routes.streams import EVENT_STREAM, EventStream
from service.schemas.fleets import FleetEventsQuery
from service.schemas.queries import NoQuery
from service.sessions.watching import SessionWatches

router = APIRouter(prefix="/v1")

_LAST_EVENT_ID = {
    "name": "Last-Event-ID",
    "in": "header",
    "description": "Any value acts as `all=true`, so a client that reconnects misses no row.",
    "schema": {"type": "string"},
}


def _events(example: str) -> dict[int | str, dict[str, Any]]:
    content = {EVENT_STREAM: {"schema": {"type": "string"}, "example": f"data: {example}\n\n"}}
    return {200: {"description": "Server-sent events, without end.", "content": content}}


@router.get(
    "/sessions/{name}/events",
    tags=["Estimates"],
    response_class=Response,
    responses=_events(
        '{"names":["temp"],"mean":{"temp":21.4},"std":{"temp":0.5},"cov":[[0.25]],'
        '"t":60,"last_measured":60,"count":1,"log_likelihood":0.0}'
    ),
)
async def get_events(request: Request, name: Name, _: Annotated[NoQuery, Query()]) -> Response:
    """The state at once, and again at each change. A slow reader gets the newest.

    The event `deleted` ends the stream.
    """
    watches: SessionWatches = request.scope["state"]["session_watches"]
    return EventStream(watches.follow(name))


@router.get(
    "/models/{name}/events",
    tags=["Fleets"],
    response_class=Response,
    responses=_events('{"session":"rooms:hall","t":60,"age":0.01,"temp":21.4,"temp_std":0.5}'),
    openapi_extra={"parameters": [_LAST_EVENT_ID]},
)
async def get_fleet_events(
    request: Request, name: Name, query: Annotated[FleetEventsQuery, Query()]
) -> Response:
    """A row of the state table for each session that changes. A slow reader gets each one's newest.

    The event `removed` names a session that was deleted or has left, and `deleted` ends the stream.
    """
    watches: FleetWatches = request.scope["state"]["fleet_watches"]
    everything = query.all or bool(header(request, b"last-event-id"))
    feed = watches.follow(name, meant_names(name, query.session), everything)
    # An id with no data is no event, but a browser sends it back when it reconnects.
    return EventStream(feed, format_sse_event(id="all"))
