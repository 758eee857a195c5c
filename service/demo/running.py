"""A service on a throwaway store, with the feeder beside it."""

import signal
import socket
import sys
import tempfile
import threading
from functools import partial
from pathlib import Path

import uvicorn

from service.demo import sensors
from service.demo.feeder import Feeder
from service.routes.access import full_key
from service.serving import ready_app, server_options
from service.settings import Settings
from service.warmup import warm_up


def _feed(settings: Settings, host: str, port: int) -> None:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url, key = f"http://{f'[{host}]' if ':' in host else host}:{port}", full_key(settings)
    feeder = Feeder(url, key)
    feeder.add(sensors.PRESETS)
    threading.Thread(target=feeder.run, daemon=True).start()
    generated = f" Its key is {key}" if key and not settings.api_key else ""
    print(f"The demo is at {url}/ and keeps nothing when it stops.{generated}", flush=True)
    warm_up(settings)
    feeder.add(sensors.OTHERS)
    feeder.add_fits()


class _Server(uvicorn.Server):
    def __init__(self, settings: Settings) -> None:
        # The presets' kernels take a third of the first start. The rest compile while they run.
        app = ready_app(settings, partial(warm_up, presets_only=True))
        super().__init__(uvicorn.Config(app, **server_options(settings)))
        self._settings = settings

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """Only a port that this process has bound is fed, never another service's."""
        await super().startup(sockets)
        if self.started:
            address = self.servers[0].sockets[0].getsockname()[:2]
            threading.Thread(target=_feed, args=(self._settings, *address), daemon=True).start()


def serve_demo(settings: Settings) -> None:
    # Stopping by an exception takes the store away.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="estimand-demo-") as folder:
        _Server(settings.model_copy(update={"store": Path(folder, "demo.db"), "workers": 1})).run()
