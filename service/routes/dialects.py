"""How clients of InfluxDB send their credentials, and how they must be refused.

Telegraf decides from a refusal whether to send its batch again or to drop it. Whatever can later
succeed must be sent again, and whatever cannot must be dropped, or it blocks all that follows.
"""

import base64
import re
from contextlib import suppress
from urllib.parse import unquote_to_bytes

import orjson
from fastapi import Response

from service.tables.formats import JSON

V2_WRITE = "/api/v2/write"
INFLUX_PATHS = frozenset({V2_WRITE, "/write", "/query", "/ping"})
_CODES = {
    401: "unauthorized",
    403: "forbidden",
    405: "method not allowed",
    413: "request too large",
    415: "unsupported media type",
    503: "unavailable",
}
# A write finds a conflict, or its model gone, only in a race that a second try does not have.
_STATUSES = {404: 503, 409: 503, 422: 400}
# Version 1 acts on these words, whatever the status and even where they quote a name.
_MEANS_DROP = re.compile(
    "partial write|unable to parse|points beyond retention|hinted handoff|retention policy not"
)
_MEANS_RETRY = re.compile("database not found")


def influx_keys(authorization: bytes, query: bytes) -> list[bytes]:
    """All that might be the key: a token, or a password under any user name."""
    scheme, _, given = authorization.partition(b" ")
    keys = [unquote_to_bytes(part[2:]) for part in query.split(b"&") if part.startswith(b"p=")]
    # In a query, + is a space to a library, and itself to someone who pastes a key.
    keys = [*keys[:1], *(key.replace(b"+", b" ") for key in keys[:1])]
    if scheme.lower() in (b"token", b"bearer"):
        # InfluxDB 1.8 takes `Token user:password`.
        keys += [given.strip(), given.strip().partition(b":")[2]]
    elif scheme.lower() == b"basic":
        with suppress(ValueError):
            keys.append(base64.b64decode(given).partition(b":")[2])
    return keys


def influx_status(status: int) -> int:
    return _STATUSES.get(status, status)


def influx_error(path: str, status: int, message: str) -> Response:
    if path == V2_WRITE:
        body = {"code": _CODES.get(status, "invalid"), "message": message}
        return Response(orjson.dumps(body), status, media_type=JSON)
    misleading = _MEANS_DROP if status >= 500 else _MEANS_RETRY
    message = misleading.sub(lambda words: words[0].replace(" ", "_"), message)
    if path == "/write" and status in (401, 403):
        # Version 1 drops its batch at any 4xx in JSON, but a wrong key can be put right.
        return Response(f"{message}\n", status, media_type="text/plain")
    return Response(orjson.dumps({"error": message}), status, media_type=JSON)
