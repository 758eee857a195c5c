"""Batch fits: fitting, storing and predicting."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from service.routes.bodies import read_spec_and_file, read_upload, sessions_of, work_on
from service.routes.reference import FIT_BODY, answers, table_body
from service.routes.replies import (
    Name,
    brief,
    catalogue_reply,
    fits_of,
    json_reply,
    results_reply,
    wanted_media,
)
from service.schemas.answers import Rows
from service.schemas.fits.answers import Fit, FittedRows, Predictions
from service.schemas.queries import (
    BandQuery,
    CatalogueQuery,
    CellsQuery,
    FitPredictQuery,
    NoQuery,
    PutFitQuery,
)
from service.sessions.budget import Budget
from service.store.view import View

router = APIRouter(prefix="/v1/fits", tags=["Fits"])


@router.post("", responses=answers(Fit), openapi_extra=FIT_BODY)
async def post_fit(request: Request, query: Annotated[CellsQuery, Query()]) -> Response:
    """Fit a table, and store nothing."""
    body = await read_spec_and_file(request)
    return json_reply(await fits_of(request).fit(body, query, request.receive))


@router.get("", responses=answers(Rows, tables=True))
async def list_fits(request: Request, query: Annotated[CatalogueQuery, Query()]) -> Response:
    """A row for each stored fit, by name: `name`, `kind` and `count`."""
    return await catalogue_reply(request, query, View.fits)


@router.put(
    "/{name}",
    responses={**answers(Fit), 201: {"model": Fit, "description": "The fit is new."}},
    openapi_extra=FIT_BODY,
)
async def put_fit(request: Request, name: Name, query: Annotated[PutFitQuery, Query()]) -> Response:
    """Fit a table and store the fit. The same again is a 200; another a 409 without `replace`."""
    body = await read_spec_and_file(request)
    answer, new = await fits_of(request).put(name, body, query, request.receive)
    return json_reply(answer, 201 if new else 200)


@router.get("/{name}", responses=answers(Fit))
async def get_fit(request: Request, name: Name, _: Annotated[NoQuery, Query()]) -> Response:
    """A stored fit's spec and answer."""
    return json_reply(await fits_of(request).answer(name))


@router.delete("/{name}", status_code=204)
async def delete_fit(request: Request, name: Name, _: Annotated[NoQuery, Query()]) -> None:
    """Delete a fit. Sessions that carry it on are untouched."""
    await fits_of(request).delete(name)


@router.get("/{name}/rows", responses=answers(FittedRows, tables=True))
async def get_fitted_rows(
    request: Request, name: Name, query: Annotated[BandQuery, Query()]
) -> Response:
    """A sample of the fitted rows, with the columns of `predict` and `<target>_residual`."""
    results = await fits_of(request).rows(name, query)
    return await results_reply(request, results, wanted_media(request, query))


@router.post(
    "/{name}/predict",
    responses=answers(Predictions, tables=True),
    openapi_extra=table_body({"x": 2.5, "z": 4}),
)
async def predict_from_fit(
    request: Request, name: Name, query: Annotated[FitPredictQuery, Query()]
) -> Response:
    """A row for each row of a table: what the target should be, or else factors or memberships."""
    sessions, upload = sessions_of(request), await read_upload(request)
    fit, media = await fits_of(request).predictor(name), wanted_media(request, query)
    settings, budget = sessions.settings, Budget(sessions.settings)
    table = await work_on(request, upload, upload.table, settings)
    if brief(table.rows, media, fit.size):
        return json_reply(fit.predict(table, query, budget).json())
    results = await sessions.compute(fit.predict, table, query, budget)
    return await results_reply(request, results, media)
