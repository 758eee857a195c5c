"""Posting the simulated sensors to the service, as any device would."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from random import Random
from typing import Any

import httpx

from service.demo import sensors
from service.demo.sensors import Row, Sensor

_PAST = 600  # seconds of readings that each sensor starts with
_log = logging.getLogger("estimand")


def _path(collection: str, name: str) -> str:
    return f"/v1/{collection}/{name} (simulated)"


class Feeder:
    def __init__(self, url: str, key: str | None) -> None:
        headers = {b"Authorization": f"Bearer {key}".encode()} if key else {}
        self._client = httpx.Client(base_url=url, headers=headers, timeout=600, trust_env=False)
        # By path: the rows to come, and the second of the next.
        self._feeds: dict[str, tuple[Iterator[Row], int]] = {}
        self._deleted: set[str] = set()

    def _send(self, method: str, path: str, body: Any) -> None:
        # The user may have deleted a session, or be stopping the service.
        with suppress(httpx.TransportError):
            if (response := self._client.request(method, path, json=body)).status_code == 404:
                self._deleted.add(path)
            elif response.is_error:
                _log.warning("The demo's %s %s was refused: %s", method, path, response.text)

    def _catch_up(self, path: str, rows: Iterator[Row], first: int) -> tuple[Iterator[Row], int]:
        end = int(time.time()) + 1
        # After the machine has slept, the sensors go on from now.
        seconds = range(max(first, end - _PAST), end)
        body = [{"t": datetime.fromtimestamp(t, UTC).isoformat(), **next(rows)} for t in seconds]
        if body and path not in self._deleted:
            self._send("POST", path, body)
        return rows, max(first, end)

    def add(self, some: Sequence[Sensor]) -> None:
        for name, model, rows in some:
            self._send("PUT", session := _path("sessions", name), model)
            path = f"{session}/measurements"
            self._feeds[path] = self._catch_up(path, rows(Random(name)), 0)

    def add_fits(self) -> None:
        self._send("PUT", _path("fits", "pump curve"), sensors.pump_curve(Random(1)))
        self._send("PUT", _path("classifiers", "bearings"), sensors.bearings(Random(2)))

    def run(self) -> None:
        while True:
            time.sleep(1 - time.time() % 1)
            for path, feed in list(self._feeds.items()):
                self._feeds[path] = self._catch_up(path, *feed)
