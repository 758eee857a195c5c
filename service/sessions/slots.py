"""The sessions in memory, within a number of bytes."""

import asyncio
from collections import Counter, OrderedDict

from service.sessions.committer import Commit, Committer
from service.sessions.engine import Engine
from service.sessions.snapshot import Snapshot

# Of a slot and its snapshot, with its tail and its state as text, but not its carry's numbers.
_OVERHEAD = 2600


class Slot:
    """One name. Holding the slot (`async with`) is this process's turn to change it."""

    __slots__ = (
        *("commit", "committer", "head", "lock", "name", "published"),
        *("size", "slots", "used", "users", "watchers"),
    )

    def __init__(self, name: str, slots: Slots) -> None:
        self.name, self.slots, self.lock = name, slots, asyncio.Lock()
        self.published: Snapshot | None = None  # on disk, and so fit to be read
        self.head: Snapshot | None = None  # what the next change builds on, perhaps still queued
        self.commit: Commit | None = None  # of the head, while it is queued
        self.committer: Committer | None = None  # of the turn, if it has one of its own
        self.users, self.used, self.size = 0, True, 0
        # For each study under way, the earliest time whose readings have changed since it began.
        self.watchers: list[list[int]] = []

    @property
    def idle(self) -> bool:
        return not (self.users or self.commit or self.watchers)

    def touch(self, time: int) -> None:
        for touched in self.watchers:
            touched[0] = min(touched[0], time)

    async def __aenter__(self) -> Slot:
        self.users += 1
        self.used = True
        try:
            await self.lock.acquire()
        except asyncio.CancelledError:
            self.users -= 1
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self.lock.release()
        self.users -= 1
        # Asking for names that do not exist must take no memory.
        if self.published is None and self.idle:
            self.slots.drop(self)


class Slots:
    """When there is no room, those that have gone unused for longest leave."""

    def __init__(self, room: int) -> None:
        self._room, self.bytes = room, 0
        self._slots: OrderedDict[str, Slot] = OrderedDict()
        self._engines: Counter[Engine] = Counter()  # each counts once, however many share it

    def __len__(self) -> int:
        return len(self._slots)

    def get(self, name: str) -> Slot:
        if (slot := self._slots.get(name)) is None:
            slot = self._slots[name] = Slot(name, self)
        return slot

    def published(self, name: str) -> Snapshot | None:
        """Any thread may ask."""
        if (slot := self._slots.get(name)) is None:
            return None
        slot.used = True
        return slot.published

    def publish(self, slot: Slot, snapshot: Snapshot | None) -> None:
        old, slot.published = slot.published, snapshot
        if old is not None and snapshot is not None and old.engine is snapshot.engine:
            return
        self.bytes -= slot.size
        if old is not None:
            self._share(old.engine, -1)
        slot.size = 0
        if snapshot is not None:
            states = len(snapshot.engine.names.states)
            text = len(snapshot.session.model) + 20 * states**2
            slot.size = _OVERHEAD + text + snapshot.carry.numbers.nbytes
            self.bytes += slot.size
            self._share(snapshot.engine, 1)
            self._make_room()

    def _share(self, engine: Engine, users: int) -> None:
        before = self._engines[engine]
        self._engines[engine] += users
        if not before or not before + users:
            self.bytes += users * engine.size
        if not before + users:
            del self._engines[engine]

    def drop(self, slot: Slot) -> None:
        self.publish(slot, None)
        del self._slots[slot.name]

    def _make_room(self) -> None:
        for _ in range(2 * len(self._slots)):
            if self.bytes <= self._room:
                return
            slot = next(iter(self._slots.values()))
            if slot.idle and not slot.used:
                self.drop(slot)
            else:
                slot.used = False
                self._slots.move_to_end(slot.name)

    async def sweep(self) -> None:
        """Let go of those that nobody has used since the last sweep."""
        for place, name in enumerate(list(self._slots)):
            if (slot := self._slots.get(name)) is not None:
                if slot.idle and not slot.used:
                    self.drop(slot)
                slot.used = False
            if place % 2048 == 2047:
                await asyncio.sleep(0)
