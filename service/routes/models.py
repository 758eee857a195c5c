"""Stored models, and feeding their fleets."""

from typing import Annotated

import orjson
from fastapi import APIRouter, Query, Request, Response

from service.fleets.fleet import Fleet
from service.routes.reference import IDEMPOTENCY_KEY, STORED_MODEL_BODY, answers, table_body
from service.routes.replies import (
    Name,
    catalogue_reply,
    fleets_of,
    json_reply,
    read_model,
    read_post,
)
from service.schemas.answers import Rows
from service.schemas.fleets import FleetPosted, Stored
from service.schemas.queries import CatalogueQuery, NoQuery, PutQuery, TableQuery
from service.store.view import View

router = APIRouter(prefix="/v1/models", tags=["Fleets"])


async def _described(request: Request, fleet: Fleet, status: int = 200) -> Response:
    model = orjson.loads(fleet.stored.model) | ({"by": fleet.by} if fleet.by else {})
    body = {"name": fleet.name, "model": model, "sessions": await fleets_of(request).size(fleet)}
    if kept := await fleets_of(request).kept(fleet):
        body["kept_earlier_model"] = kept
    return json_reply(orjson.dumps(body), status)


@router.get("", responses=answers(Rows, tables=True))
async def list_models(request: Request, query: Annotated[CatalogueQuery, Query()]) -> Response:
    """A row for each stored model, by name: `name`, `kind` and the `count` of its sessions."""
    return await catalogue_reply(request, query, View.models)


@router.put(
    "/{name}",
    responses={**answers(Stored), 201: {"model": Stored, "description": "The model is new."}},
    openapi_extra=STORED_MODEL_BODY,
)
async def put_model(request: Request, name: Name, query: Annotated[PutQuery, Query()]) -> Response:
    """Store a model for a fleet of sessions. They follow it when it is replaced."""
    fleet, new = await fleets_of(request).put(name, await read_model(request), query.replace)
    return await _described(request, fleet, 201 if new else 200)


@router.get("/{name}", responses=answers(Stored))
async def get_model(request: Request, name: Name, _: Annotated[NoQuery, Query()]) -> Response:
    """The model, and how many sessions follow it."""
    return await _described(request, await fleets_of(request).named(name))


@router.delete("/{name}", status_code=204)
async def delete_model(request: Request, name: Name, _: Annotated[NoQuery, Query()]) -> None:
    """Delete a model that no session follows."""
    await fleets_of(request).delete(name)


@router.post(
    "/{name}/measurements",
    responses=answers(FleetPosted),
    openapi_extra={
        **table_body({"session": "hall", "t": "2026-03-04T05:06:07Z", "temp": 21.4}),
        "parameters": [IDEMPOTENCY_KEY],
    },
)
async def post_fleet_measurements(
    request: Request, name: Name, query: Annotated[TableQuery, Query()]
) -> Response:
    """Add readings to the sessions `{model}:{value}`, which are created as they appear.

    The value is from the columns that the model's `by` lists, or else from `session`.
    """
    return json_reply(await fleets_of(request).post(name, await read_post(request, query)))
