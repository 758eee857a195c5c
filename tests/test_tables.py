"""Tables in and out, in every format."""

import gzip
import io
import json
import random
from datetime import UTC, datetime

import polars as pl
import pytest

from tests.calls import CART, LEVEL, S, column, create, filtered, get, ok, post, refused, upload

ARROW, ARROW_FILE = "application/vnd.apache.arrow.stream", "application/vnd.apache.arrow.file"
PARQUET, NDJSON = "application/vnd.apache.parquet", "application/x-ndjson"
FORMATS = {
    "text/csv": (pl.DataFrame.write_csv, pl.read_csv),
    NDJSON: (pl.DataFrame.write_ndjson, pl.read_ndjson),
    ARROW: (pl.DataFrame.write_ipc_stream, pl.read_ipc_stream),
    ARROW_FILE: (pl.DataFrame.write_ipc, pl.read_ipc),
    PARQUET: (pl.DataFrame.write_parquet, pl.read_parquet),
}


def written(frame, media):
    buffer = io.BytesIO()
    FORMATS[media][0](frame, buffer)
    return buffer.getvalue()


@pytest.mark.parametrize("media", FORMATS)
@pytest.mark.parametrize("count", [3, 100])
def test_every_format_in_gives_the_same_readings(client, media, count):
    rng = random.Random(count)
    rows = [
        {"t": 1.7e9 + k + rng.random(), "y": rng.choice([None, rng.random()])} for k in range(count)
    ]
    rows[0]["y"] = 0.1
    create(client, LEVEL)

    assert ok(upload(client, written(pl.DataFrame(rows), media), media))["accepted"] == count

    assert get(client, "measurements")["rows"] == rows
    assert (
        ok(upload(client, gzip.compress(written(pl.DataFrame(rows), media)), media))["accepted"]
        == 0
    )
    assert post(client, rows)["duplicates"] == count
    assert post(client, {"columns": {name: column(rows, name) for name in "ty"}})["accepted"] == 0


@pytest.mark.parametrize("media", FORMATS)
def test_every_format_out_is_the_whole_table(client, media):
    create(client, LEVEL, [{"t": k / 2, "y": k % 3} for k in range(20_000)])
    response = client.get(
        f"{S}/history", headers={"accept": f"text/html, {media};q=0.9, */*;q=0.1"}
    )
    assert response.headers["content-type"].startswith(media)
    assert (
        FORMATS[media][1](response.content).to_dicts()
        == get(client, "history", limit=20_000)["rows"]
    )


@pytest.mark.parametrize("name", ["csv", "ndjson", "arrow", "parquet"])
@pytest.mark.parametrize("time", ["1700000000.123456789", "2023-11-14T22:13:20.123456789Z"])
def test_what_is_exported_posts_back_as_duplicates(client, name, time):
    create(client, LEVEL, {"t": time, "y": -1e-7, "y_std": 2, "reading_id": "=A1"})
    assert time in client.get(f"{S}/state").text
    assert time in client.get(f"{S}/measurements").text
    response = client.get(f"{S}/measurements", params={"format": name})
    assert (time in response.text) or name != "csv"
    if (name, time[0]) != ("ndjson", "1"):  # A JSON number is read as a double.
        assert (
            ok(upload(client, response.content, response.headers["content-type"]))["duplicates"]
            == 1
        )


@pytest.mark.parametrize("name", ["json", "csv", "ndjson", "arrow", "parquet"])
def test_an_empty_session_has_empty_tables(client, name):
    create(client, LEVEL)
    for path in ("measurements?", "history?", "history?every=1&", "history?smoothed=true&"):
        assert client.get(f"{S}/{path}format={name}").status_code == 200
    assert get(client, "history") == {"next": None, "rows": []}
    assert ok(upload(client, "t,y\n"))["accepted"] == post(client, [])["accepted"] == 0


def test_headings_match_whatever_their_case_spaces_or_unit(client):
    create(client, {**LEVEL, "channels": ["temp", "T", "b"], "process_cov": None, "process_std": 1})
    answer = ok(
        upload(client, "Time (ms), TEMP [°C] ,T,Probe: 1,id\n1500,2,3,4,x\n", rename="probe: 1:b")
    )
    assert answer["ignored_columns"] == ["id"]
    assert get(client, "measurements")["rows"] == [{"t": 1.5, "temp": 2, "T": 3, "b": 4}]


CELLS = {"": None, "null": None, "NaN": None, "NA": None, "n/a": None, "unavailable": None}
CELLS |= {
    "Unknown": None,
    "true": 1,
    "OFF": 0,
    "on": 1,
    " 2.5 ": 2.5,
    "1.004E-2": 0.01004,
    "+.5": 0.5,
}


def test_cells_mean_the_same_alone_and_in_bulk(client):
    text = "t,y\n" + "".join(f"{t},{cell}\n" for t, cell in enumerate(CELLS))
    create(client, LEVEL)
    ok(upload(client, text))
    assert column(get(client, "measurements")["rows"], "y") == list(CELLS.values())
    assert post(client, [{"t": t, "y": cell} for t, cell in enumerate(CELLS)])["accepted"] == 0
    assert ok(upload(client, '{"t": 0, "y": NaN}', "application/json"))["duplicates"] == 1


