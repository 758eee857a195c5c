"""Answers that come with findings in plain words."""

import time
from functools import partial
from typing import Annotated

import orjson
from fastapi import APIRouter, Query, Request, Response

from service.routes.attending import attended, read_stored
from service.routes.bodies import read_json, read_upload, sessions_of, work_on
from service.routes.reference import answers
from service.routes.replies import Name, json_reply
from service.schemas.answers import Crossing, Diagnostics, LiveDecision
from service.schemas.conditions import LiveDecideSpec
from service.schemas.models import validated
from service.schemas.queries import CrossingQuery, NoQuery, StateQuery
from service.sessions import timeline
from service.sessions.crossing import predict_crossing
from service.sessions.deciding import decide
from service.sessions.diagnostics import diagnose
from service.sessions.moments import at_moment
from service.tables.formats import JSON

router = APIRouter(prefix="/v1/sessions/{name}", tags=["Estimates"])

_DECIDE_BODY = {
    "description": "The classes, and what each action costs in each.",
    "content": {
        JSON: {
            "schema": LiveDecideSpec.model_json_schema(),
            "example": {
                "classes": {"hot": "temp > 30", "fine": "else"},
                "loss": {"hot": {"cool": 0, "wait": 9}, "fine": {"cool": 1, "wait": 0}},
                "ahead": "10m",
            },
        }
    },
}


@router.get("/crossing", responses=answers(Crossing))
async def get_crossing(
    request: Request, name: Name, query: Annotated[CrossingQuery, Query()]
) -> Response:
    """How likely a state is to reach a level within a horizon, and when."""
    now = time.time_ns()
    answer = await read_stored(
        request,
        name,
        lambda source, *at: predict_crossing(
            timeline.reopen(source, *at).snapshot, query, now, *at
        ),
    )
    return json_reply(orjson.dumps(answer))


@router.post(
    "/decide", responses=answers(LiveDecision), openapi_extra={"requestBody": _DECIDE_BODY}
)
async def post_decide_on_state(
    request: Request, name: Name, query: Annotated[StateQuery, Query()]
) -> Response:
    """The action of least expected loss, given the state now or at another moment.

    Each class is a condition on the states, and the first that holds wins. Changes nothing.
    """
    sessions, body = sessions_of(request), await read_upload(request)
    document = await read_json(request, body) if body.body else {}
    spec = await work_on(request, body, validated, LiveDecideSpec, document, "request")
    work = partial(decide, spec, await sessions.snapshot(name))
    with attended(request) as budget:
        return json_reply(await at_moment(sessions, name, spec.moment(query), budget, work))


@router.get("/diagnostics", responses=answers(Diagnostics))
async def get_diagnostics(request: Request, name: Name, _: Annotated[NoQuery, Query()]) -> Response:
    """Whether the model fits the newest 2,000 rows, and what to do if it does not."""
    now = time.time_ns()
    answer = await read_stored(
        request, name, lambda source, *at: diagnose(timeline.reopen(source, *at).snapshot, now, *at)
    )
    return json_reply(orjson.dumps(answer))
