"""InfluxDB's write API, versions 1 and 2, so that Telegraf needs only the URL."""

import time
from importlib.metadata import version
from typing import Annotated, Any, Literal
from urllib.parse import parse_qs

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from service.errors import Invalid
from service.fleets.lines import write_lines
from service.routes.bodies import read_upload, sessions_of
from service.routes.dialects import V2_WRITE
from service.routes.replies import json_reply
from service.schemas.values import Strict
from service.tables.formats import JSON
from service.tables.points import Timing
from service.tables.times import UNITS

_UNITS = UNITS | {"": 1, "n": 1, "u": UNITS["us"], "µ": UNITS["us"]}
_VERSION = {"X-Influxdb-Version": version("estimand"), "X-Influxdb-Build": "Estimand"}
_IGNORED = "Accepted and ignored: the measurement alone names the model."
_LONGEST_STATEMENT = 4096

router = APIRouter(tags=["InfluxDB"])


class Credentials(Strict):
    u: str = Field("", description="Any user name.")
    p: str = Field("", description="The key, if it is not in `Authorization`.")


class DatabaseQuery(Credentials):
    db: str = Field("", description=_IGNORED)
    rp: str = Field("", description=_IGNORED)


class WriteQuery(DatabaseQuery):
    org: str = Field("", description=_IGNORED)
    org_id: str = Field("", alias="orgID", description=_IGNORED)
    bucket: str = Field("", description=_IGNORED)
    consistency: str = Field("", description="Ignored: every write is on disk when answered.")
    precision: Literal["ns", "n", "us", "u", "µs", "µ", "ms", "s", "m", "h", ""] = Field(
        "ns", description="The unit of timestamps."
    )


class StatementQuery(DatabaseQuery):
    q: str = Field("", description="The statement, if it is not in the body.")
    epoch: str = Field("", description="Ignored.")


class PingQuery(Credentials):
    verbose: str = Field("", description="Ignored.")
    wait_for_leader: str = Field("", description="Ignored.")


def _example(media: str, example: Any) -> dict[str, Any]:
    kind = "string" if isinstance(example, str) else "object"
    return {media: {"schema": {"type": kind}, "example": example}}


def _body(description: str, content: dict[str, Any]) -> dict[str, Any]:
    return {"requestBody": {"description": description, "content": content}}


def _errors(content: dict[str, Any]) -> dict[int | str, dict[str, Any]]:
    meaning = {"description": "An error, in InfluxDB's form.", "content": content}
    return {"4XX": meaning, "5XX": meaning}


_PARTIAL = "partial write: Line 2 ('cpu idle=97'): there is no model 'cpu'. dropped=1"
_V1_ERRORS = _errors(_example(JSON, {"error": _PARTIAL}) | _example("text/plain", "The key is…"))
_V2_ERRORS = _errors(_example(JSON, {"code": "invalid", "message": _PARTIAL}))
_LINES = _body(
    "Line protocol, optionally gzipped.",
    _example("text/plain", "tank,site=north temp=21.4 1772600767000000000"),
)


@router.post("/write", status_code=204, responses=_V1_ERRORS, openapi_extra=_LINES)
@router.post(V2_WRITE, status_code=204, responses=_V2_ERRORS, openapi_extra=_LINES)
async def write(request: Request, query: Annotated[WriteQuery, Query()]) -> Response:
    """Add readings. The measurement names the model, the tags the session, and fields are
    channels. Good lines are stored even if others are not, and a 400 then names those."""
    upload, shared = await read_upload(request), request.scope["state"]
    timing = Timing(_UNITS[query.precision], time.time_ns())
    written = await write_lines(shared["fleets"], sessions_of(request), upload, timing)
    traffic = shared["load"].traffic
    traffic.lines_refused += written.refused
    traffic.lines_ignored += written.ignored
    if written.refused:
        start = "partial write" if written.stored else "nothing was written"
        raise Invalid(f"{start}: {written.reasons} dropped={written.refused}")
    return Response(status_code=204)


@router.post(
    "/query",
    responses={
        200: {"description": "Done.", "content": _example(JSON, {"results": [{}]})},
        **_V1_ERRORS,
    },
    openapi_extra=_body(
        "A form.", _example("application/x-www-form-urlencoded", {"q": "CREATE DATABASE telegraf"})
    ),
)
async def create_database(request: Request, query: Annotated[StatementQuery, Query()]) -> Response:
    """Accept the `CREATE DATABASE` that Telegraf sends on connecting, and do nothing."""
    form = bytes((await read_upload(request)).body[:_LONGEST_STATEMENT]).decode(errors="replace")
    statement = parse_qs(form).get("q", [query.q])[0]
    if statement.upper().split()[:2] != ["CREATE", "DATABASE"]:
        # The statement is not quoted, as it may hold a password.
        raise Invalid("Only CREATE DATABASE is understood. Read from /v1/models/{name}/history.")
    return json_reply(b'{"results":[{}]}')


@router.head("/ping", include_in_schema=False)
@router.get("/ping", status_code=204, responses=_V1_ERRORS)
async def ping(_: Annotated[PingQuery, Query()]) -> Response:
    """How a client of InfluxDB checks its connection. Unlike InfluxDB's, it needs the key."""
    return Response(status_code=204, headers=_VERSION)
