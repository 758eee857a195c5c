"""Classifiers: fitting and storing them, and deciding on new rows."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from service.classifiers.registry import Classifiers
from service.routes.bodies import read_data, read_json, read_spec_and_file, sessions_of
from service.routes.reference import CLASSIFIER_BODY, CLASSIFY_BODY, answers
from service.routes.replies import (
    Name,
    brief,
    catalogue_reply,
    json_reply,
    results_reply,
    wanted_media,
)
from service.schemas.answers import Rows
from service.schemas.classifiers.answers import Classified, StoredClassifier
from service.schemas.queries import CatalogueQuery, DecideQuery, NoQuery, PutFitQuery
from service.sessions.budget import Budget
from service.store.view import View
from service.tables.formats import JSON, session_named, table_from_json

router = APIRouter(prefix="/v1/classifiers", tags=["Classifiers"])


def _classifiers(request: Request) -> Classifiers:
    classifiers: Classifiers = request.scope["state"]["classifiers"]
    return classifiers


@router.get("", responses=answers(Rows, tables=True))
async def list_classifiers(request: Request, query: Annotated[CatalogueQuery, Query()]) -> Response:
    """A row for each classifier, by name: `name`, `kind` and `count`."""
    return await catalogue_reply(request, query, partial(View.fits, collection="classifiers"))


@router.put(
    "/{name}",
    responses={
        **answers(StoredClassifier),
        201: {"model": StoredClassifier, "description": "The classifier is new."},
    },
    openapi_extra=CLASSIFIER_BODY,
)
async def put_classifier(
    request: Request, name: Name, query: Annotated[PutFitQuery, Query()]
) -> Response:
    """Fit and store a classifier. The same again is a 200; another a 409 without `replace`."""
    body = await read_spec_and_file(request)
    answer, new = await _classifiers(request).put(name, body, query, request.receive)
    return json_reply(answer, 201 if new else 200)


@router.get("/{name}", responses=answers(StoredClassifier))
async def get_classifier(request: Request, name: Name, _: Annotated[NoQuery, Query()]) -> Response:
    """A classifier's spec and cross-validated figures."""
    return json_reply(await _classifiers(request).answer(name))


@router.delete("/{name}", status_code=204)
async def delete_classifier(request: Request, name: Name, _: Annotated[NoQuery, Query()]) -> None:
    """Delete a classifier."""
    await _classifiers(request).delete(name)


@router.post(
    "/{name}/classify", responses=answers(Classified, tables=True), openapi_extra=CLASSIFY_BODY
)
async def classify(
    request: Request, name: Name, query: Annotated[DecideQuery, Query()]
) -> Response:
    """For each row, the classes' probabilities and the action of least expected loss."""
    sessions, media = sessions_of(request), wanted_media(request, query)
    body, file = await read_spec_and_file(request)
    decider, budget = await _classifiers(request).predictor(name), Budget(sessions.settings)
    if file is not None:
        keys, data = await read_json(request, body), file
    elif body.media_type == JSON:
        keys, data = decider.parts(await read_json(request, body))
    else:
        keys, data = {}, body
    if body.small and file is None and session_named(data) is None:
        if brief(1, media, decider.size) and (found := decider.at_once(keys, data, query)):
            return json_reply(found.json())
        table = table_from_json(data, sessions.settings)
        if brief(table.rows, media, decider.size):
            return json_reply(decider.classify(keys, table, query, budget).json())
    else:
        table = await read_data(request, data)
    results = await sessions.compute(decider.classify, keys, table, query, budget)
    return await results_reply(request, results, media)
