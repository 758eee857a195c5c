"""Who may do what: keys, foreign web pages, and overload."""

import logging
import re
import secrets
from collections import Counter
from collections.abc import Awaitable
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from time import perf_counter
from urllib.parse import parse_qsl, urlsplit

from fastapi import Depends
from fastapi.security import HTTPBearer
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.errors import (
    CannotStart,
    Forbidden,
    Invalid,
    Problem,
    Unauthorized,
    Unavailable,
    shown,
)
from service.logs import hide
from service.routes.dialects import INFLUX_PATHS, influx_keys
from service.routes.problems import refusal
from service.routes.traffic import Traffic
from service.settings import Settings, is_loopback
from service.store.keys import keep_key, key_file, new_key, read_key
from service.store.opening import open_at

STATIC, DASHBOARD = "/static-offline-docs", "/dashboard"
_FILES = (f"{STATIC}/", f"{DASHBOARD}/")
# This gives the reference its Authorize button. `Guard` does the checking.
DOCUMENTED_KEY = Depends(
    HTTPBearer(auto_error=False, description="Needed if the service has a key.")
)
_OPEN = frozenset({"/", "/healthz", "/docs", "/openapi.json"})
_COMPUTES = re.compile(
    r"/v1/(filter|columns|fits|decide|(sessions|fits)/[^/]+/predict|sessions/[^/]+/decide"
    r"|classifiers/[^/]+/classify)"
)
_REPEATABLE = frozenset({"rename", "session"})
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
            hide(store.key)
            return store.key
    path = key_file(settings.store)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if (key := read_key(settings.store)) is None:
            keep_key(settings.store, key := new_key())
        _log.info(_KEY_NEEDED, path.resolve())
        hide(key)
        return key
    except OSError as error:
        raise CannotStart(f"Cannot keep a key in {path}: {error}. Set ESTIMAND_API_KEY.") from None


class Load:
    """What the requests in progress hold between them, and the count of those answered."""

    def __init__(self) -> None:
        self.requests = self.bytes = 0
        self.traffic = Traffic()
        self.streams = 0  # those of the requests that are event streams, with a limit of their own


class Guard:
    """Admits a request or refuses it, answers for a named error on the shortcut, and counts."""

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
        began, answered = perf_counter(), False

        # No coroutine, which would cost more than its work does.
        def counted(message: Message) -> Awaitable[None]:
            nonlocal answered
            if not answered:
                answered = True
                self._load.traffic.record(scope, message["status"], began)
            return send(message)

        self._load.requests += 1
        try:
            path = scope["path"]
            if path not in _OPEN and not path.startswith(_FILES):
                self._admit(scope)
            await self._app(scope, receive, counted)
        except Problem as error:
            await refusal(scope, error.status, str(error))(scope, receive, counted)
        except Exception:
            # The server answers, and logs the traceback.
            if not answered:
                self._load.traffic.record(scope, 500, began)
            raise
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
        if b"&" in scope["query_string"]:
            _check_once_each(scope["query_string"])
        if self._load.requests - self._load.streams > self._settings.max_requests:
            beyond = self._settings.beyond("max_requests")
            raise Unavailable(f"The requests in progress are {beyond}. Try again shortly.")

    def _check_key(self, authorization: bytes, key: bytes, scope: Scope) -> None:
        scheme, _, bearer = authorization.partition(b" ")
        given = [bearer.strip() if scheme.lower() == b"bearer" else b""]
        if secrets.compare_digest(given[0], key):
            return
        advice = "Send 'Authorization: Bearer KEY'."
        if scope["path"] in INFLUX_PATHS:
            given = influx_keys(authorization, scope["query_string"])
            advice = "Send it as the token, or as the password of any user."
            if _among(given, key):
                return
        if not (self._read_key and _among(given, self._read_key)):
            raise Unauthorized(f"The key is missing or wrong. {advice}")
        method = scope["method"]
        computes = method == "POST" and _COMPUTES.fullmatch(scope["path"])
        if method not in ("GET", "HEAD") and not computes:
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


@lru_cache(maxsize=256)
def _check_once_each(query: bytes) -> None:
    """Otherwise the last value would count, and the others be dropped with no word."""
    keys = Counter(key for key, _ in parse_qsl(query.decode("latin-1"), keep_blank_values=True))
    for key, count in keys.items():
        if count > 1 and key not in _REPEATABLE:
            raise Invalid(f"The parameter {shown(key)} is given {count} times. Give it once.")


def _among(given: list[bytes], key: bytes) -> bool:
    return any(secrets.compare_digest(one, key) for one in given)


def _names_loopback(host: bytes) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host.decode('latin-1')}").hostname or "")
    except ValueError:
        return False
