"""Server-sent events on the wire: their limit, their pings, and their end when the server stops.

FastAPI's own streams answer 200 before their route runs, and only the client can end them.
"""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, aclosing, contextmanager
from functools import partial
from types import FrameType
from typing import Any

from fastapi import Response
from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event
from starlette.types import Receive, Scope, Send

from service.errors import Unavailable
from service.routes.attending import hung_up
from service.sessions.watching import Feed

EVENT_STREAM = "text/event-stream"
_PING = 15  # seconds
# When the server stops, a reader has these seconds to take what was sent to it.
_GRACE = 0.25
_HEADERS = [
    (b"content-type", f"{EVENT_STREAM}; charset=utf-8".encode()),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
    (b"connection", b"close"),
]


@contextmanager
def stop_signal() -> Iterator[asyncio.Event]:
    """Set by the signals that stop the server, which waits for streams before the lifespan ends."""
    stopping, loop = asyncio.Event(), asyncio.get_running_loop()

    def chained(handler: Callable[..., Any], number: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(stopping.set)
        handler(number, frame)

    main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
    handlers = {number: own for number in numbers if callable(own := signal.getsignal(number))}
    for number, handler in handlers.items():
        signal.signal(number, partial(chained, handler))
    try:
        yield stopping
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _drop_if_stuck(receive: Receive) -> None:
    """The server would wait for a reader that takes nothing, and ASGI has no way to hang up."""
    transport = getattr(getattr(receive, "__self__", None), "transport", None)
    if transport is not None and transport.get_write_buffer_size():
        transport.abort()


class EventStream(Response):
    """What goes wrong before the feed has opened is an ordinary error."""

    def __init__(self, feed: AbstractAsyncContextManager[Feed], opening: bytes = b"") -> None:
        super().__init__()
        self._feed, self._opening = feed, opening

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        state = scope["state"]
        load, settings = state["load"], state["sessions"].settings
        if load.streams >= settings.max_streams:
            beyond = settings.beyond("max_streams")
            raise Unavailable(f"The open event streams would be {beyond}. Try again shortly.")
        load.streams += 1
        try:
            async with self._feed as feed, aclosing(feed):
                await send({"type": "http.response.start", "status": 200, "headers": [*_HEADERS]})
                await self._stream(feed, state["stopping"], receive, send)
        finally:
            load.streams -= 1

    async def _stream(
        self, feed: Feed, stopping: asyncio.Event, receive: Receive, send: Send
    ) -> None:
        async def write(body: bytes, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": body, "more_body": more})

        async def pump() -> None:
            await write(self._opening)
            async for lines, kind in feed:
                start = format_sse_event(event=kind, data_str="").removesuffix(b"\n\n")
                await write(start + lines.replace(b"\n", b"\n\n" + start) + b"\n\n")

        async def ping() -> None:
            while True:
                await asyncio.sleep(_PING)
                await write(KEEPALIVE_COMMENT)

        works = pump(), ping(), hung_up(receive), stopping.wait()
        tasks = [asyncio.create_task(work) for work in works]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        for task in done:
            task.result()
        if stopping.is_set():
            asyncio.get_running_loop().call_later(_GRACE, _drop_if_stuck, receive)
        await write(b"", False)
