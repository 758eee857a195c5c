"""The parts `spec` and `data` of a multipart body, with a file's bytes copied only once."""

from dataclasses import dataclass, field

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from service.errors import Invalid, listed
from service.tables.formats import CSV, JSON, MEDIA_TYPES, Upload, media_of_file, media_type
from service.tables.pacing import in_turns

MULTIPART = "multipart/form-data"
_MOST_PARTS, _PIECE = 12, 2**20


@dataclass
class _Part:
    headers: list[tuple[bytearray, bytearray]] = field(default_factory=list)
    pieces: list[bytes] = field(default_factory=list)

    def header(self, name: bytes) -> str:
        return next((v.decode("latin-1") for k, v in self.headers if k.lower() == name), "")

    def option(self, key: bytes) -> str:
        options = parse_options_header(self.header(b"content-disposition"))[1]
        return options.get(key, b"").decode(errors="replace")

    def table(self) -> Upload:
        """Clients often send a file with no useful type. Then its name decides, or it is CSV."""
        stated = MEDIA_TYPES.get(media_type(self.header(b"content-type")))
        return Upload.of(self.pieces, stated or media_of_file(self.option(b"filename")) or CSV)


def _parts(pieces: list[bytes], boundary: bytes) -> list[_Part]:
    parts: list[_Part] = []
    ended: list[bool] = []

    def begin() -> None:
        if len(parts) == _MOST_PARTS:
            raise FormParserError("it has too many parts")
        parts.append(_Part())

    parser = MultipartParser(
        boundary,
        {
            "on_part_begin": begin,
            "on_header_begin": lambda: parts[-1].headers.append((bytearray(), bytearray())),
            "on_header_field": lambda data, a, b: parts[-1].headers[-1][0].extend(data[a:b]),
            "on_header_value": lambda data, a, b: parts[-1].headers[-1][1].extend(data[a:b]),
            "on_part_data": lambda data, a, b: parts[-1].pieces.append(data[a:b]),
            "on_end": lambda: ended.append(True),
        },
    )
    for piece in pieces:
        for start in in_turns(range(0, len(piece), _PIECE)):
            parser.write(piece[start : start + _PIECE])
    if not ended:
        raise FormParserError("it stops before its closing boundary")
    return parts


def read_parts(pieces: list[bytes], content_type: str) -> tuple[Upload, Upload]:
    try:
        if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
            raise FormParserError("its Content-Type names no boundary")
        parts = _parts(pieces, boundary)
    except FormParserError as error:
        raise Invalid(f"The multipart body cannot be read: {error}.") from None
    if sorted(names := [part.option(b"name") for part in parts]) != ["data", "spec"]:
        raise Invalid(
            f"The parts are {listed(names)}, but must be 'spec' (the JSON) and 'data' (a file)."
        )
    spec, data = (parts[names.index(name)] for name in ("spec", "data"))
    return Upload(b"".join(spec.pieces), JSON), data.table()
