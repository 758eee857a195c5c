"""When a session learns again.

New values mean a replay of the whole history. One at each doubling costs twice the history in all,
and any other must be paid for out of an allowance for each row, so the total stays linear.
"""

from typing import NamedTuple

import orjson

from estimators.filters.protocol import Health
from estimators.learning.series import LEAST_READINGS

_ALLOWANCE = 64  # rows replayed for each row stored
_REVIEW = 16  # rows between looks at the fit
# Recent z² outside these bounds, where it should average one, asks whether other values fit better.
_SLACK, _STRAINED = 0.1, 1.8
_LEAST_WAIT, _MOST_WAIT = 32, 512


class Mark(NamedTuple):
    """A channel at the last attempt to learn from it."""

    readings: int = 0
    changes: int = 0
    known: bool = False
    since: int = 0  # the readings before its behaviour last changed
    doubted: int = 0  # the readings when a misfit last turned out to be none
    wait: int = 0  # before another like it is looked into; negative for a slack one


class Plan(NamedTuple):
    """What to learn."""

    channels: frozenset[str]
    misfits: frozenset[str] = frozenset()  # only from where they stopped fitting
    afresh: bool = False  # forget where behaviour changed
    live: bool = False  # readings are coming in a few at a time


class Schedule(NamedTuple):
    marks: dict[str, Mark]
    spent: int = 0  # rows replayed

    @staticmethod
    def parse(text: str | None) -> Schedule:
        if text is None:
            return Schedule({})
        stored = orjson.loads(text)
        return Schedule({k: Mark(**mark) for k, mark in stored["marks"].items()}, stored["spent"])

    def text(self) -> str:
        marks = {name: mark._asdict() for name, mark in self.marks.items()}
        return orjson.dumps({"marks": marks, "spent": self.spent}).decode()

    def review(self, health: dict[str, Health], count: int) -> Plan | int:
        """What is due, or else in how many rows to ask again."""
        due, misfits, soonest = set(), set(), _REVIEW
        affordable = self.spent + count <= _ALLOWANCE * count
        live = all(mark.readings for mark in self.marks.values())
        for name, (readings, changes, strain, _) in health.items():
            mark = self.marks.get(name) or Mark()
            if not mark.known or readings < LEAST_READINGS:
                # A failed attempt replays nothing, so these can come thick and fast.
                stirred = changes > mark.changes + min(mark.changes / 8, LEAST_READINGS)
                grown = readings > 1.125 * mark.readings or (stirred and affordable)
                if readings >= LEAST_READINGS and (grown or readings < mark.readings):
                    due.add(name)
                soonest = min(soonest, max(LEAST_READINGS - readings, 1))
                continue
            early = (
                readings + mark.since >= 2 * mark.readings or changes >= 3 * mark.changes + 2
            ) and affordable
            if early or not mark.readings / 2 < readings < 2 * mark.readings:
                due.add(name)
            elif affordable and readings >= mark.readings + _LEAST_WAIT:
                way = 1 if strain + 1 > _STRAINED else -1 if strain + 1 < _SLACK else 0
                if way and readings >= mark.doubted + way * mark.wait:
                    misfits.add(name)
            soonest = min(soonest, max(2 * mark.readings - readings, 1))
        return (
            Plan(frozenset(due | misfits), frozenset(misfits), live=live)
            if due or misfits
            else soonest
        )

    def voided(self, count: int) -> Schedule:
        """After a deletion, which may have taken the readings that taught the present values."""
        if self.spent + count > _ALLOWANCE * count:
            return self
        return Schedule({name: Mark(known=m.known) for name, m in self.marks.items()}, self.spent)

    def after(
        self, plan: Plan, health: dict[str, Health], taught: dict[str, int], replayed: int
    ) -> Schedule:
        """`taught` has the channels that gave new values, and from how many of their readings."""
        marks = dict(self.marks)
        for name in plan.channels | taught.keys():
            mark, (readings, changes, strain, _) = marks.get(name) or Mark(), health[name]
            if name in plan.misfits and name not in taught:
                way = 1 if strain > 0 else -1
                wait = min(max(2 * way * mark.wait, _LEAST_WAIT), _MOST_WAIT)
                marks[name] = mark._replace(doubted=readings, wait=way * wait)
                continue
            since = 0 if plan.afresh or readings < mark.readings else mark.since
            since = max(readings - taught[name], 0) if name in plan.misfits else since
            marks[name] = Mark(readings, changes, mark.known or name in taught, since)
        return Schedule(marks, self.spent + replayed)
