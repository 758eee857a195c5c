"""Single posts take a short way, in step with others. It must end where the long way does."""

import asyncio
import json
import random
from unittest.mock import Mock, call

import pytest
from numpy.testing import assert_array_equal

from service import wire
from service.errors import Invalid
from service.schemas.queries import PostQuery
from service.sessions.lockstep import Lockstep
from service.settings import Settings
from service.tables.formats import JSON, Upload
from service.tables.intake import Layout, read_readings
from service.tables.lone_row import read_lone_row
from tests.calls import LEVEL, S, create, ok, refused, timed

KEYS = ["a", "b", "a_std", "u", "t", "time", "timestamp", "date", "A", "reading_id", "columns"]
CELLS = [0, -1, 2.5, 10**30, 1e151, float("nan"), float("inf"), True, None, "1.5", "x", [1], {}]
CELLS += [1.5, 20, 1_700_000_000.25, "2026-03-04T05:06:07Z", "04/03/2026 05:06", "05:06", ""] * 2
QUERIES = [{}, {}, {"precision": "ms"}, {"timezone": "Asia/Tokyo"}, {"rename": ["a:b"]}]
QUERIES += [{"time": "u"}, {"bad_values": "skip"}, {"date_order": "dmy"}, {"decimal": "comma"}]


def outcome(read, *given):
    try:
        return read(*given)
    except Invalid as error:
        return str(error)


@pytest.mark.parametrize("inputs", [("u",), ("time",), ()])
def test_a_lone_row_is_read_as_any_table_is(inputs):
    rng, layout, taken = random.Random(0), Layout(("a", "b"), ("a_std", "b_std"), inputs), 0
    for _ in range(3000):
        row = {key: rng.choice(CELLS) for key in rng.sample(KEYS, rng.randint(0, 2))}
        row |= {"a": rng.choice([1.5, -3, None])} if rng.random() < 0.7 else {}
        given = layout, PostQuery(**rng.choice(QUERIES)), 1_800_000_000 * 10**9
        if (short := outcome(read_lone_row, row, *given)) is None:
            continue
        table = Upload(json.dumps(row).encode(), JSON).table(Settings())
        long, taken = outcome(read_readings, table, *given), taken + 1
        if isinstance(short, str) or isinstance(long, str):
            assert short == long, row
            continue
        assert (short[1:], short.readings.names) == (long[1:], long.readings.names), row
        for field in ("times", "values", "ids", "tags"):
            assert_array_equal(getattr(short.readings, field), getattr(long.readings, field))
    assert taken > 300


def test_a_job_that_fails_or_is_abandoned_holds_up_no_other():
    steps = []

    def job(name, count):
        for step in range(count):
            steps.append(f"{name}{step}")
            yield
        return 1 / (count - 1)

    async def main():
        lockstep = Lockstep()
        futures = [lockstep.run(job(*own)) for own in zip("abcd", (3, 1, 2, 2), strict=True)]
        futures.pop().cancel()
        return await asyncio.gather(*futures, return_exceptions=True)

    first, second, third = asyncio.run(main())

    assert (first, type(second), third) == (0.5, ZeroDivisionError, 1)
    assert steps == ["a0", "b0", "c0", "a1", "c1", "a2"]


def test_a_parameter_that_is_given_twice_is_refused(client):
    create(client, LEVEL, timed([1, 2, 3]))

    assert "once" in refused(client.delete(f"{S}/measurements?from=3&from=1"))
    assert "once" in refused(client.get(f"{S}/state?at=1&at=2"))
    assert ok(client.get(f"{S}/state"))["count"] == 3


def test_a_short_write_goes_with_the_next_or_else_soon_and_always_in_order():
    async def main():
        transport = Mock(**{"is_closing.return_value": False})
        paired = wire._Pairing(transport, asyncio.get_running_loop())
        for data in (b"head", b"body", bytes(2000), b"event"):
            paired.write(data)
        await asyncio.sleep(0)
        paired.write(b"last")
        paired.close()
        return [own for own in transport.mock_calls if own != call.is_closing()]

    assert asyncio.run(main()) == [
        call.writelines((b"head", b"body")),
        call.write(bytes(2000)),
        call.writelines((b"event", b"")),
        call.writelines((b"last", b"")),
        call.close(),
    ]
