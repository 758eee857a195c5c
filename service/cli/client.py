"""Calling the service, with retries. Only for requests that may be repeated."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any
from urllib.parse import quote

import httpx

from service.cli.process import Misuse
from service.cli.terminal import say
from service.errors import CannotStart, sentence
from service.logs import hide, redacted

_PASSING = (429, 502, 503, 504)
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 30.0  # seconds
_TIMEOUT = httpx.Timeout(600, connect=10)


class Refused(CannotStart):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def path_of(collection: str, name: str) -> str:
    # A name of dots alone would be taken for a step up the path.
    return f"/v1/{collection}/{quote(name, safe='').replace('.', '%2E')}"


def _detail(response: httpx.Response) -> str | None:
    """None unless it is the service's own refusal."""
    own = response.headers.get("content-type") == "application/problem+json"
    return str(response.json().get("detail")) if own else None


class Client:
    def __init__(self, http: httpx.Client, retries: int) -> None:
        self._http, self._retries, self._reached = http, retries, False
        self.url = str(http.base_url.copy_with(userinfo=b"")).removesuffix("/")

    def call(self, method: str, path: str, **options: Any) -> httpx.Response:
        for attempt in count():
            wait = min(_FIRST_WAIT * 2 ** min(attempt, 16), _LONGEST_WAIT)
            try:
                response = self._http.request(method, path, **options)
            except httpx.RequestError as error:
                reason = sentence(str(error) or type(error).__name__)
                if not self._reached and isinstance(
                    error, httpx.ConnectError | httpx.ConnectTimeout
                ):
                    raise CannotStart(
                        f"Cannot reach {self.url}: {reason} Start the service, or check --url."
                    ) from None
                failure = CannotStart(f"The connection to {self.url} failed: {reason}")
            else:
                self._reached = True
                if response.is_success:
                    return response
                failure = Refused(response.status_code, self._explained(response))
                if response.status_code not in _PASSING:
                    raise failure
                if (asked := response.headers.get("retry-after", "")).isdecimal():
                    wait = max(wait, min(int(asked), _LONGEST_WAIT))
            if attempt >= self._retries:
                break
            say(f"{redacted(str(failure))} Trying again in {wait:g} s.")
            time.sleep(wait)
        raise failure

    def json(self, method: str, path: str, key: str, **options: Any) -> dict[str, Any]:
        """An answer, which has this key if it is the service's."""
        try:
            answer = self.call(method, path, **options).json()
        except ValueError:
            answer = None
        if not isinstance(answer, dict) or key not in answer:
            raise CannotStart(f"What answers at {self.url} is not Estimand. Check --url.")
        return answer

    def _explained(self, response: httpx.Response) -> str:
        if response.status_code == 401:
            fault = "is not the key of" if "authorization" in self._http.headers else "is needed by"
            return f"ESTIMAND_API_KEY {fault} {self.url}. There, `estimand key` prints it."
        if (detail := _detail(response)) is not None:
            return detail
        said = f"{self.url} answered {response.status_code} {response.reason_phrase}"
        if response.has_redirect_location:
            return f"{said}, to {response.headers['location']}. Give that server as --url."
        return f"{said}." + " Check --url." * (response.status_code in (404, 405))


@contextmanager
def connected(url: str, retries: int) -> Iterator[Client]:
    hide(key := os.environ.get("ESTIMAND_API_KEY", "").strip())
    if not key.isprintable():
        raise CannotStart("ESTIMAND_API_KEY has a character that no key can have.")
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host or address.query:
        raise Misuse("argument --url: give an address such as http://localhost:8000")
    headers = {b"authorization": f"Bearer {key}".encode()} if key else {}
    with httpx.Client(base_url=address, headers=headers, timeout=_TIMEOUT) as http:
        yield Client(http, retries)
