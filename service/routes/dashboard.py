"""The dashboard's files, and the policy that keeps its pages to them."""

import hashlib
import re
from base64 import b64encode
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.staticfiles import StaticFiles

from service.routes.access import DASHBOARD

_PAGES = Path(__file__).parents[1] / "dashboard"
_PLOTLY = "plotly.min.js"
# A system's own table of types may call JavaScript plain text, which browsers do not run.
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_ADDED_STYLE = re.compile(rb'createElement\("style"\);[^`]{0,200}\.textContent=`([^`]*)`')


def _plotly() -> Path:
    return Path(str(distribution("plotly").locate_file(f"plotly/package_data/{_PLOTLY}")))


@cache
def _policy() -> str:
    """Plotly adds style sheets to the page: some whole, and some empty, to fill rule by rule."""
    sheets = b"", *_ADDED_STYLE.findall(_plotly().read_bytes())
    hashes = (f"'sha256-{b64encode(hashlib.sha256(own).digest()).decode()}'" for own in sheets)
    return (
        f"default-src 'none'; script-src 'self'; style-src 'self' {' '.join(hashes)}; "
        "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    )


class _Files(StaticFiles):
    def lookup_path(self, path: str) -> tuple[str, Any]:
        if path == _PLOTLY:
            return str(found := _plotly()), found.stat()
        return super().lookup_path(path)

    def file_response(self, full_path: Any, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(full_path, *arguments, **options)
        if media := _TYPES.get(Path(full_path).suffix):
            response.headers["Content-Type"] = f"{media}; charset=utf-8"
        # A browser asks each time whether a file has changed, so an upgrade shows at once.
        response.headers["Cache-Control"] = "no-cache"
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers["Content-Security-Policy"] = _policy()
        return response


def add_to(app: FastAPI) -> None:
    files = _Files(directory=_PAGES)

    async def home(request: Request) -> Response:
        await run_in_threadpool(_policy)
        return await files.get_response("index.html", request.scope)

    app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)(home)
    app.mount(DASHBOARD, files)
