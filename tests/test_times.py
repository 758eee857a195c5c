"""Finding the time column, and reading and writing times."""

import random
import time
from datetime import UTC, datetime, timedelta, timezone
from fractions import Fraction
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from service.errors import Invalid
from service.tables import pacing
from service.tables.times import read_times
from tests.calls import LEVEL, S, column, create, get, ok, post, refused, upload


@pytest.mark.parametrize(
    ("text", "params", "expected"),
    [
        ("t,y\n1.5,1", {}, 1.5),
        ("t,y\n-0.25,1", {}, -0.25),
        ("Timestamp,y\n1500,1", {"precision": "ms"}, 1.5),
        ("year,t,y\n1871,2,1", {"time": "Year"}, 1871),
        ("datetime,y\n2026-03-04 05:06:07.5,1", {}, "2026-03-04T05:06:07.500Z"),
        ("seen,y\n2026-03-04T05:06:07+02:00,1", {}, "2026-03-04T03:06:07Z"),
        ("time,y\n2026-07-04 12:00,1", {"timezone": "Europe/Paris"}, "2026-07-04T10:00:00Z"),
        ("Date,Time,y\n2026-03-04,05:06:07,1", {}, "2026-03-04T05:06:07Z"),
        ("date,time,y\n2026-03-04,05:06,1", {"time": "date"}, "2026-03-04T05:06:00Z"),
        ("date,time,y\n2026-03-04,9:05,1", {}, "2026-03-04T09:05:00Z"),
        ("date (YYYY-MM-DD),y\n2026-03-04,1", {}, "2026-03-04T00:00:00Z"),
        ("Time (hours),y\n1.5,1", {}, 5400),
        ("time [UTC],y\n2026-03-04 05:06,1", {}, "2026-03-04T05:06:00Z"),
        ("y,t,z\r1,2,3\r", {}, 2),
        ("date,y\n19580329,1", {}, "1958-03-29T00:00:00Z"),
        ("\ufefft,y\r\n3,1\r\n\r\n,\r\n", {}, 3),
    ],
)
def test_the_time_is_found_and_answered_in_its_form(client, text, params, expected):
    create(client, LEVEL)
    assert ok(upload(client, text, **params))["state"]["t"] == expected
    assert column(get(client, "history")["rows"], "t") == [expected]


@pytest.mark.parametrize(
    ("text", "params", "message"),
    [
        ("t,y\n1790000000000,1", {}, "?precision=ms"),
        ("t,y\n1790000000000000000,1", {}, "?precision=ns"),
        ("t,y\n2200-01-01,1", {}, "ahead of the server's clock"),
        ("t,y\n2020-01-01,1\n3000-01-01,1", {}, "outside the years"),
        ("t,y\n2026-02-30,1", {}, "not a date"),
        ("date,y\n01/02/2026,1", {}, "?date_order=dmy for 2026-02-01"),
        ("t,y\n2026-01-01,1\n5,1", {}, "mixes dates and numbers"),
        ("t,y\n2026-10-25 02:30,1", {"timezone": "Europe/Paris"}, "twice or never"),
        ("t,y\n1,1", {"timezone": "../Mars"}, "no time zone"),
        ("a,b,y\n2026-01-01,2026-01-02,1", {}, "?time="),
        ("t,y\n1,1", {"timezone": "__init__/x"}, "no time zone"),
        ("t,y\n2026-01-01T00:00+01:99,1", {}, "not a time"),
        ("Time (hh),y\n1.5,1", {}, "unknown unit"),
        ("Time (mm.ss),y\n1.30,1", {}, "unknown unit"),
        ("Time (ticks),y\n1,1", {}, "unknown unit"),
        ("date,time,y\n2026-03-04,0905,1", {}, "could each be the time"),
        ("Date,Time (CET),y\n2026-03-04,10:05,1", {}, "?timezone="),
        ("t,y\n1,1", {"time": "when"}, "'when'"),
        ("date,time,y\n2026-03-04,05:06,1\n2026-03-04,,1", {}, "Row 2"),
    ],
)
def test_a_doubtful_time_is_explained(client, text, params, message):
    create(client, LEVEL)
    assert message in refused(upload(client, text, **params))


