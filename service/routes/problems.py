"""Errors as RFC 9457 problem details."""

from http import HTTPStatus

import orjson
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.routing import Match

from service.errors import Problem, shown
from service.schemas.values import explained

MEDIA_TYPE = "application/problem+json"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def problem(status: int, detail: str) -> Response:
    title = HTTPStatus(status).phrase
    body = {"type": "about:blank", "title": title, "status": status, "detail": detail}
    return Response(orjson.dumps(body), status, _HEADERS.get(status), MEDIA_TYPE)


async def on_problem(request: Request, error: Problem) -> Response:
    return problem(error.status, str(error))


async def on_invalid_query(request: Request, error: RequestValidationError) -> Response:
    return problem(422, str(explained(error.errors(), "request")))


async def on_no_route(request: Request, error: HTTPException) -> Response:
    where = f"{request.method} {shown(request.scope['path'])}"
    response = problem(error.status_code, f"There is no {where}. The routes are listed at /docs.")
    if error.status_code == HTTPStatus.METHOD_NOT_ALLOWED:
        response.headers["Allow"] = ", ".join(
            method
            for method in ("GET", "POST", "PUT", "DELETE")
            for route in request.app.routes
            if route.matches({**request.scope, "method": method})[0] == Match.FULL
        )
    return response
