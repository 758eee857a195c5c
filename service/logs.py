"""The log: one line of JSON for each event, on standard error, with no key or password in it."""

import json
import logging
import os
import re
import sys
import threading
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

from pydantic import SecretStr

from service.settings import Settings

_MASK = "***"
# A message may quote a value cut short or escaped, so any run this long of a secret is hidden.
_RUN = 10
_PASSWORD = re.compile(r"://[^:/@\s]*:([^/\s]+)@|password=([^&\s]+)")
_runs: set[str] = set()
_log = logging.getLogger("estimand")


def hide(secret: str | None) -> None:
    """Keep this out of the log from now on."""
    if secret:
        _runs.update(secret[at : at + _RUN] for at in range(max(len(secret) - _RUN, 0) + 1))


def redacted(text: str) -> str:
    spans = [
        found.span()
        for run in tuple(_runs)
        if run in text
        for found in re.finditer(re.escape(run), text)
    ]
    spans += [found.span(found.lastindex or 0) for found in _PASSWORD.finditer(text)]
    pieces, shown_to = [], -1
    for start, end in sorted(spans):
        if start > shown_to:
            pieces += [text[max(shown_to, 0) : start], _MASK]
        shown_to = max(shown_to, end)
    return "".join(pieces) + text[max(shown_to, 0) :]


class JsonLines(logging.Formatter):
    """A record's `extra={"fields": {...}}` become keys of its line."""

    def format(self, record: logging.LogRecord) -> str:
        said = {"message": record.getMessage().strip(), **getattr(record, "fields", {})}
        if record.exc_info:
            said["traceback"] = self.formatException(record.exc_info)
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            # Uvicorn says everything through "uvicorn.error", which a search for errors would find.
            "logger": record.name.removesuffix(".error"),
            "pid": record.process,
            **{key: redacted(v) if isinstance(v, str) else v for key, v in said.items()},
        }
        # As ASCII, since some readers also end a line at U+0085 and U+2028.
        return json.dumps(line, separators=(",", ":"), default=lambda value: redacted(str(value)))


class _OnceASecond(logging.Filter):
    """While the store is down, every request would say so. Answers have their own limit."""

    def __init__(self) -> None:
        super().__init__()
        self._second, self._said = 0, set[tuple[str, str]]()

    def filter(self, record: logging.LogRecord) -> bool:
        if hasattr(record, "fields"):
            return True
        if int(record.created) != self._second:
            self._second, self._said = int(record.created), set()
        said = record.getMessage(), repr(record.exc_info and record.exc_info[1])
        new = said not in self._said
        self._said.add(said)
        return new


def start(settings: Settings) -> None:
    """Take over all that this process logs, its warnings and uncaught errors included."""
    for key in filter(None, (settings.api_key, settings.read_key)):
        hide(key.get_secret_value())
    hide(os.environ.get("PGPASSWORD"))
    url = settings.store.get_secret_value() if isinstance(settings.store, SecretStr) else ""
    for password in _passwords(url):
        hide(password)
        hide(unquote(password))
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    handler.addFilter(_OnceASecond())
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    # Below these levels, libraries tell of every connection and compiler pass.
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler], force=True)
    logging.getLogger("uvicorn").setLevel(max(level, logging.INFO))
    _log.setLevel(level)
    logging.captureWarnings(True)
    sys.excepthook = _uncaught
    threading.excepthook = sys.unraisablehook = _uncaught_elsewhere


def _passwords(url: str) -> list[str]:
    found = re.findall(r"://[^:]*:(.+)@", url) + re.findall(r"password=([^&]+)", url)
    # A password with an unescaped / or @ is misread, and its pieces quoted as a host or a port.
    return found + [piece for whole in found for piece in re.findall(r"[^/@:?]{4,}", whole)]


def _uncaught_elsewhere(error: Any) -> None:
    _uncaught(error.exc_type, error.exc_value, error.exc_traceback)


def _uncaught(*error: Any) -> None:
    _log.error("An error was not caught.", exc_info=error)
