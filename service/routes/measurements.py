"""Posting, reading and deleting a session's readings."""

import time
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from service.errors import Invalid
from service.routes.attending import read_stored
from service.routes.bodies import sessions_of
from service.routes.reference import IDEMPOTENCY_KEY, answers, table_body
from service.routes.replies import (
    Name,
    json_reply,
    page_reply,
    read_post,
    wanted_media,
    window_of,
)
from service.schemas.answers import Posted, Rows
from service.schemas.queries import DeleteQuery, MeasurementsQuery, PostQuery
from service.sessions import past

router = APIRouter(prefix="/v1/sessions/{name}/measurements", tags=["Measurements"])


@router.post(
    "",
    responses=answers(Posted),
    openapi_extra={
        **table_body({"t": "2026-03-04T05:06:07Z", "temp": 21.4}),
        "parameters": [IDEMPOTENCY_KEY],
    },
)
async def post_measurements(
    request: Request, name: Name, query: Annotated[PostQuery, Query()]
) -> Response:
    """Add readings. Late rows take their true place, and repeated rows count once."""
    return json_reply(await sessions_of(request).post(name, await read_post(request, query)))


@router.get("", responses=answers(Rows, tables=True))
async def get_measurements(
    request: Request, name: Name, query: Annotated[MeasurementsQuery, Query()]
) -> Response:
    """The stored readings, in order of time."""
    media = wanted_media(request, query)
    window = window_of(query, media, time.time_ns())
    page = await read_stored(
        request, name, lambda source, *at: past.measurements(source, window, *at)
    )
    return await page_reply(request, page, window, media)


@router.delete("", status_code=204)
async def delete_measurements(
    request: Request, name: Name, query: Annotated[DeleteQuery, Query()]
) -> None:
    """Delete the readings in a span of time, and re-run the rest."""
    if query.all == (query.start is not None or query.to is not None):
        raise Invalid("Say which readings to delete: either ?from= and ?to=, or ?all=true.")
    await sessions_of(request).remove(name, *query.span(time.time_ns()))
