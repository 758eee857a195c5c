"""Dates as people write them, what headings say of them, and changes of the clocks."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.calls import LEVEL, column, create, get, ok, post, refused, upload


def times(client):
    return [datetime.fromisoformat(t) for t in column(get(client, "measurements")["rows"], "t")]


@pytest.mark.parametrize(
    "spelling",
    [
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%m/%d/%y %I:%M%p",
        "%d.%m.%Y, %H:%M:%S,%f",
        "%d-%m-%Y %H:%M",
        "%Y/%m/%d %H:%M:%S",
        "%Y-%m-%d %I:%M\u202f%p",
        "%Y-%m-%d_%H:%M",
        "%d %b %Y %H:%M",
        "%d-%b-%y %H:%M",
        "%d%b%Y %H:%M",
        "%B %d, %Y at %I:%M %p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%a %b %d %H:%M:%S %Y",
        "%a %b %d %Y %H:%M:%S GMT+0000 (Coordinated Universal Time)",
    ],
)
def test_spellings_mean_the_same_alone_and_in_bulk(client, spelling):
    moments = [datetime(2024, 1, 1, tzinfo=UTC) + k * timedelta(9, minutes=420) for k in range(40)]
    cells = [moment.strftime(spelling) for moment in moments]
    create(client, LEVEL)
    ok(upload(client, "seen,y\n" + "".join(f'"{cell}",1\n' for cell in cells)))
    assert times(client) == moments
    assert post(client, [{"seen": cell, "y": 1} for cell in cells[:9]])["duplicates"] == 9


@pytest.mark.parametrize(
    ("text", "params", "expected"),
    [
        ("date,y\n01/02/2026,1", {"date_order": "dmy"}, "2026-02-01T00:00:00Z"),
        ("date,y\n1/2/2026,1", {"date_order": "mdy"}, "2026-01-02T00:00:00Z"),
        ("date,y\n01/02/03,1", {"date_order": "ymd"}, "2001-02-03T00:00:00Z"),
        ("date,y\n2026/2/3,1", {"date_order": "dmy"}, "2026-02-03T00:00:00Z"),
        ("date,y\n02/02/2026,1", {}, "2026-02-02T00:00:00Z"),
        ("date,y\n31.12.99,1", {}, "1999-12-31T00:00:00Z"),
        ("date,y\n2026-01-01,1\n3rd March 2026,1", {}, "2026-03-03T00:00:00Z"),
        ("Date (dd/mm/yyyy),y\n01/02/2026,1", {}, "2026-02-01T00:00:00Z"),
        ("date,y\nmm/dd/yyyy,V\n01/02/2026,1", {}, "2026-01-02T00:00:00Z"),
        ("Date,Time,y\n3/14/2026,1:05 pm,1", {}, "2026-03-14T13:05:00Z"),
        ("Datum;Uhrzeit;y\n14.03.2026;13:05;1,5", {}, "2026-03-14T13:05:00Z"),
        ("Day,Time,y\n2026-03-14,13:05,1", {}, "2026-03-14T13:05:00Z"),
        ("seen,installed,y\n2026-03-14,01/02/2020,1", {}, "2026-03-14T00:00:00Z"),
        ("seen,firmware,y\n14.03.2026,1.2.10,1", {}, "2026-03-14T00:00:00Z"),
        ("date,sunrise,y\n2026-03-14,06:05,1", {}, "2026-03-14T00:00:00Z"),
        ("Date,Time (UTC+2),y\n2026-03-04,10:05,1", {}, "2026-03-04T08:05:00Z"),
        ('"Seen, GMT-07:00",y\n2026-03-04 10:05,1', {}, "2026-03-04T17:05:00Z"),
        ("At GMT+5:30,y\n2026-03-04 10:05,1", {"rename": "At GMT+5:30:t"}, "2026-03-04T04:35:00Z"),
        ("time (UTC+2),y\n2026-03-04 10:05Z,1", {}, "2026-03-04T10:05:00Z"),
        ("time (UTC+2),y\n2026-03-04 10:05,1", {"timezone": "UTC"}, "2026-03-04T10:05:00Z"),
        ("Uptime (ms),y\n1500,1", {"rename": "Uptime:t"}, 1.5),
        ("time_ms,y\n1500,1", {"time": "time_ms"}, 1.5),
        ("Time (µs),y\n1500000,1", {}, 1.5),
        ('"Time, min",y\n1.5,1', {}, 90),
        ("time,y\n46091.385,1", {}, 46091.385),
        ("date,y\n46091,1", {"precision": "s"}, 46091),
    ],
)
def test_a_written_time_is_understood(client, text, params, expected):
    create(client, LEVEL)
    assert ok(upload(client, text, **params))["state"]["t"] == expected


@pytest.mark.parametrize(
    ("text", "params", "message"),
    [
        ("date,y\n01/01/2026,1\n01/02/2026,1", {}, "Row 2, column 'date': '01/02/2026' is ambig"),
        ("date,y\n15/03/26,1", {}, "?date_order=ymd for 2015-03-26"),
        ("date,y\n13/01/2026,1\n01/13/2026,1", {}, "Row 2, column 'date': '01/13/2026' is not"),
        ("date,y\n13/01/2026,1", {"date_order": "mdy"}, "not a date in the order mdy"),
        ("date,y\n31 Feb 2026,1", {}, "not a date"),
        ("date,y\n13/01/2026 13:00 AM,1", {}, "not a time"),
        ("date,y\n13/01/2026 13:00 CET,1", {}, "not a time"),
        ("time,y\n13:00:00,1", {}, "with its day"),
        ('"Date Time, PDT",y\n2026-03-04 10:05,1', {}, "?timezone="),
        ("date,y\n46091,1", {}, "date saved as a number"),
        ("time,y\n46091.3857638889,1", {}, "date saved as a number"),
    ],
)
def test_a_doubtful_date_is_explained(client, text, params, message):
    create(client, LEVEL)
    assert message in refused(upload(client, text, **params))


@pytest.mark.parametrize("minutes", [1, 30, 40, 60])
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("spelling", ["%Y-%m-%d %H:%M", "%d.%m.%Y %H:%M"])
def test_row_order_settles_the_hour_that_repeats(client, minutes, direction, spelling):
    starts = datetime(2024, 10, 26, 22, tzinfo=UTC), datetime(2025, 10, 25, 22, tzinfo=UTC)
    moments = [start + timedelta(minutes=k) for start in starts for k in range(0, 300, minutes)]
    local = [moment.astimezone(ZoneInfo("Europe/Paris")).strftime(spelling) for moment in moments]
    create(client, LEVEL)
    text = "t,y\n" + "".join(f"{cell},{k}\n" for k, cell in list(enumerate(local))[::direction])
    ok(upload(client, text, timezone="Europe/Paris"))
    assert times(client) == moments
    assert column(get(client, "measurements")["rows"], "y") == list(range(len(moments)))


@pytest.mark.parametrize(
    "clock",
    [
        "01:30 02:30 03:30",
        "01:50 02:00 02:10",
        "02:30 02:00",
        "01:59 02:00 02:00",
        "01:59 02:00 02:02 02:01 02:03",
        "01:00 01:00 02:00 02:00 03:00 03:00",
    ],
)
def test_a_repeated_hour_is_not_guessed(client, clock):
    create(client, LEVEL)
    text = "t,y\n" + "".join(f"2025-10-26 {time},1\n" for time in clock.split())
    assert "twice or never" in refused(upload(client, text, timezone="Europe/Paris"))
