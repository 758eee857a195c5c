"""Counting, timing and logging every answer."""

import logging
from bisect import bisect_left
from collections.abc import Iterable
from time import perf_counter

from starlette.types import Scope

# The upper bounds of the histogram, in seconds.
BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 120)
OTHER = "other"
_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS"})
# A fleet with a wrong key must not fill the disk with its refusals.
_LINES_A_SECOND = 20
_LONGEST_PATH = 1000
_log = logging.getLogger("estimand")


class Timings:
    """The answers of one route, method and status."""

    __slots__ = ("counts", "seconds")

    def __init__(self) -> None:
        self.counts, self.seconds = [0] * (len(BUCKETS) + 1), 0.0


class Traffic:
    """Plain numbers, since a metric's own lock and labels would slow a single post down."""

    def __init__(self) -> None:
        self.answers: dict[tuple[str, str, int], Timings] = {}
        self.lines_refused = self.lines_ignored = 0
        self._routes: frozenset[str] = frozenset()
        self._every_request = _log.isEnabledFor(logging.DEBUG)
        self._second = self._logged = self._unlogged = 0

    def know(self, routes: Iterable[str]) -> None:
        self._routes = frozenset(routes)

    def route(self, path: str) -> str:
        """The template of a path. The router cannot say, as many answers never reach it."""
        parts = path.split("/", 4)
        if len(parts) > 3 and parts[1] == "v1":
            parts[3] = "{name}"
            path = "/".join(parts)
        return path if path in self._routes else OTHER

    def record(self, scope: Scope, status: int, began: float) -> None:
        seconds, method = perf_counter() - began, scope["method"]
        labels = self.route(scope["path"]), method if method in _METHODS else OTHER, status
        if (timings := self.answers.get(labels)) is None:
            timings = self.answers[labels] = Timings()
        timings.counts[bisect_left(BUCKETS, seconds)] += 1
        timings.seconds += seconds
        if self._every_request or (status >= 400 and self._has_room(int(began + seconds))):
            self._write(scope, status, seconds)

    def _has_room(self, second: int) -> bool:
        if second != self._second:
            self._second, self._logged = second, 0
        if self._logged == _LINES_A_SECOND:
            self._unlogged += 1
            return False
        self._logged += 1
        return True

    def _write(self, scope: Scope, status: int, seconds: float) -> None:
        """Without the query and the headers, which is where credentials travel."""
        fields = {
            "method": scope["method"],
            "path": scope["path"][:_LONGEST_PATH],
            "status": status,
            "seconds": round(seconds, 6),
            "client": (scope.get("client") or [None])[0],
        }
        if self._unlogged:
            fields["unlogged"], self._unlogged = self._unlogged, 0
        if status < 400:
            level, message = logging.DEBUG, "Answered."
        else:
            level = logging.WARNING if status < 500 else logging.ERROR
            message = scope.get("refusal", "Refused." if status < 500 else "Failed.")
        _log.log(level, "%s", message, extra={"fields": fields})
