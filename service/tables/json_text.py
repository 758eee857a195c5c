"""Reading JSON within the limits, and long JSON a piece at a time.

Parsed whole, a table takes ten times its text in memory, and stops every other thread until it
is done. So a long text is only outlined: each outermost array stays text, with places to cut it.
"""

import codecs
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import pydantic_core
from numpy.typing import NDArray

from estimators.arrays import Ints
from service.errors import Invalid
from service.settings import Settings
from service.tables.pacing import count_byte, in_turns
from service.tables.table import check_room, check_size, decoded

_PIECE, LONG = 2**15, 2**17
_MOST_ARRAYS = 2**16
# As Python objects, text such as `[[[]]]` takes this many bytes for each of its own.
_SWELLING = 40
_QUOTE, _COMMA, _OPEN, _CLOSE = b'",[]'
_IS_MARK = bytes(code in b'",[]{}' for code in range(256))
_STEPS = np.array([(code in b"[{") - (code in b"]}") for code in range(256)])
_PLACE = re.compile(r"at line (\d+) column (\d+)$")


@dataclass(repr=False)
class LongArray:
    """An array that has yet to be parsed."""

    text: bytes
    settings: Settings
    depth: int
    cuts: list[int] = field(default_factory=list)  # its bracket, then some of its own commas
    end: int = 0

    def __repr__(self) -> str:
        return "[…]"

    def pieces(self) -> Iterator[list[Any]]:
        for start, stop in in_turns(pairwise([*self.cuts, self.end])):
            yield self._piece(start, stop)

    def _piece(self, start: int, stop: int) -> list[Any]:
        check_room(_SWELLING * (stop - start), self.settings)
        # A zero stands for the elements on either side, so that a stray comma is still an error.
        before, after = b"[0" * (start > self.cuts[0]), b",0]" * (stop < self.end)
        piece = b"".join((before, self.text[start:stop], after))
        elements: list[Any] = _parsed(piece, self.text, lambda at: start + at - len(before))
        return elements[bool(before) : len(elements) - bool(after)]


def parse_json(text: bytes, settings: Settings, line: int | None = None) -> Any:
    """Parse JSON, with `NaN` and `Infinity` as Python and many devices write them."""
    where = "The body" if line is None else f"Line {line}"
    if _too_deep(text, settings):
        raise _nested(where, settings)
    if len(text) > LONG:
        check_room(_SWELLING * len(text), settings)
    try:
        return pydantic_core.from_json(text.removeprefix(codecs.BOM_UTF8), cache_strings="keys")
    except ValueError as error:
        decoded(text, line or 1)
        raise _invalid(where, text, str(error)) from None


def outline(text: bytes, settings: Settings) -> Any:
    """As `parse_json`, but if the text is long, every array in the result is a `LongArray`."""
    if len(text) <= LONG:
        return parse_json(text, settings)
    arrays = _outermost_arrays(text, settings)
    starts = [3 * text.startswith(codecs.BOM_UTF8), *(array.end for array in arrays)]
    stops = [*(array.cuts[0] for array in arrays), len(text)]
    check_room(_SWELLING * (sum(stops) - sum(starts)), settings)
    # What lies between the arrays, with each array's number in its place.
    parts = [text[a:b] + b"[%d]" % k for k, (a, b) in enumerate(zip(starts, stops, strict=True))]
    parts[-1] = text[starts[-1] :]
    offsets = list(accumulate(map(len, parts[:-1]), initial=0))

    def origin(at: int) -> int:
        part = bisect_right(offsets, at) - 1
        place = starts[part] + at - offsets[part]
        # A fault inside an array, such as a lost quote, upsets all that follows it.
        for array in arrays[: part + (place > stops[part])]:
            for _ in array.pieces():
                pass
        return starts[part + 1] - 1 if stops[part] < place and part < len(arrays) else place

    return _replaced(_parsed(b"".join(parts), text, origin), list, lambda own: arrays[own[0]])


def filled(document: Any, settings: Settings) -> Any:
    """With a list for each `LongArray`."""
    size = 0

    def parsed(array: LongArray) -> list[Any]:
        nonlocal size
        check_room(_SWELLING * (size := size + array.end - array.cuts[0]), settings)
        return [element for piece in array.pieces() for element in piece]

    return _replaced(document, LongArray, parsed)


def parse_lines(text: bytes, settings: Settings) -> Iterator[list[Any]]:
    """The values of NDJSON, a few at a time."""
    first = 1
    for piece in in_turns(_whole_lines(text, settings)):
        lines, values = piece.splitlines(), None
        # A line has at most the brackets that do not start another, which for flat rows is two.
        shallow = (
            piece.count(b"[") + piece.count(b"{") - piece.count(b"\n{") < settings.max_json_depth
        )
        if shallow or not _too_deep(piece, settings):
            with suppress(ValueError):
                values = list(map(pydantic_core.from_json, filter(None, lines)))
        if values is None:
            numbered = enumerate(lines, first)
            values = [parse_json(line, settings, n) for n, line in numbered if line.strip()]
        first += len(lines)
        yield values


