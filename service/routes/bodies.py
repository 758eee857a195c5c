"""Reading request bodies within the limits."""

from collections.abc import AsyncGenerator
from pathlib import PurePath

from fastapi import Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from service.errors import Invalid, Problem, TooLarge, Unavailable, Unsupported, listed, shown
from service.settings import Settings
from service.tables.formats import BY_NAME, CSV, JSON, MEDIA_TYPES, NDJSON, Upload

MULTIPART = "multipart/form-data"
_BY_SUFFIX = {f".{name}": media for name, media in BY_NAME.items()} | {".jsonl": NDJSON}


def media_type(header: str | None) -> str:
    return (header or "").partition(";")[0].strip().lower()


def header(request: Request, name: bytes) -> str:
    """From the guard's map, which is several times quicker than `request.headers`."""
    value: bytes = request.scope["header_map"].get(name, b"")
    return value.decode("latin-1")


async def read_upload(request: Request) -> Upload:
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
            return Upload(b"".join(pieces), media_type(header(request, b"content-type")))
    raise TooLarge(f"The body's bytes are {settings.beyond('max_body_bytes')}. Send it in parts.")


async def read_spec_and_file(request: Request) -> tuple[Upload, Upload | None]:
    """The parts `spec` and `data` of a multipart body; or else the body alone."""
    sessions, upload = request.scope["state"]["sessions"], await read_upload(request)
    if upload.media_type != MULTIPART:
        return upload, None
    body = await sessions.compute(upload.unpacked, sessions.settings)

    async def stream() -> AsyncGenerator[bytes, None]:
        yield body

    parser = MultiPartParser(request.headers, stream(), max_files=2, max_part_size=len(body))
    parser.spool_max_size = len(body)
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise Invalid(f"The multipart body cannot be read: {error.message}") from None
    if sorted(names := [name for name, _ in form.multi_items()]) != ["data", "spec"]:
        raise Invalid(
            f"The parts are {listed(names)}, but must be 'spec' (the JSON) and 'data' (a file)."
        )
    spec, data = await _part(form["spec"]), await _part(form["data"])
    return Upload(spec.body, JSON), data


async def _part(part: UploadFile | str) -> Upload:
    """Clients often send a file with no useful type. Its name then decides, and else it is CSV."""
    if isinstance(part, str):
        return Upload(part.encode(), CSV)
    suffix = PurePath((part.filename or "").lower().removesuffix(".gz")).suffix
    media = MEDIA_TYPES.get(media_type(part.content_type)) or _BY_SUFFIX.get(suffix, CSV)
    return Upload(await part.read(), media)
