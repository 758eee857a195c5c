"""Reading request bodies within the limits."""

from collections.abc import Callable
from typing import Any

from fastapi import Request

from service.errors import Invalid, Problem, TooLarge, Unavailable, Unsupported, shown
from service.sessions.past import session_table
from service.sessions.registry import Sessions
from service.settings import Settings
from service.tables.formats import Upload, media_type, session_named, table_from_json
from service.tables.gzipped import GZIP, unpack, unpacked_size, unpacked_within
from service.tables.multipart import MULTIPART, read_parts
from service.tables.table import Table, check_room

# Copying more pieces of a body than this would hold up the event loop.
_FEW_PIECES = 8
# This many bytes are unpacked and sized up sooner than a thread could start.
_BRIEF = 2**18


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
            raise _crowded(settings)
        if not message.get("more_body") and size <= settings.max_body_bytes:
            return pieces
    raise TooLarge(f"The body's bytes are {settings.beyond('max_body_bytes')}. Send it in parts.")


def _hold(request: Request, size: int) -> None:
    """Count this many bytes of memory as the request's, in place of those before, until it ends."""
    scope, settings = request.scope, sessions_of(request).settings
    load, more = scope["state"]["load"], size - scope["buffered"]
    check_room(size, settings)
    if more > 0 and load.bytes + more > settings.max_buffered_bytes:
        raise _crowded(settings)
    load.bytes, scope["buffered"] = load.bytes + more, size


def _crowded(settings: Settings) -> Unavailable:
    beyond = settings.beyond("max_buffered_bytes")
    return Unavailable(f"The bytes of bodies in progress are {beyond}. Try again shortly.")


async def _joined(request: Request, pieces: list[bytes], media: str) -> Upload:
    """Empties `pieces`, to free them."""
    if len(pieces) <= _FEW_PIECES:
        upload = Upload(b"".join(pieces), media)
    else:
        _hold(request, 2 * request.scope["buffered"])
        upload = await sessions_of(request).compute(Upload.of, pieces, media)
    pieces.clear()
    return upload


async def _unpacked(request: Request, upload: Upload, beside: int = 0) -> Upload:
    """`beside` is what the request's other parts hold."""
    if not upload.gzipped:
        return upload
    sessions = sessions_of(request)
    body = unpacked_within(upload.body, min(_BRIEF, sessions.settings.max_body_bytes))
    if body is None:
        size = await sessions.compute(unpacked_size, upload.body, sessions.settings)
        _hold(request, beside + len(upload.body) + upload.least_footprint(size))
        body = await sessions.compute(unpack, upload.body, size)
    unpacked = Upload(body, upload.media_type)
    if unpacked.gzipped:
        raise Invalid("The body is gzipped twice. Send it gzipped once, or not at all.")
    return unpacked


async def _admitted(request: Request, upload: Upload, beside: int = 0) -> Upload:
    """Unpacked, and with room held for reading it."""
    if upload.slight:
        return upload
    sessions, upload = sessions_of(request), await _unpacked(request, upload, beside)
    if len(upload.body) <= _BRIEF and not upload.binary:
        _hold(request, beside + upload.footprint(sessions.settings))
    else:
        _hold(request, beside + await sessions.compute(upload.footprint, sessions.settings))
    return upload


async def read_upload(request: Request) -> Upload:
    pieces, media = await _read_pieces(request), media_type(header(request, b"content-type"))
    if len(pieces) == 1 and (upload := Upload(pieces[0], media)).slight:
        return upload
    return await _admitted(request, await _joined(request, pieces, media))


async def read_spec_and_file(request: Request) -> tuple[Upload, Upload | None]:
    """The parts `spec` and `data` of a multipart body; or else the body alone."""
    sessions, stated = sessions_of(request), header(request, b"content-type")
    if media_type(stated) != MULTIPART:
        return await read_upload(request), None
    pieces = await _read_pieces(request)
    if b"".join(piece[:2] for piece in pieces[:3]).startswith(GZIP):
        pieces = [bytes((await _unpacked(request, await _joined(request, pieces, MULTIPART))).body)]
    # The body, its parts in pieces, and the parts joined.
    _hold(request, 3 * sum(map(len, pieces)))
    spec, file = await sessions.compute(read_parts, pieces, stated)
    pieces.clear()
    _hold(request, len(spec.body) + len(file.body))
    spec = await _admitted(request, spec, len(file.body))
    return spec, await _admitted(request, file, request.scope["buffered"] - len(file.body))


async def work_on[Result](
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
