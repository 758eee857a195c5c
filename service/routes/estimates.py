"""A session's estimates: now, in the past and in the future."""

import time
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from estimators.filters.protocol import Carry
from service.routes.attending import attended, read_stored
from service.routes.bodies import read_upload, sessions_of, work_on
from service.routes.reference import answers, table_body
from service.routes.replies import (
    Name,
    json_reply,
    page_reply,
    table_reply,
    wanted_media,
    window_of,
)
from service.schemas.answers import Rows, State
from service.schemas.queries import ForecastQuery, PredictQuery, SessionHistoryQuery, StateQuery
from service.sessions import future, past
from service.sessions.budget import Budget
from service.sessions.moments import at_moment
from service.sessions.snapshot import Source, state_json

# Each smoothed page has to go through all later rows, so there had better be few.
_SMOOTHED_PAGE_ROWS = 200_000

router = APIRouter(prefix="/v1/sessions/{name}", tags=["Estimates"])


def _described(source: Source, carry: Carry, _: Budget) -> bytes:
    return state_json(source.engine, carry, source.dates)


@router.get("/state", responses=answers(State))
async def get_state(
    request: Request, name: Name, query: Annotated[StateQuery, Query()]
) -> Response:
    """The best estimate as of the newest row, or at another moment. Changes nothing."""
    sessions = sessions_of(request)
    if query.at is None and query.ahead is None:
        return json_reply((await sessions.snapshot(name)).state)
    with attended(request) as budget:
        return json_reply(await at_moment(sessions, name, query, budget, _described))


@router.get("/history", responses=answers(Rows, tables=True))
async def get_history(
    request: Request, name: Name, query: Annotated[SessionHistoryQuery, Query()]
) -> Response:
    """The estimate at each stored row, beside what was measured and expected; or on a grid."""
    media = wanted_media(request, query)
    window = window_of(query, media, time.time_ns())
    if query.smoothed and window.limit and "limit" not in request.query_params:
        window = window._replace(limit=_SMOOTHED_PAGE_ROWS)
    page = await read_stored(
        request, name, lambda source, *at: past.history(source, window, query, *at)
    )
    return await page_reply(request, page, window, media)


@router.get("/forecast", responses=answers(Rows, tables=True))
async def get_forecast(
    request: Request, name: Name, query: Annotated[ForecastQuery, Query()]
) -> Response:
    """Evenly spaced rows after the newest, with a band for each channel's next readings."""
    sessions = sessions_of(request)
    snapshot = await sessions.snapshot(name)
    with attended(request) as budget:
        frame = await sessions.compute(future.forecast, snapshot, query, time.time_ns(), budget)
    return await table_reply(request, frame, wanted_media(request, query), {})


@router.post(
    "/predict",
    responses=answers(Rows, tables=True),
    openapi_extra=table_body({"t": "2026-03-05T00:00:00Z"}),
)
async def predict(
    request: Request, name: Name, query: Annotated[PredictQuery, Query()]
) -> Response:
    """Forecast rows for a table of future times or inputs, in its order. Changes nothing.

    With `under` and `over`, `<channel>_decision` is the number of least expected cost.
    """
    sessions, upload = sessions_of(request), await read_upload(request)
    snapshot = await sessions.snapshot(name)
    with attended(request) as budget:
        table = await work_on(request, upload, upload.table, sessions.settings)
        frame, intake = await sessions.compute(
            future.predict, snapshot, table, query, time.time_ns(), budget
        )
    around = {"ignored_columns": list(intake.unused), **intake.counts}
    return await table_reply(request, frame, wanted_media(request, query), around)
