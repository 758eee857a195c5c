"""Reading JSON within the limits."""

from typing import Any

import numpy as np
import pydantic_core

from service.errors import Invalid
from service.settings import Settings

_PIECE = 2**20


def parse_json(text: bytes, settings: Settings, where: str = "The body") -> Any:
    """Parse JSON, with `NaN` and `Infinity` as Python and many devices write them."""
    if _too_deep(text, settings.max_json_depth):
        raise Invalid(f"{where} has JSON nesting {settings.beyond('max_json_depth')}.")
    try:
        return pydantic_core.from_json(text.removeprefix(b"\xef\xbb\xbf"), cache_strings="keys")
    except ValueError as error:
        raise Invalid(f"{where} is not valid JSON: {error}.") from None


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
