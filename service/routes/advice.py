"""Answers that come with findings in plain words."""

import time
from typing import Annotated

import orjson
from fastapi import APIRouter, Query, Request, Response

from service.routes.bodies import sessions_of
from service.routes.reference import answers
from service.routes.replies import Name, json_reply
from service.schemas.answers import Crossing, Diagnostics
from service.schemas.queries import CrossingQuery, NoQuery
from service.sessions import timeline
from service.sessions.crossing import predict_crossing
from service.sessions.diagnostics import diagnose

router = APIRouter(prefix="/v1/sessions/{name}", tags=["Estimates"])


@router.get("/crossing", responses=answers(Crossing))
async def get_crossing(
    request: Request, name: Name, query: Annotated[CrossingQuery, Query()]
) -> Response:
    """How likely a state is to reach a level within a horizon, and when."""
    now = time.time_ns()
    answer = await sessions_of(request).read(
        name,
        lambda source, *at: predict_crossing(
            timeline.reopen(source, *at).snapshot, query, now, *at
        ),
    )
    return json_reply(orjson.dumps(answer))


@router.get("/diagnostics", responses=answers(Diagnostics))
async def get_diagnostics(request: Request, name: Name, _: Annotated[NoQuery, Query()]) -> Response:
    """Whether the model fits the newest 2,000 rows, and what to do if it does not."""
    now = time.time_ns()
    answer = await sessions_of(request).read(
        name, lambda source, *at: diagnose(timeline.reopen(source, *at).snapshot, now, *at)
    )
    return json_reply(orjson.dumps(answer))
