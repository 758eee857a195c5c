"""Reading request bodies within the limits."""

from collections.abc import Callable
from typing import Any, TypeVar

from fastapi import Request

from service.errors import Problem, TooLarge, Unavailable, Unsupported, shown
from service.sessions.past import session_table
from service.sessions.registry import Sessions
from service.settings import Settings
from service.tables.formats import Upload, media_type, session_named, table_from_json
from service.tables.multipart import MULTIPART, read_parts
from service.tables.table import Table

Result = TypeVar("Result")
# Copying more pieces of a body than this would hold up the event loop.
_FEW_PIECES = 8


def sessions_of(request: Request) -> Sessions:
    sessions: Sessions = request.scope["state"]["sessions"]
    return sessions


def header(request: Request, name: bytes) -> str:
    """From the guard's map, which is several times quicker than `request.headers`."""
    value: bytes = request.scope["header_map"].get(name, b"")
    return value.decode("latin-1")


async def _read_pieces(request: Request) -> list[bytes]:
    shared, scope = request.scope["state"], request.scope
    settings: Settings = shared["sessions"].settings
    load = shared["load"]
    encoding = header(request, b"content-encoding").lower()
    if encoding not in ("", "identity", "gzip", "x-gzip"):
        raise Unsupported(f"Content-Encoding is {shown(encoding)}. Use gzip, or none.")
    declared, size, pieces = int(header(request, b"content-length") or 0), 0, []
    while max(declared, size) <= settings.max_body_bytes:
        message = await request.receive()
        if message["type"] != "http.request":
            raise Problem("The client went away before the body was whole.")
        pieces.append(piece := message.get("body", b""))
        size = scope["buffered"] = size + len(piece)
        load.bytes += len(piece)
        if load.bytes > max(settings.max_buffered_bytes, size):
            beyond = settings.beyond("max_buffered_bytes")
            raise Unavailable(f"The bytes of bodies in progress are {beyond}. Try again shortly.")
        if not message.get("more_body") and size <= settings.max_body_bytes:
            return pieces
    raise TooLarge(f"The body's bytes are {settings.beyond('max_body_bytes')}. Send it in parts.")


async def read_upload(request: Request) -> Upload:
    pieces, media = await _read_pieces(request), media_type(header(request, b"content-type"))
    if len(pieces) <= _FEW_PIECES:
        return Upload(b"".join(pieces), media)
    return await sessions_of(request).compute(Upload.of, pieces, media)


async def read_spec_and_file(request: Request) -> tuple[Upload, Upload | None]:
    """The parts `spec` and `data` of a multipart body; or else the body alone."""
    sessions, stated = sessions_of(request), header(request, b"content-type")
    if media_type(stated) != MULTIPART:
        return await read_upload(request), None
    return await sessions.compute(
        read_parts, await _read_pieces(request), stated, sessions.settings
    )


async def work_on(
    request: Request, body: Upload, work: Callable[..., Result], *given: Any
) -> Result:
    """At once for a small body, which is sooner done than a thread is started."""
    return work(*given) if body.small else await sessions_of(request).compute(work, *given)


async def read_json(request: Request, body: Upload) -> Any:
    return await work_on(request, body, body.json, sessions_of(request).settings)


async def read_data(request: Request, data: Any) -> Table:
    """The table in a multipart request's file, or in the key `data`."""
    sessions = sessions_of(request)
    if isinstance(data, Upload):
        return await sessions.compute(data.table, sessions.settings)
    if (name := session_named(data)) is not None:
        return await sessions.read(name, session_table)
    return await sessions.compute(table_from_json, data, sessions.settings)