def _whole_lines(text: bytes, settings: Settings) -> Iterator[bytes]:
    start, ending = 0, b"\n" if b"\n" in text else b"\r"
    while start < len(text):
        stop = text.find(ending, start + _PIECE) + 1 or len(text)
        check_room(_SWELLING * (stop - start), settings)
        yield text[start:stop]
        start = stop


def _replaced(value: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(own, kind, replace) for key, own in value.items()}
    return replace(value) if isinstance(value, kind) else value


def _parsed(piece: bytes, text: bytes, origin: Callable[[int], int]) -> Any:
    """A fault in the piece is named by its place in the text, which `origin` gives."""
    try:
        return pydantic_core.from_json(piece, cache_strings="keys")
    except ValueError as error:
        reason = str(error)
    if place := _PLACE.search(reason):
        rest = piece.split(b"\n", int(place[1]) - 1)[-1]
        at = origin(max(len(piece) - len(rest) + int(place[2]) - 1, 0))
        line, column = count_byte(text, b"\n", 0, at + 1) + 1, at - text.rfind(b"\n", 0, at + 1)
        reason = f"{reason[: place.start()]}at line {line} column {column}"
        decoded(piece, line - int(place[1]) + 1)
    raise _invalid("The body", text, reason)


def _invalid(where: str, text: bytes, reason: str) -> Invalid:
    advice = ""
    start = text[:_PIECE].removeprefix(codecs.BOM_UTF8).lstrip()
    if start.startswith((b"//", b"/*", b"#", b"```")):
        advice = " Remove the comment or code fence."
    elif reason.startswith("trailing characters"):
        advice = " An object on each line, with no commas between, is application/x-ndjson."
    elif reason.startswith("key must be a string"):
        advice = " Put keys in straight double quotes, and write numbers with a decimal point."
    return Invalid(f"{where} is not valid JSON: {reason}.{advice}")


def _nested(where: str, settings: Settings) -> Invalid:
    return Invalid(f"{where} has JSON nesting {settings.beyond('max_json_depth')}.")


class _Marks(NamedTuple):
    """The brackets and commas outside strings, in one piece of a text."""

    places: Ints
    codes: NDArray[np.uint8]
    depths: Ints  # of nesting, after each


def _marks(text: bytes) -> Iterator[_Marks]:
    depth, quotes, escaped = 0, 0, False
    for start in in_turns(range(0, len(text), _PIECE)):
        piece = text[start : start + _PIECE]
        if escaped or b"\\" in piece:
            piece = (b"_" * escaped + piece[escaped:]).replace(b"\\\\", b"__")
            piece, escaped = piece.replace(b'\\"', b"__"), piece.endswith(b"\\")
        places = np.flatnonzero(np.frombuffer(piece.translate(_IS_MARK), np.bool_))
        codes = np.frombuffer(piece, np.uint8)[places]
        is_quote = codes == _QUOTE
        outside = np.flatnonzero((np.logical_xor.accumulate(is_quote) == quotes % 2) & ~is_quote)
        quotes += int(np.count_nonzero(is_quote))
        if len(outside):
            codes = codes[outside]
            depths = depth + np.cumsum(_STEPS[codes])
            depth = depths[-1]
            yield _Marks(start + places[outside], codes, depths)


def _too_deep(text: bytes, settings: Settings) -> bool:
    limit = settings.max_json_depth
    if len(text) <= LONG and text.count(b"[") + text.count(b"{") <= limit:
        return False
    return any(marks.depths.max() > limit for marks in _marks(text))


def _outermost_arrays(text: bytes, settings: Settings) -> list[LongArray]:
    arrays: list[LongArray] = []
    level = 0
    for places, codes, depths in _marks(text):
        if depths.max() > settings.max_json_depth:
            raise _nested("The body", settings)
        opens, closes = codes == _OPEN, codes == _CLOSE
        if opens.any() or closes.any():
            levels = level + np.cumsum(opens.astype(np.int8) - closes)
            level = levels[-1]
            for k in np.flatnonzero(opens & (levels == 1) | closes & (levels == 0)):
                if opens[k]:
                    arrays.append(LongArray(text, settings, depths[k], [int(places[k])], len(text)))
                else:
                    arrays[-1].end = int(places[k]) + 1
            if len(arrays) > _MOST_ARRAYS:
                check_size(0, len(arrays), settings)
        if level > 0:
            commas = places[(codes == _COMMA) & (depths == arrays[-1].depth)]
            if len(commas) and commas[-1] > arrays[-1].cuts[-1]:
                arrays[-1].cuts.append(int(commas[-1]))
    return arrays
