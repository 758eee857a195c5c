"""Reading a whole fleet: its tables, and its estimates for Prometheus."""

import re
import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from service.fleets.fleet import Fleet
from service.fleets.gauges import gauges
from service.fleets.names import meant_names
from service.fleets.tables import Crossings, Forecasts, Histories, Table
from service.fleets.walking import Asked
from service.routes import metrics
from service.routes.attending import attended
from service.routes.bodies import header, sessions_of
from service.routes.reference import answers
from service.routes.replies import Name, fleets_of, next_url, table_reply, wanted_media
from service.schemas.answers import Rows
from service.schemas.fleets import (
    FleetCrossingQuery,
    FleetForecastQuery,
    FleetHistoryQuery,
    FleetQuery,
    MembersQuery,
)
from service.store.view import Among
from service.tables.formats import JSON

router = APIRouter(prefix="/v1/models/{name}", tags=["Fleets"])

_TAKES_GZIP = re.compile(r"\bgzip\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))", re.IGNORECASE)
_GAUGE = 'estimand_estimate{model="rooms",session="rooms:hall",state="temp"} 21.4\n'
_ADVICE = "Name fewer sessions with ?session=, or take the table as pages of JSON."


@router.get("/state", responses=answers(Rows, tables=True))
async def get_fleet_state(
    request: Request, name: Name, query: Annotated[FleetQuery, Query()]
) -> Response:
    """A row for each session, by name: `session`, `t`, `age`, `<state>` and `<state>_std`."""
    fleets, media = fleets_of(request), wanted_media(request, query)
    limit, only = query.limit if media == JSON else None, meant_names(name, query.session)
    fleet = await fleets.named(name)
    with attended(request) as budget:
        states = await fleets.states(fleet, budget, query.after, limit and limit + 1, only)
    following = None
    if limit and len(states.names) > limit:
        states = states.at(np.arange(limit))
        following = next_url(request, {"after": states.names[-1]})
    frame = await sessions_of(request).compute(states.frame, time.time_ns())
    return await table_reply(request, frame, media, {"next": following})


async def _walked(
    request: Request, name: str, query: FleetQuery, start: Callable[[Asked, Fleet], Table]
) -> Response:
    sessions, fleets, media = sessions_of(request), fleets_of(request), wanted_media(request, query)
    fleet = await fleets.named(name)
    among = Among(fleet.stored.id, query.after, meant_names(name, query.session))
    limit = query.limit if media == JSON else None
    with attended(request) as budget:
        budget.advise(_ADVICE)
        asked = Asked(among, limit, time.time_ns(), sessions.loader, budget)
        table = await fleets.walk(fleet, partial(start, asked))
    following = table.after and next_url(request, table.onward())
    frame = await sessions.compute(table.frame)
    return await table_reply(request, frame, media, {"next": following}, table.times)


@router.get("/history", responses=answers(Rows, tables=True))
async def get_fleet_history(
    request: Request, name: Name, query: Annotated[FleetHistoryQuery, Query()]
) -> Response:
    """`session`, and then each session's history, by name. A page may end inside a session."""
    return await _walked(request, name, query, partial(Histories, query))


@router.get("/forecast", responses=answers(Rows, tables=True))
async def get_fleet_forecast(
    request: Request, name: Name, query: Annotated[FleetForecastQuery, Query()]
) -> Response:
    """`session`, and then each session's forecast, by name. A page has whole sessions."""
    return await _walked(request, name, query, partial(Forecasts, query))


@router.get("/crossing", responses=answers(Rows, tables=True))
async def get_fleet_crossing(
    request: Request, name: Name, query: Annotated[FleetCrossingQuery, Query()]
) -> Response:
    """A row for each session: `session`, `probability`, `median`, `low`, `high` and `findings`.

    A page of JSON ends after about two seconds of work.
    """
    return await _walked(request, name, query, partial(Crossings, query))


def _gzipped(pieces: Iterator[bytes]) -> Iterator[bytes]:
    packer = zlib.compressobj(1, wbits=16 + zlib.MAX_WBITS)
    yield from map(packer.compress, pieces)
    yield packer.flush()


@router.get(
    "/metrics",
    response_class=Response,
    responses={
        200: {
            "description": "Prometheus's text format.",
            "content": {"text/plain": {"schema": {"type": "string"}, "example": _GAUGE}},
        }
    },
)
async def get_fleet_metrics(
    request: Request, name: Name, query: Annotated[MembersQuery, Query()]
) -> Response:
    """Each session's estimate, its std, any probabilities and its age, as Prometheus gauges."""
    fleets, only = fleets_of(request), meant_names(name, query.session)
    with attended(request) as budget:
        states = await fleets.states(await fleets.named(name), budget, only=only)
    pieces, headers = gauges(states, time.time_ns()), {"Vary": "Accept-Encoding"}
    if _TAKES_GZIP.search(header(request, b"accept-encoding")):
        pieces, headers["Content-Encoding"] = _gzipped(pieces), "gzip"
    return StreamingResponse(pieces, headers=headers, media_type=metrics.MEDIA_TYPE)
