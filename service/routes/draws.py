"""The draws of a stored posterior."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from service.fits.drawing import draws_table
from service.routes.bodies import sessions_of
from service.routes.reference import answers
from service.routes.replies import Name, fits_of, next_url, table_reply, wanted_media
from service.schemas.answers import Rows
from service.schemas.queries import DrawsQuery
from service.tables.formats import JSON

router = APIRouter(prefix="/v1/fits", tags=["Fits"])


@router.get("/{name}/draws", responses=answers(Rows, tables=True))
async def get_draws(
    request: Request, name: Name, query: Annotated[DrawsQuery, Query()]
) -> Response:
    """A row for each draw, all of equal weight: the parameters, `measurement_std` and `chain`."""
    fit, media = await fits_of(request).predictor(name), wanted_media(request, query)
    frame = await sessions_of(request).compute(draws_table, fit, query.target)
    end = query.after + query.limit if media == JSON else frame.height
    following = next_url(request, {"after": str(end)}) if end < frame.height else None
    return await table_reply(request, frame[query.after : end], media, {"next": following})
