"""From the bytes of a body to a table, by media type."""

import gzip
import io
import re
import zlib
from typing import Any, NamedTuple

import numpy as np

from service.errors import Invalid, Unsupported, shown
from service.settings import Settings
from service.tables.binary import read_arrow, read_parquet
from service.tables.csv_text import read_csv
from service.tables.json_text import parse_json
from service.tables.table import Column, Table, check_bytes, check_size, make_table

JSON = "application/json"
NDJSON = "application/x-ndjson"
CSV = "text/csv"
ARROW = "application/vnd.apache.arrow.stream"
ARROW_FILE = "application/vnd.apache.arrow.file"
PARQUET = "application/vnd.apache.parquet"

BY_NAME = {"json": JSON, "ndjson": NDJSON, "csv": CSV, "arrow": ARROW, "parquet": PARQUET}
MEDIA_TYPES = {media: media for media in (*BY_NAME.values(), ARROW_FILE)} | {
    "application/ndjson": NDJSON,
    "application/jsonl": NDJSON,
    "application/csv": CSV,
    "application/x-parquet": PARQUET,
    "application/parquet": PARQUET,
}
# What browsers and Windows call a saved table. No answer comes in these.
_ALSO_CSV = dict.fromkeys(("text/tab-separated-values", "application/vnd.ms-excel"), CSV)
_ARRAY = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[\s*\{")
GZIP = b"\x1f\x8b"


def media_type(header: str) -> str:
    return header.partition(";")[0].strip().lower()


class Upload(NamedTuple):
    body: bytes | memoryview
    media_type: str

    @staticmethod
    def of(pieces: list[bytes], media: str) -> "Upload":
        if MEDIA_TYPES.get(media) not in (ARROW, ARROW_FILE) or len(pieces) < 2:
            return Upload(b"".join(pieces), media)
        # Arrow is read in place, and NumPy's large pages take a fraction of the time to fill.
        return Upload(np.concatenate([np.frombuffer(p, np.uint8) for p in pieces]).data, media)

    @property
    def small(self) -> bool:
        """Whether reading it costs less than handing it to a thread."""
        return self.media_type == JSON and len(self.body) < 2048 and self.body[:2] != GZIP

    @property
    def heavy(self) -> bool:
        """Whether reading it could keep other threads waiting for long."""
        size = len(self.body) * (16 if self.body[:2] == GZIP else 1)
        return MEDIA_TYPES.get(self.media_type) in (JSON, NDJSON) and size > 2**21

    def unpacked(self, settings: Settings) -> bytes | memoryview:
        if self.body[:2] != GZIP:
            return self.body
        pieces, size = [], 0
        try:
            with gzip.GzipFile(fileobj=io.BytesIO(self.body)) as file:
                while piece := file.read(2**22):
                    check_bytes(size := size + len(piece), settings)
                    pieces.append(piece)
        except (OSError, EOFError, zlib.error) as error:
            raise Invalid(f"The body is damaged gzip: {error}. Send it again.") from None
        return b"".join(pieces)

    def json(self, settings: Settings) -> Any:
        if self.media_type != JSON:
            raise Unsupported(
                f"Content-Type is {shown(self.media_type)}, but this takes {JSON}. "
                "With curl, use --json."
            )
        return parse_json(bytes(self.unpacked(settings)), settings)

    def table(self, settings: Settings, labels: frozenset[str] = frozenset()) -> Table:
        """In CSV, rows are told from titles and units by their numbers, and by these words."""
        media = MEDIA_TYPES.get(self.media_type) or _ALSO_CSV.get(self.media_type)
        if media is None:
            raise Unsupported(
                f"Content-Type is {shown(self.media_type)}, but a table is one of "
                f"{', '.join(BY_NAME.values())}. With curl, use --json, or --data-binary with "
                "-H 'Content-Type: text/csv'."
            )
        if not (unpacked := self.unpacked(settings)):
            raise Invalid("The body is empty. Send a table of readings.")
        if media in (ARROW, ARROW_FILE):
            return read_arrow(unpacked, settings)
        body = bytes(unpacked)
        if media == JSON or (media == NDJSON and _ARRAY.match(body)):
            return table_from_json(parse_json(body, settings), settings)
        if media == NDJSON:
            lines = enumerate(body.splitlines(), 1)
            rows = [parse_json(text, settings, n) for n, text in lines if text.strip()]
            return table_from_json(rows, settings)
        if media == CSV:
            return read_csv(body, labels, settings)
        return read_parquet(body, settings)


def taken_data(document: Any, what: str) -> Any:
    """Take `data` out of a spec."""
    if not isinstance(document, dict) or "data" not in document:
        raise Invalid(f'The body is a {what} plus "data": a table, or {{"session": name}}.')
    return document.pop("data")


def session_named(data: Any) -> str | None:
    return str(data["session"]) if isinstance(data, dict) and data.keys() == {"session"} else None


def table_from_json(document: Any, settings: Settings) -> Table:
    if isinstance(document, dict):
        if isinstance(document.get("columns"), dict) and len(document) == 1:
            return _from_columns(document["columns"], settings)
        document = [document]
    if not isinstance(document, list):
        raise Invalid('A table in JSON is an object, an array of objects, or {"columns": {...}}.')
    names: dict[str, Any] = {}
    for number, row in enumerate(document, 1):
        if not isinstance(row, dict):
            raise Invalid(
                f'Row {number} is {shown(row)}, but must be an object such as {{"y": 1.5}}.'
            )
        names.update(row)
    check_size(len(document), len(names), settings)
    columns: dict[str, Column] = {name: [row.get(name) for row in document] for name in names}
    return make_table(columns, len(document), settings)


def _from_columns(columns: dict[str, Any], settings: Settings) -> Table:
    rows = None
    for name, column in columns.items():
        if not isinstance(column, list):
            raise Invalid(f"Column {shown(name)} must be a list, with a value for each row.")
        if rows not in (None, len(column)):
            raise Invalid(
                f"Column {shown(name)} has {len(column)} values, but those before it have {rows}. "
                "Fill the gaps with null."
            )
        rows = len(column)
    check_size(rows or 0, len(columns), settings)
    return make_table(columns, rows or 0, settings)
