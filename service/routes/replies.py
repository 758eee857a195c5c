"""What every route shares: the session's name, the registry, and the forms of an answer."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any
from urllib.parse import quote, urlencode

import polars as pl
from fastapi import Path, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import AfterValidator

from service.errors import Invalid
from service.fits.registry import Fits
from service.fleets.registry import Fleets
from service.routes.bodies import header, read_upload, sessions_of
from service.schemas.queries import CatalogueQuery, FormatQuery, MeasurementsQuery, TableQuery
from service.schemas.values import check_name
from service.sessions.past import Page, Window
from service.sessions.posting import Post
from service.store.view import Listing, View
from service.tables.formats import BY_NAME, JSON, MEDIA_TYPES, media_type
from service.tables.output import encode
from service.tables.results import Results
from service.tables.table import SHORT
from service.tables.times import date_text

Name = Annotated[
    str,
    Path(description="1 to 200 printable characters without `/`.", examples=["tank"]),
    AfterValidator(check_name),
]
_JSON_TYPE = b"content-type", JSON.encode()
_STREAMED_CELLS = 100_000
_SMALL_MODEL = 2**16  # bytes


def fits_of(request: Request) -> Fits:
    fits: Fits = request.scope["state"]["fits"]
    return fits


def fleets_of(request: Request) -> Fleets:
    fleets: Fleets = request.scope["state"]["fleets"]
    return fleets


async def read_model(request: Request) -> Any:
    """The body, with any fit that it names carried on."""
    sessions, upload = sessions_of(request), await read_upload(request)
    model = await sessions.compute(upload.json, sessions.settings)
    if isinstance(model, dict) and "fit" in model:
        by = {"by": model.pop("by")} if "by" in model else {}
        return await fits_of(request).carried_on(model.pop("fit"), model) | by
    return model


async def read_post(request: Request, query: TableQuery) -> Post:
    if len(key := header(request, b"idempotency-key").strip('"')) > 255:
        raise Invalid("Idempotency-Key may have at most 255 characters.")
    return Post(await read_upload(request), query, key or None, time.time_ns())


class _Json(Response):
    """It knows its headers, which take a general response longer than a poll's own work."""

    def __init__(self, body: bytes, status: int) -> None:
        self.body, self.status_code, self.background = body, status, None
        self.raw_headers = [(b"content-length", b"%d" % len(body)), _JSON_TYPE]


def json_reply(body: bytes, status: int = 200) -> Response:
    return _Json(body, status)


def wanted_media(request: Request, query: FormatQuery) -> str:
    if query.format is not None:
        return BY_NAME[query.format]
    return _preferred(header(request, b"accept"))


@lru_cache(maxsize=64)
def _preferred(accept: str) -> str:
    def quality(offer: str) -> float:
        try:
            return float(offer.partition("q=")[2].partition(";")[0] or 1)
        except ValueError:
            return 0

    offers = sorted(accept.split(","), key=quality, reverse=True)
    known = (MEDIA_TYPES.get(media_type(offer)) for offer in offers if quality(offer) > 0)
    return next(filter(None, known), JSON)


async def table_reply(
    request: Request,
    frame: pl.DataFrame,
    media: str,
    around: Mapping[str, Any],
    times: Sequence[str] = (),
) -> Response:
    pieces = encode(frame, media, around, times)
    if frame.height * frame.width > _STREAMED_CELLS:
        return StreamingResponse(pieces, media_type=media)
    return Response(await sessions_of(request).compute(b"".join, pieces), media_type=media)


def brief(rows: int, media: str, model_bytes: int) -> bool:
    """Whether a stored model answers for so many rows sooner than a thread could start."""
    return rows <= SHORT and media == JSON and model_bytes < _SMALL_MODEL


async def results_reply(request: Request, results: Results, media: str) -> Response:
    frame = await sessions_of(request).compute(results.frame)
    return await table_reply(request, frame, media, results.around)


def next_url(request: Request, changes: Mapping[str, str | None]) -> str:
    """None leaves a parameter out."""
    kept = [pair for pair in request.query_params.multi_items() if pair[0] not in changes]
    query = urlencode(kept + [(key, text) for key, text in changes.items() if text is not None])
    return f"{request.url.scheme}://{request.url.netloc}{quote(request.scope['path'])}?{query}"


def window_of(query: MeasurementsQuery, media: str, now: int) -> Window:
    return Window(*query.span(now), query.limit if media == JSON else None)


async def page_reply(request: Request, page: Page, window: Window, media: str) -> Response:
    following = None
    if page.next is not None:
        # `to` is pinned, since `now` would move between pages.
        end = {"to": date_text(window.last)} if "to" in request.query_params else {}
        following = next_url(request, {"from": date_text(page.next), "last": None, **end})
    counted = {} if page.total is None else {"count": page.total}
    return await table_reply(request, page.frame, media, {"next": following, **counted})


async def catalogue_reply(
    request: Request, query: CatalogueQuery, items: Callable[[View, Listing], list[Any]]
) -> Response:
    """A page of names, each with its kind and row count."""
    media = wanted_media(request, query)
    limit = query.limit if media == JSON else None
    found = await sessions_of(request).consult(
        lambda view, _: items(view, Listing(query.after, limit and limit + 1, query.search))
    )
    following = None
    if limit and len(found) > limit:
        found, following = found[:limit], next_url(request, {"after": found[limit - 1][0]})
    frame = pl.DataFrame(
        found, {"name": pl.String, "kind": pl.String, "count": pl.Int64}, orient="row"
    )
    return await table_reply(request, frame, media, {"next": following})
