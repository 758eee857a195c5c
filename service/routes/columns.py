"""Looking at a table before choosing a model for it."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from service.routes.bodies import read_upload, sessions_of
from service.routes.reference import answers, table_body
from service.routes.replies import table_reply, wanted_media
from service.schemas.answers import Rows
from service.schemas.queries import ColumnsQuery
from service.tables.preview import preview

router = APIRouter(tags=["Filtering"])


@router.post(
    "/v1/columns",
    responses=answers(Rows, tables=True),
    openapi_extra=table_body({"Time": "2026-03-04T05:06:07Z", "Temp (°C)": 21.4}),
)
async def post_columns(request: Request, query: Annotated[ColumnsQuery, Query()]) -> Response:
    """A row for each column of a table, as the other routes would read it. Stores nothing.

    `name` is a short name that matches its `heading`. It `holds` numbers, dates, text or nothing.
    `is_time` marks what is the time without `?time=`, and `rises` numbers that only ever rise.
    `has_unit` says that the heading states a unit other than seconds. `distinct` counts its
    different values, and `first` is the first.
    """
    sessions, upload = sessions_of(request), await read_upload(request)
    table = await sessions.compute(upload.table, sessions.settings)
    frame, count = await sessions.compute(preview, table, query.decimal)
    return await table_reply(request, frame, wanted_media(request, query), {"count": count})
