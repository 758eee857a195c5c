"""Named errors. Each message says what is wrong, where, and how to fix it."""

import difflib
from collections.abc import Iterable


class Problem(Exception):
    status = 400


class Unauthorized(Problem):
    status = 401


class Forbidden(Problem):
    status = 403


class NotFound(Problem):
    status = 404


class Conflict(Problem):
    status = 409


class TooLarge(Problem):
    status = 413


class Unsupported(Problem):
    status = 415


class Invalid(Problem):
    status = 422


class Unavailable(Problem):
    status = 503


class Stale(Unavailable):
    """Another request changed the same thing first. Nothing was stored, so the work starts over."""

    def __init__(self) -> None:
        super().__init__("Other requests kept changing the same thing. Send this one again.")


class CannotStart(Exception):
    """The service, or another command, cannot run as it was set up."""


def shown(value: object) -> str:
    """A client's value, quoted and cut short for a message."""
    text = repr(value[:80] if isinstance(value, str | list) else value)
    return text if len(text) <= 60 else text[:59] + "…"


def listed(values: Iterable[object]) -> str:
    items = list(values)
    return ", ".join(map(shown, items[:12])) + (", …" if len(items) > 12 else "") or "none"


def suggestion(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word[:200], list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def sentence(reason: object) -> str:
    """With a full stop, unless it has an ending."""
    return text if (text := str(reason)).endswith((".", "?")) else f"{text}."
