"""What the stores share: views on pooled links, and writers."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import ClassVar

from service.errors import Stale, Unavailable
from service.store.link import Link
from service.store.records import AnyWrite
from service.store.view import View
from service.store.writing import apply

HOLDERS = 4  # at once, in one process
_LONGEST_WAIT = 30  # seconds, for a link that is free
_log = logging.getLogger("estimand")


def reason(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")


class Pool:
    """Links are made as they are needed, so that one failure tells nothing of the next attempt."""

    def __init__(self, connect: Callable[[], Link], most: int) -> None:
        self._connect, self._free = connect, threading.Semaphore(most)
        self._idle: list[Link] = []
        self._taken: dict[Link, float] = {}

    def take(self) -> Link:
        if not self._free.acquire(timeout=_LONGEST_WAIT):
            raise Unavailable("Every connection to the store is in use. Try again shortly.")
        try:
            link = self._reused() or self._connect()
        except BaseException:
            self._free.release()
            raise
        self._taken[link] = time.monotonic()
        return link

    def _reused(self) -> Link | None:
        """The last that was given back, whose cache is the warmest."""
        with suppress(IndexError):
            while not (link := self._idle.pop()).alive:
                link.close()
            return link
        return None

    def give(self, link: Link) -> None:
        del self._taken[link]
        self._idle.append(link)
        self._free.release()

    def longest_use(self) -> float:
        """In seconds, of the links that are out."""
        now = time.monotonic()
        return now - min([now, *self._taken.values()])

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


class Writer(ABC):
    """One transaction at a time. It raises `Stale` or `Unavailable`, having changed nothing.

    Only a failure of `commit` itself leaves the outcome unknown.
    """

    conflicts: ClassVar[tuple[type[Exception], ...]]  # `Stale` among them

    def __init__(self, code: str) -> None:
        self._code = code

    @abstractmethod
    def _begun(self) -> Link:
        """The link, within a transaction."""

    @abstractmethod
    def _end(self) -> None:
        """Commit."""

    @abstractmethod
    def _abandon(self, failed: bool) -> None:
        """Roll back, after a failure or else a conflict. Raises nothing."""

    def stage(self, writes: Sequence[AnyWrite]) -> None:
        with self._writing():
            apply(self._begun(), writes, self._code)

    def commit(self) -> None:
        """Put all that is staged on disk with one sync, or none of it."""
        with self._writing():
            self._end()

    @property
    def untidy(self) -> bool:
        """Whether it has work that can wait until the last commit has been answered."""
        return False

    def tidy(self) -> None:  # noqa: B027
        """Raises nothing."""

    def write(self, writes: Sequence[AnyWrite]) -> None:
        self.stage(writes)
        self.commit()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except self.conflicts:
            self._abandon(False)
            raise Stale from None
        except Exception as error:
            _log.error("The store could not be written: %s", reason(error))
            self._abandon(True)
            raise Unavailable(
                f"The store could not be written ({reason(error)}). Send the request again shortly."
            ) from None


class Holder(Writer):
    """A writer of its own, for one request."""

    @abstractmethod
    def hold(self, names: Sequence[str]) -> None:
        """Wait for these sessions, and keep other processes from them until the next commit."""

    def release(self) -> None:
        self._abandon(False)


class Store(ABC):
    """`code` names the filters' code. Whatever other code has cached in the store is ignored."""

    shared: ClassVar[bool]  # whether other processes change it too
    errors: ClassVar[tuple[type[Exception], ...]]
    writer: Writer
    key: str | None = None  # one that a shared store generated, for all its processes

    def __init__(self, code: str, views: Pool, glances: Pool) -> None:
        self.code, self._views, self._glances = code, views, glances

    def holder(self) -> Holder:
        """Only a shared store has more than one writer."""
        raise NotImplementedError

    def close(self) -> None:
        self._views.close()
        self._glances.close()

    def view(self) -> AbstractContextManager[View]:
        """The store as it is at one moment. Any thread may read, and waits for no write."""
        return self._reading(self._views, True)

    def glance(self) -> AbstractContextManager[View]:
        """For one brief query, which needs no transaction and waits for no long view."""
        return self._reading(self._glances, False)

    @contextmanager
    def _reading(self, pool: Pool, whole: bool) -> Iterator[View]:
        try:
            link = pool.take()
            try:
                if whole:
                    link.run(link.begin_reading)
                yield View(link, self.code)
            finally:
                if whole:
                    with suppress(*self.errors):
                        link.run("ROLLBACK")
                pool.give(link)
        except self.errors as error:
            _log.error("The store could not be read: %s", reason(error))
            raise Unavailable(
                f"The store could not be read ({reason(error)}). Try again."
            ) from None
