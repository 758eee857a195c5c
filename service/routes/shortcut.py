"""A short way to the routes that devices and dashboards call all day.

FastAPI's routing and parameter handling cost more than filtering a reading and committing it.
This calls the same endpoint functions directly. Whatever is at all unusual takes the long way,
which also explains what is wrong.
"""

import re
from functools import lru_cache
from typing import Any, cast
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


class Shortcut:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        match = _PATH.fullmatch(scope["path"]) if scope["type"] == "http" else None
        if match and (route := _ROUTES.get((scope["method"], match[1], match[3]))):
            try:
                arguments = check_name(match[2]), _parsed(route[1], scope["query_string"])
            except ValueError:
                pass
            else:
                answer = await route[0](Request(scope, receive), *arguments)
        elif scope["type"] == "http" and scope["path"] in _WRITES and scope["method"] == "POST":
            try:
                query = _parsed(WriteQuery, scope["query_string"])
            except ValueError:
                pass
            else:
                answer = await write(Request(scope, receive), cast(WriteQuery, query))
        await answer(scope, receive, send)
