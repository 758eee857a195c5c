"""From probabilities to actions."""

from typing import Annotated

import orjson
from fastapi import APIRouter, Query, Request, Response

from service.decisions import DecideSpec
from service.errors import Invalid
from service.routes.bodies import read_data, read_json, read_spec_and_file, sessions_of, work_on
from service.routes.reference import DECIDE_BODY, answers
from service.routes.replies import json_reply, results_reply, wanted_media
from service.schemas.answers import Decision
from service.schemas.models import validated
from service.schemas.queries import DecideQuery
from service.sessions.budget import Budget
from service.tables.formats import JSON

router = APIRouter(prefix="/v1", tags=["Decisions"])


def _one(document: object) -> bytes:
    return orjson.dumps(validated(DecideSpec, document, "request").decision())


@router.post("/decide", responses=answers(Decision, tables=True), openapi_extra=DECIDE_BODY)
async def post_decide(request: Request, query: Annotated[DecideQuery, Query()]) -> Response:
    """The action of least expected loss: for one case, or for each row of `data`."""
    sessions, media = sessions_of(request), wanted_media(request, query)
    body, data = await read_spec_and_file(request)
    document = await read_json(request, body)
    if data is None and isinstance(document, dict):
        data = document.pop("data", None)
    if data is None:
        if query.format not in (None, "json"):
            raise Invalid(f"One decision is {JSON}. For a table, give the probabilities as data.")
        return json_reply(await work_on(request, body, _one, document))
    spec = await sessions.compute(validated, DecideSpec, document, "request")
    table, budget = await read_data(request, data), Budget(sessions.settings)
    results = await sessions.compute(spec.decisions, table, query, budget)
    return await results_reply(request, results, media)
