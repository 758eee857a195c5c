"""Filtering a table with nothing stored."""

import time
from functools import partial
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Query, Request, Response

from service.errors import Invalid
from service.routes.attending import attended
from service.routes.bodies import read_spec_and_file, sessions_of
from service.routes.reference import FILTER_BODY, answers
from service.routes.replies import json_reply, table_reply, wanted_media
from service.schemas.answers import Filtered
from service.schemas.queries import FilterQuery
from service.sessions.batch import filter_table, stored_table
from service.tables.formats import JSON, Upload, session_named, table_from_json, taken_data

router = APIRouter(tags=["Filtering"])


async def _spec_and_data(request: Request) -> tuple[Any, Any]:
    sessions, (spec, file) = sessions_of(request), await read_spec_and_file(request)
    document = await sessions.compute(spec.json, sessions.settings)
    return document, taken_data(document, "model") if file is None else file


@router.post("/v1/filter", responses=answers(Filtered, tables=True), openapi_extra=FILTER_BODY)
async def filter_data(request: Request, query: Annotated[FilterQuery, Query()]) -> Response:
    """Run a model over a table: a history row for each input row, with unused columns kept."""
    sessions, media = sessions_of(request), wanted_media(request, query)
    if media != JSON and not query.rows:
        raise Invalid("With ?rows=false there is no table to format. Ask for JSON.")
    spec, data = await _spec_and_data(request)
    engine, settings = await sessions.compute(sessions.engines.requested, spec), sessions.settings
    now: int | None = time.time_ns()
    if isinstance(data, Upload):
        table = await sessions.compute(data.table, settings, engine.layout.words)
    elif (name := session_named(data)) is not None:
        if query.precision or query.time:
            raise Invalid(
                "A session's readings have their times. Leave out ?precision= and ?time=."
            )
        table, now = await sessions.read(name, partial(stored_table, engine)), None
    else:
        table = await sessions.compute(table_from_json, data, settings)
    with attended(request) as budget:
        summary, frame, _ = await sessions.compute(filter_table, engine, table, query, now, budget)
    if frame is None:
        return json_reply(orjson.dumps(summary))
    return await table_reply(request, frame, media, summary)