def both_ways(cells, unit=10**9, zone=None):
    alone = read_times(cells, "t", unit, zone)[0].tolist()
    assert read_times(pl.Series(cells), "t", unit, zone)[0].tolist() == alone
    return alone


@pytest.mark.parametrize("unit", [1, 10**3, 10**6, 10**9])
def test_numbers_are_exact_to_the_nanosecond(unit):
    rng = random.Random(unit)
    floats = [
        round(rng.uniform(-1, 1) * 10 ** rng.randint(-3, 9), rng.randint(0, 8)) for _ in range(500)
    ]
    wholes = [rng.randrange(2 * 10**18 // unit) for _ in range(500)]
    for cells in (floats, wholes, [repr(x) for x in floats + wholes]):
        assert both_ways(cells, unit) == [
            int((Fraction(str(x)) * unit + Fraction(1, 2)) // 1) for x in cells
        ]


@pytest.mark.parametrize("zone", [None, ZoneInfo("America/New_York")])
def test_dates_agree_with_the_standard_library(zone):
    rng, epoch = random.Random(0), datetime(1970, 1, 1, tzinfo=UTC)
    offsets = [UTC, timezone(timedelta(minutes=330)), timezone(timedelta(hours=-8)), None]
    for offset in offsets:
        noon = datetime(1960, 1, 1, 12, tzinfo=offset)
        moments = [noon + timedelta(rng.randrange(40_000), rng.random() * 9999) for _ in range(300)]
        aware = [moment.replace(tzinfo=offset or zone or UTC) for moment in moments]
        expected = [(moment - epoch) // timedelta(microseconds=1) * 1000 for moment in aware]
        assert both_ways([m.isoformat(rng.choice("TTT ")) for m in moments], zone=zone) == expected


def test_far_dates_in_binary_columns_do_not_wrap():
    with pytest.raises(Invalid, match="Row 2"):
        read_times(pl.Series([datetime(2020, 1, 1), datetime(3000, 1, 1)]), "t", 10**9, None)


def test_the_servers_clock_is_strictly_increasing_across_restarts(serve, monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: 1_700_000_000 * 10**9)
    with serve() as client:
        create(client, LEVEL, {"y": 1})
        post(client, {"y": 1})
    with serve() as client:
        post(client, {"y": 1, "t": None})
        times = column(get(client, "history", from_="now-6h", to="now+1s")["rows"], "t")
    assert times == [f"2023-11-14T22:13:20{end}Z" for end in ("", ".000001", ".000002")]


def test_untimed_rows_are_numbered_a_step_apart(client):
    create(client, {**LEVEL, "step": "5m"}, [{"y": 1}, {"y": 2}])
    post(client, {"y": 3})
    assert column(get(client, "measurements")["rows"], "t") == [300, 600, 900]


def test_query_times_take_an_unescaped_plus(client):
    create(client, LEVEL, {"t": "2026-01-01", "y": 1})
    assert ok(client.get(f"{S}/state?at=2026-01-02T05:00:00+02:00"))["t"] == "2026-01-02T03:00:00Z"
    assert "later than" in refused(client.get(f"{S}/history?from=now&to=now-1h"))


@pytest.mark.parametrize("form", ["{}.5", "2026-03-{:02}T05:06:07Z", "{}/03/2026 5:06 pm"])
def test_a_column_reads_the_same_in_slices(client, monkeypatch, form):
    rows = (
        [",,"] * 5
        + [f"{form.format(k)},1," for k in range(1, 20)]
        + [",,"] * 9
        + [f"{form.format(25)},2,"]
    )
    text = "\n".join(["t,y,note", *rows])
    create(client, LEVEL)
    ok(upload(client, text))
    monkeypatch.setattr(pacing, "_ROWS_A_SLICE", 4)
    assert ok(upload(client, text))["duplicates"] == 20
