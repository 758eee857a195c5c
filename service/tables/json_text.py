"""Reading JSON within the limits."""

from typing import Any

import numpy as np
import pydantic_core

from service.errors import Invalid
from service.settings import Settings
from service.tables.table import decoded

_PIECE = 2**20


def parse_json(text: bytes, settings: Settings, line: int | None = None) -> Any:
    """Parse JSON, with `NaN` and `Infinity` as Python and many devices write them."""
    where = "The body" if line is None else f"Line {line}"
    if _too_deep(text, settings.max_json_depth):
        raise Invalid(f"{where} has JSON nesting {settings.beyond('max_json_depth')}.")
    try:
        return pydantic_core.from_json(text.removeprefix(b"\xef\xbb\xbf"), cache_strings="keys")
    except ValueError as error:
        advice = _advice(decoded(text, line or 1), str(error))
        raise Invalid(f"{where} is not valid JSON: {error}.{advice}") from None


def _advice(text: str, error: str) -> str:
    start = text.lstrip("\ufeff \t\r\n")[:3]
    if start.startswith(("//", "/*", "#", "```")):
        return " Remove the comment or code fence."
    if error.startswith("trailing characters"):
        return " An object on each line, with no commas between, is application/x-ndjson."
    if error.startswith("key must be a string"):
        return " Put keys in straight double quotes, and write numbers with a decimal point."
    return ""


def _too_deep(text: bytes, limit: int) -> bool:
    if text.count(b"[") + text.count(b"{") <= limit:
        return False
    plain = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    others = bytes(set(range(256)) - set(b'"[]{}'))
    depth = quotes = 0
    for start in range(0, len(plain), _PIECE):
        marks = np.frombuffer(
            b" " + plain[start : start + _PIECE].translate(None, others), np.uint8
        )
        seen = quotes + np.cumsum(marks == ord('"'))
        opens = (marks == ord("[")) | (marks == ord("{"))
        closes = (marks == ord("]")) | (marks == ord("}"))
        depths = depth + np.cumsum((opens.astype(np.int8) - closes) * (seen % 2 == 0))
        if depths.max() > limit:
            return True
        depth, quotes = depths[-1], seen[-1]
    return False
