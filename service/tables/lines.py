"""InfluxDB line protocol, read a batch of lines at a time."""

import codecs
import io
import re
from collections import defaultdict
from itertools import islice
from typing import Any

from line_protocol_parser import LineFormatError, parse_line

from service.errors import shown
from service.settings import Settings

# The `measurement`, `tags`, `fields` and `time` of a line, and its `number` in the body.
Point = dict[str, Any]

# A parsed line is ten times its text, so only this much is held in that form.
_BATCH_BYTES, _BATCH_LINES = 2**19, 2**11
_MOST_REASONS = 20
# A text field may hold line breaks. Nothing here backtracks, so a match costs its length.
_TEXT = rb'="(?:[^"\\]++|\\.)*+"'
_WHOLE_LINE = re.compile(
    rb"[ \t]*+(?:[^ \\\n]++|\\[^\n])*+(?:%b|[^=\\\n]++|\\[^\n]|=)*+\n?" % _TEXT, re.DOTALL
)
_TEXTS = re.compile(_TEXT, re.DOTALL)


class Refusals:
    """The lines that were not stored: all counted, and the first few reasons kept."""

    def __init__(self) -> None:
        self.count = 0
        self._reasons: dict[str, tuple[int, int]] = {}  # the first line, and how many

    def add(self, line: int, reason: str, count: int = 1) -> None:
        self.count += count
        if reason in self._reasons or len(self._reasons) < _MOST_REASONS:
            first, before = self._reasons.get(reason, (line, 0))
            self._reasons[reason] = min(first, line), before + count

    def explained(self, body: bytes) -> str:
        """With the start of each reason's first line, since an agent's user never sees the body."""
        told = sorted((*lines, reason) for reason, lines in self._reasons.items())
        sentences, stream, passed = [], io.BytesIO(body), 0
        for first, count, reason in told:
            line, passed = next(islice(stream, first - passed - 1, None)), first
            text = shown(line[:240].decode(errors="replace").strip())
            others = f" and {count - 1:,} more" if count > 1 else ""
            sentences.append(f"Line {first} ({text}){others}: {reason}")
        if untold := self.count - sum(count for _, count, _ in told):
            sentences.append(f"And {untold:,} more.")
        return " ".join(sentences)


class Lines:
    def __init__(self, body: bytes, refusals: Refusals, settings: Settings) -> None:
        self._body, self._refusals, self._settings = body, refusals, settings
        self._stream, self._number = io.BytesIO(body), 0
        self._stream.seek(len(codecs.BOM_UTF8) if body.startswith(codecs.BOM_UTF8) else 0)
        # Bytes that may be searched in vain for the end of a text, which keeps the time linear.
        self._patience = 4 * len(body)

    @property
    def ended(self) -> bool:
        return self._stream.tell() == len(self._body)

    def batch(self) -> dict[str, list[Point]]:
        """The next lines, by measurement."""
        points: dict[str, list[Point]] = defaultdict(list)
        short, size, number = self._settings.max_columns, 0, self._number
        last = number + _BATCH_LINES
        for line in self._stream:
            first = number = number + 1
            try:
                # Only as text: the parser crashes on bytes that are not UTF-8.
                point = parse_line(line.decode()) if len(line) < short else self._parse(line)
            except LineFormatError, ValueError:
                point, line = self._second_look(line, number)
                number += line.count(b"\n", 0, -1)
            if point is not None:
                point["number"] = first
                points[point["measurement"]].append(point)
            if (size := size + len(line)) > _BATCH_BYTES or number >= last:
                break
        self._number = number
        return points

    def _parse(self, line: bytes) -> Point | None:
        # The parser's time grows as the square of the tags, and it cannot be interrupted.
        most = self._settings.max_columns
        if line.count(b",") >= most and _TEXTS.sub(b"", line).count(b",") >= most:
            raise ValueError(f"Its tags and fields are {self._settings.beyond('max_columns')}.")
        # No name may hold the replacement character, so only unused text can be damaged.
        point: Point | None = parse_line(line.decode(errors="replace"))
        return point

    def _second_look(self, line: bytes, number: int) -> tuple[Point | None, bytes]:
        """At a line that is blank, not UTF-8, the start of a longer one, or bad. With its text."""
        if line.isspace():
            return None, line
        start = self._stream.tell() - len(line)
        if b'="' in line and self._patience > 0:
            found = _WHOLE_LINE.match(self._body, start)
            if found and len(whole := found[0]) > len(line):
                try:
                    point = self._parse(whole)
                except LineFormatError, ValueError:
                    self._patience -= len(whole)
                else:
                    self._stream.seek(found.end())
                    return point, whole
        try:
            return self._parse(line), line
        except (LineFormatError, ValueError) as error:
            self._refusals.add(number, f"unable to parse. {error}")
            return None, line
