"""Who may do what: keys, foreign web pages, and overload."""

import logging
import re
import secrets
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from fastapi import Depends
from fastapi.security import HTTPBearer
from starlette.types import ASGIApp, Receive, Scope, Send

from service.errors import CannotStart, Forbidden, Invalid, Problem, Unauthorized, Unavailable
from service.routes.problems import problem
from service.settings import Settings, is_loopback
from service.store.keys import keep_key, key_file, new_key, read_key
from service.store.opening import open_at

STATIC = "/static-offline-docs"
# This gives the reference its Authorize button. `Guard` does the checking.
DOCUMENTED_KEY = Depends(
    HTTPBearer(auto_error=False, description="Needed if the service has a key.")
)
_OPEN = frozenset({"/", "/healthz", "/docs", "/openapi.json"})
_COMPUTES = re.compile(
    r"/v1/(filter|fits|decide|(sessions|fits)/[^/]+/predict|sessions/[^/]+/decide"
    r"|classifiers/[^/]+/classify)"
)
_KEY_NEEDED = "Requests need 'Authorization: Bearer KEY'. `estimand key` prints the key, from %s"
_log = logging.getLogger("estimand")


def allowed_origins(settings: Settings) -> list[str]:
    return [origin.rstrip("/") for origin in settings.cors_origins.replace(",", " ").split()]


def full_key(settings: Settings) -> str | None:
    """The key that allows everything, if one is needed. A generated one is kept by the store."""
    if settings.api_key:
        return settings.api_key.get_secret_value()
    if is_loopback(settings.host) and not settings.read_key:
        return None
    if not isinstance(settings.store, Path):
        with closing(open_at(settings.store, "")) as store:
            _log.info(_KEY_NEEDED, "the database")
            return store.key
    path = key_file(settings.store)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if (key := read_key(settings.store)) is None:
            keep_key(settings.store, key := new_key())
        _log.info(_KEY_NEEDED, path.resolve())
        return key
    except OSError as error:
        raise CannotStart(f"Cannot keep a key in {path}: {error}. Set ESTIMAND_API_KEY.") from None


class Load:
    """What the requests in progress hold between them."""

    def __init__(self) -> None:
        self.requests = self.bytes = 0


class Guard:
    """Admits a request or refuses it, and answers for a named error on the shortcut."""

    def __init__(self, app: ASGIApp, settings: Settings, key: str | None, load: Load) -> None:
        self._app, self._settings, self._load = app, settings, load
        self._key = None if key is None else key.encode()
        self._read_key = settings.read_key and settings.read_key.get_secret_value().encode()
        self._origins = frozenset(origin.encode() for origin in allowed_origins(settings))
        self._local_host = b"localhost"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        self._load.requests += 1
        try:
            path = scope["path"]
            if path not in _OPEN and not path.startswith(STATIC):
                self._admit(scope)
            await self._app(scope, receive, send)
        except Problem as error:
            await problem(error.status, str(error))(scope, receive, send)
        finally:
            self._load.requests -= 1
            self._load.bytes -= scope.get("buffered", 0)

    def _admit(self, scope: Scope) -> None:
        headers = scope["header_map"] = dict(scope["headers"])
        if self._key is None:
            self._check_local(headers)
        else:
            self._check_key(headers.get(b"authorization", b""), self._key, scope)
        if b"%2f" in scope.get("raw_path", b"").lower():
            raise Invalid("A name cannot hold '/', even as %2F. Use another character.")
        if self._load.requests > self._settings.max_requests:
            beyond = self._settings.beyond("max_requests")
            raise Unavailable(f"The requests in progress are {beyond}. Try again shortly.")

    def _check_key(self, authorization: bytes, key: bytes, scope: Scope) -> None:
        scheme, _, given = authorization.partition(b" ")
        given = given.strip() if scheme.lower() == b"bearer" else b""
        if secrets.compare_digest(given, key):
            return
        if not (self._read_key and secrets.compare_digest(given, self._read_key)):
            raise Unauthorized("The key is missing or wrong. Send 'Authorization: Bearer KEY'.")
        method = scope["method"]
        if method != "GET" and not (method == "POST" and _COMPUTES.fullmatch(scope["path"])):
            raise Forbidden("This key may read and compute, but change nothing. Use the full key.")

    def _check_local(self, headers: dict[bytes, bytes]) -> None:
        """With no key, a page on another site must not reach us through the user's browser."""
        host = headers.get(b"host", self._local_host)
        if host != self._local_host:
            # Another name for this address is what DNS rebinding looks like.
            if not _names_loopback(host):
                raise Forbidden(
                    "Without a key, the service answers only to localhost and loopback addresses. "
                    "Set ESTIMAND_API_KEY to reach it by another name."
                )
            self._local_host = host
        origin = headers.get(b"origin")
        if origin is None:
            foreign = headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
        else:
            foreign = not (origin.partition(b"://")[2] == host or {origin, b"*"} & self._origins)
        if foreign:
            raise Forbidden(
                "A web page on another origin sent this request. "
                "To allow it, list its origin in ESTIMAND_CORS_ORIGINS."
            )


def _names_loopback(host: bytes) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host.decode('latin-1')}").hostname or "")
    except ValueError:
        return False
