"""From the bytes of a body to a table, by media type."""

import re
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from service.errors import Invalid, Unsupported, shown
from service.settings import Settings
from service.tables.binary import arrow_contents, parquet_contents, read_arrow, read_parquet
from service.tables.csv_text import most_cells, read_csv
from service.tables.gzipped import GZIP, unpack, unpacked_size
from service.tables.json_tables import holds_columns, table_from_pieces
from service.tables.json_tables import table_from_json as table_from_json
from service.tables.json_text import LONG, LongArray, filled, outline, parse_lines
from service.tables.pacing import count_byte
from service.tables.table import Table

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
_BY_SUFFIX = {f".{name}": media for name, media in BY_NAME.items()}
_BY_SUFFIX |= {".jsonl": NDJSON, ".arrow": ARROW_FILE, ".feather": ARROW_FILE, ".arrows": ARROW}
# What browsers and Windows call a saved table. No answer comes in these.
_ALSO_CSV = dict.fromkeys(("text/tab-separated-values", "application/vnd.ms-excel"), CSV)
_ARRAY = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[\s*\{")
# Bytes of memory at the peak of an upload, for each row, each cell and each byte of text.
_ROW_BYTES, _NUMBER_BYTES, _TEXT_COPIES = 64, 16, 3


def media_type(header: str) -> str:
    return header.partition(";")[0].strip().lower()


def media_of_file(name: str) -> str | None:
    """By its suffix, before any `.gz`."""
    return _BY_SUFFIX.get(PurePath(name.lower().removesuffix(".gz")).suffix)


class Upload(NamedTuple):
    body: bytes | memoryview
    media_type: str

    @staticmethod
    def of(pieces: list[bytes], media: str) -> Upload:
        if MEDIA_TYPES.get(media) not in (ARROW, ARROW_FILE) or len(pieces) < 2:
            return Upload(b"".join(pieces), media)
        # Arrow is read in place, and NumPy's large pages take a fraction of the time to fill.
        return Upload(np.concatenate([np.frombuffer(p, np.uint8) for p in pieces]).data, media)

    @property
    def small(self) -> bool:
        """Whether reading it costs less than handing it to a thread."""
        return self.media_type == JSON and len(self.body) < 2048 and self.body[:2] != GZIP

    @property
    def slight(self) -> bool:
        """Whether it cannot take much memory to read."""
        return len(self.body) < 2048 and not (self.gzipped or self.binary)

    @property
    def binary(self) -> bool:
        return self._format in (ARROW, ARROW_FILE, PARQUET)

    @property
    def heavy(self) -> bool:
        """Whether reading it could keep other threads waiting for long."""
        return self._format in (JSON, NDJSON) and len(self.body) > 2**21

    @property
    def gzipped(self) -> bool:
        return self.body[:2] == GZIP

    @property
    def _format(self) -> str | None:
        return MEDIA_TYPES.get(self.media_type) or _ALSO_CSV.get(self.media_type)

    def __reduce__(self) -> tuple[Any, ...]:
        """A view cannot be pickled for a worker."""
        return Upload, (bytes(self.body), self.media_type)

    def unpacked(self, settings: Settings) -> bytes | memoryview:
        return unpack(self.body, unpacked_size(self.body, settings)) if self.gzipped else self.body

    def least_footprint(self, size: int) -> int:
        """The memory that a body of this format takes to read, if it unpacks to `size`."""
        return size * (1 if self.binary else _TEXT_COPIES)

    def footprint(self, settings: Settings) -> int:
        """About how many bytes it takes, once unpacked, to read the body and use its rows."""
        least = self.least_footprint(len(self.body))
        if not self.body:
            return 0
        if self._format in (ARROW, ARROW_FILE):
            size, rows, cells = arrow_contents(self.body, settings)
            return least + size + rows * _ROW_BYTES + cells * _NUMBER_BYTES
        body = bytes(self.body)
        if self._format == PARQUET:
            size, rows, cells = parquet_contents(body, settings)
            return least + size + rows * _ROW_BYTES + cells * (8 + _NUMBER_BYTES)
        if self._format == CSV:
            rows, cells = most_cells(body)
        else:
            # JSON as columns could hold a row in every cell.
            rows = cells = count_byte(body, b",") + count_byte(body, b"\n")
        return least + rows * _ROW_BYTES + cells * (16 + _NUMBER_BYTES)

    def json(self, settings: Settings) -> Any:
        if self.media_type != JSON:
            raise Unsupported(
                f"Content-Type is {shown(self.media_type)}, but this takes {JSON}. "
                "With curl, use --json."
            )
        document = outline(bytes(self.unpacked(settings)), settings)
        # What may be a table is left for `table_from_json` to read.
        if isinstance(document, LongArray) or holds_columns(document):
            return document
        if isinstance(document, dict) and "data" in document:
            return filled(document | {"data": None}, settings) | {"data": document["data"]}
        return filled(document, settings)

    def table(
        self, settings: Settings, labels: frozenset[str] = frozenset(), keys: tuple[str, ...] = ()
    ) -> Table:
        """In CSV, rows are told from titles and units by their numbers, and by these words.

        The columns `keys` hold names, even where those look like numbers.
        """
        if (media := self._format) is None:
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
            return table_from_json(outline(body, settings), settings)
        if media == NDJSON:
            pieces = parse_lines(body, settings)
            if len(body) > LONG:
                return table_from_pieces(pieces, settings)
            return table_from_json([row for rows in pieces for row in rows], settings)
        if media == CSV:
            return read_csv(body, labels, settings, keys)
        return read_parquet(body, settings)


def taken_data(document: Any, what: str) -> Any:
    """Take `data` out of a spec."""
    if not isinstance(document, dict) or "data" not in document:
        raise Invalid(f'The body is a {what} plus "data": a table, or {{"session": name}}.')
    return document.pop("data")


def session_named(data: Any) -> str | None:
    return str(data["session"]) if isinstance(data, dict) and data.keys() == {"session"} else None
