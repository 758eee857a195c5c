"""Errors as RFC 9457 problem details."""

from http import HTTPStatus

import orjson
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.routing import Match
from starlette.types import Scope

from service.errors import Problem, shown
from service.routes.dialects import INFLUX_PATHS, influx_error, influx_status
from service.schemas.values import explained

MEDIA_TYPE = "application/problem+json"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def problem(status: int, detail: str) -> Response:
    title = HTTPStatus(status).phrase
    body = {"type": "about:blank", "title": title, "status": status, "detail": detail}
    return Response(orjson.dumps(body), status, _HEADERS.get(status), MEDIA_TYPE)


def refusal(scope: Scope, status: int, detail: str) -> Response:
    """In the form that the path's clients read, and noted for the log."""
    scope["refusal"] = detail
    if scope["path"] not in INFLUX_PATHS:
        return problem(status, detail)
    response = influx_error(scope["path"], influx_status(status), detail)
    response.headers.update(_HEADERS.get(response.status_code, {}))
    return response


async def on_problem(request: Request, error: Problem) -> Response:
    return refusal(request.scope, error.status, str(error))


async def on_invalid_query(request: Request, error: RequestValidationError) -> Response:
    return refusal(request.scope, 422, str(explained(error.errors(), "request")))


async def on_no_route(request: Request, error: HTTPException) -> Response:
    where = f"{request.method} {shown(request.scope['path'])}"
    detail = f"There is no {where}. The routes are listed at /docs."
    response = refusal(request.scope, error.status_code, detail)
    if error.status_code == HTTPStatus.METHOD_NOT_ALLOWED:
        response.headers["Allow"] = ", ".join(
            method
            for method in ("GET", "POST", "PUT", "DELETE")
            for route in request.app.routes
            if route.matches({**request.scope, "method": method})[0] == Match.FULL
        )
    return response
