"""A short way to the routes that devices and dashboards call all day.

FastAPI's routing and parameter handling cost more than filtering a reading and committing it.
This calls the same endpoint functions directly. Whatever is at all unusual takes the long way,
which also explains what is wrong.
"""

import re
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl

from fastapi import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from service.routes.advice import post_decide_on_state
from service.routes.classifiers import classify
from service.routes.dialects import V2_WRITE
from service.routes.estimates import get_state
from service.routes.fits import predict_from_fit
from service.routes.influx import WriteQuery, write
from service.routes.measurements import post_measurements
from service.schemas.queries import DecideQuery, FitPredictQuery, PostQuery, StateQuery
from service.schemas.values import Strict, check_name

_PATH = re.compile(r"/v1/(sessions|fits|classifiers)/([^/]+)/([a-z]+)")
_WRITES = frozenset({"/write", V2_WRITE})
_ROUTES: dict[tuple[str, str, str], tuple[Any, type[Strict]]] = {
    ("POST", "sessions", "measurements"): (post_measurements, PostQuery),
    ("GET", "sessions", "state"): (get_state, StateQuery),
    ("POST", "sessions", "decide"): (post_decide_on_state, StateQuery),
    ("POST", "fits", "predict"): (predict_from_fit, FitPredictQuery),
    ("POST", "classifiers", "classify"): (classify, DecideQuery),
}


@lru_cache(maxsize=256)
def _parsed(model: type[Strict], query: bytes) -> Strict:
    return model.model_validate(dict(parse_qsl(query.decode(), keep_blank_values=True)))


def _call_for(scope: Scope) -> tuple[Any, tuple[Any, ...]] | None:
    """The endpoint and its arguments, if the request is a usual one."""
    path, method, query = scope["path"], scope["method"], scope["query_string"]
    try:
        if (match := _PATH.fullmatch(path)) and (
            route := _ROUTES.get((method, match[1], match[3]))
        ):
            return route[0], (check_name(match[2]), _parsed(route[1], query))
        if method == "POST" and path in _WRITES:
            return write, (_parsed(WriteQuery, query),)
    except ValueError:
        pass
    return None


class Shortcut:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if scope["type"] == "http" and (call := _call_for(scope)):
            answer = await call[0](Request(scope, receive), *call[1])
        await answer(scope, receive, send)