@pytest.mark.parametrize(
    "cell", ["warm", "inf", "-Infinity", "1e999", "1e200", "1_000", "0x10", "1,5,", "\u0661"]
)
def test_a_bad_cell_is_named_or_skipped(client, cell):
    create(client, LEVEL)
    rows = [{"t": 0, "y": 1}, {"t": 1, "y": cell}]
    for body, media in (
        (f't,y\n0,1\n1,"{cell}"', "text/csv"),
        (json.dumps(rows), "application/json"),
    ):
        assert "Row 2, column 'y'" in refused(upload(client, body, media))
    assert get(client, "state")["count"] == 0
    answer = post(client, rows, bad_values="skip")
    assert (answer["accepted"], answer["bad_values"], answer["state"]["last_measured"]) == (2, 1, 0)


@pytest.mark.parametrize(
    ("body", "media", "status", "message"),
    [
        ("", "text/csv", 422, "empty"),
        ("t,why\n1,2", "text/csv", 422, "?rename="),
        ("t,y,y\n1,2,3", "text/csv", 422, "2 columns are headed 'y'"),
        ("t,y (C),y (F)\n1,2,3", "text/csv", 422, "all match 'y'"),
        ("t,y\n1,2,3", "text/csv", 422, "line 2 has 3 cells"),
        ("t,y\n1,2\n,3", "text/csv", 422, "Row 2, column 't': the time is missing"),
        ("t,y,y_std\n1,2,-3", "text/csv", 422, "negative"),
        (b"t,y\n1,\xff", "text/csv", 422, "line 2 is not UTF-8"),
        ("y\n1\n2", "text/csv", 422, "have no time"),
        ("{}", "application/json", 422, "No usable column"),
        ("[1, 2]", "application/json", 422, "Row 1"),
        ('{"y": 1', "application/json", 422, "not valid JSON"),
        ('{"y": {"a": 1}}', "application/json", 422, "not a number"),
        ('{"y": 1' + "0" * 400 + "}", "application/json", 422, "not a number"),
        ('{"columns": {"t": [1], "y": [1, 2]}}', "application/json", 422, "has 2 values"),
        ('{"y": 1}\n{', NDJSON, 422, "Line 2"),
        (b"\x1f\x8b\x08 damaged", "text/csv", 422, "gzip"),
        (b"PAR1 damaged PAR1", PARQUET, 422, "cannot be read"),
        (b"ARROW1 damaged", ARROW, 422, "cannot be read"),
        ("y=1", "application/x-www-form-urlencoded", 415, "--json"),
    ],
)
def test_a_bad_table_is_explained(client, body, media, status, message):
    create(client, LEVEL)
    assert message in refused(upload(client, body, media), status)


def test_lists_fill_numbered_columns(client):
    model = {**CART, "channels": None, "observation": [[1, 0], [0, 1]]}
    create(client, model, {"y": [1, 2]})
    post(client, {"columns": {"y": [[3], None]}})
    ok(upload(client, written(pl.DataFrame({"y": [[5.0, 6.0]]}), ARROW), ARROW))
    rows = get(client, "measurements")["rows"]
    assert [(r["t"], r["y0"], r["y1"]) for r in rows] == [
        (1, 1, 2),
        (2, 3, None),
        (3, None, None),
        (4, 5, 6),
    ]


def test_filter_takes_a_file_beside_its_spec(client):
    rows = [{"t": 0, "y": 1, "code": "007", "n": 2}, {"t": 1, "y": 2, "code": "8", "n": None}]
    expected = filtered(client, LEVEL, rows)
    for name, media in (("a.csv", "text/csv"), ("a.parquet", PARQUET)):
        files = {"data": (name, written(pl.DataFrame(rows), media), "application/octet-stream")}
        assert (
            ok(client.post("/v1/filter", data={"spec": json.dumps(LEVEL)}, files=files)) == expected
        )
    assert "'spec'" in refused(client.post("/v1/filter", files=files))


def test_text_in_csv_cannot_run_as_a_formula(client):
    data = [{"y": -1, "=h": "=1+1", "*": "-2.5", "^a$": "@x"}]
    text = client.post("/v1/filter?format=csv", json={**LEVEL, "data": data}).text
    heading, row = text.splitlines()
    assert heading.endswith(",'=h,*,^a$")
    assert row.startswith("1,-1.0,")
    assert row.endswith(",'=1+1,-2.5,'@x")


def test_dates_stay_dates_in_binary_formats(client):
    moment = datetime(2026, 3, 4, 5, 6, 7, tzinfo=UTC)
    create(client, LEVEL)
    ok(upload(client, written(pl.DataFrame({"seen": [moment], "y": [True]}), PARQUET), PARQUET))
    assert pl.read_parquet(client.get(f"{S}/measurements?format=parquet").content).rows() == [
        (moment, 1)
    ]
