"""Line protocol: how lines become sessions and readings, and what a bad one costs."""

import gzip
import random
import time
from urllib.parse import quote

import pytest

from service.tables import lines
from service.tables.times import date_text
from tests.calls import column, ok
from tests.stores import on_both_stores
from tests.test_families import MODELS

V2 = "/api/v2/write"
TANK = {"kind": "level", "channels": ["depth", "temp"], "measurement_std": 1, "process_std": 1}


def model(client, name="tank", spec=TANK, **keys):
    ok(client.put(f"/v1/models/{name}", json={**spec, **keys}), 201)


def write(client, *texts, **params):
    body = b"\n".join(text if isinstance(text, bytes) else text.encode() for text in texts)
    return client.post(V2, content=body, params=params)


def complaint(response):
    return ok(response, 400)["message"]


def counts(client):
    return {row["name"]: row["count"] for row in ok(client.get("/v1/sessions"))["rows"]}


def stored(client, name):
    return ok(client.get(f"/v1/sessions/{quote(name)}/measurements"))["rows"]


def test_tags_name_the_session(client):
    model(client)
    model(client, "pump", by=["site", "id"])
    response = write(
        client,
        "tank,z=1,a=2 depth=1 1",
        "tank depth=1 1",
        r"tank,a=x\ y\,z/5% depth=1 1",
        "tank,a=2,z=1 depth=1 2",
        "pump,id=7,host=h,site=north depth=1 1",
        "pump,ID=7,Site=north depth=1 2",
    )
    ok(response, 204)
    assert counts(client) == {
        "tank:2,1": 2,
        "tank:": 1,
        "tank:x y%2Cz%2F5%25": 1,
        "pump:north,7": 2,
    }


def test_a_line_and_a_table_name_the_same_session(client):
    model(client, by=["a", "b"])
    pairs = [("cafe\u0301", "1/2"), ("caf\u00e9", "1/2"), ("e", "\u0301%"), ("\u212b", "x")]
    ok(write(client, *(f"tank,a={a},b={b} depth=1 {t}" for t, (a, b) in enumerate(pairs))), 204)
    rows = [{"a": a, "b": b, "depth": 1, "t": "2020-01-01"} for a, b in pairs]
    ok(client.post("/v1/models/tank/measurements", json=rows))
    assert counts(client) == {"tank:caf\u00e9,1%2F2": 4, "tank:e,\u0301%25": 2, "tank:\u00c5,x": 2}


def test_fields_are_read_as_a_tables_columns_are(client):
    model(client)
    response = write(
        client,
        b"\xef\xbb\xbf# A comment, after a BOM.\r",
        "",
        'tank depth=1.5,temp=-2i,depth_std=0.25,note="a, b=\\"c\\"" 1\r',
        r"tank DEPTH=true,Temp\ (°C)=3u,time=9 2",
        'tank note="one\ntank depth=99 3\n",depth=F 4',
        b'tank depth="2.5",temp="unavailable",note="\xff" 5',
        'tank note="nothing for the model" 6',
    )
    ok(response, 204)
    rows = stored(client, "tank:")
    assert column(rows, "depth") == [1.5, 1, 0, 2.5]
    assert column(rows, "temp") == [-2, 3, None, None]
    assert column(rows, "depth_std") == [0.25, None, None, None]


def test_labels_and_identifiers_are_fields(client):
    model(client, "line", {"kind": "categories", "channels": {"grade": ["good", "scrap"]}})
    response = write(
        client,
        'line grade="Good",reading_id=1i 1',
        'line grade="good",reading_id=2i 1',
        'line grade="scrap" 2',
        'line grade="god" 3',
        'line grade="good",grade_good=0 4',
    )
    assert "): field 'grade' is 'god'" in complaint(response)
    assert "Line 5 ('line grade=\"good\",grade_good=0 4'): field 'grade' disagrees" in complaint(
        response
    )
    ok(write(client, 'line grade="good",reading_id=3i 1'), 204)
    assert column(stored(client, "line:"), "grade_good") == [1, 1, 1, 0]


def test_times_are_exact_in_every_precision(client):
    model(client)
    moment = 1_700_000_000_123_456_789
    units = {"ns": 1, "n": 1, "": 1, "us": 10**3, "u": 10**3, "ms": 10**6, "s": 10**9}
    for name, unit in (units | {"m": 60 * 10**9, "h": 3600 * 10**9}).items():
        ok(write(client, f"tank,p=_{name} depth=1 {moment // unit}", precision=name), 204)
        assert column(stored(client, f"tank:_{name}"), "t") == [date_text(moment // unit * unit)]
    assert "ahead" in complaint(write(client, f"tank depth=1 {moment}", precision="h"))
    assert "1679" in complaint(write(client, f"tank depth=1 -{moment}", precision="h"))


def test_lines_without_a_time_get_the_servers(client):
    model(client)
    before = date_text(time.time_ns())[:19]
    ok(write(client, "tank depth=1", "tank depth=2 5", "tank temp=3"), 204)
    old, first, second = column(stored(client, "tank:"), "t")
    assert old == "1970-01-01T00:00:00.000000005Z"
    assert before <= first == second <= date_text(time.time_ns() + 10**9)


BAD = {
    "tank,id=a depth=": "('tank,id=a depth='): unable to parse",
    'tank,id=a note="never closed': "unable to parse",
    "tank,id=a depth=NaN": "unable to parse",
    "tank depth=1": "needs one tag 'id'",
    'tank,id=a depth="deep"': "field 'depth' is 'deep'",
    "tank,id=a depth=1e200": "not a number within",
    "tank,id=a depth=1,depth_std=-1": "negative accuracy",
    "tank,id=a depth=1,Depth=2": "several fields match 'depth'",
    "tank,id=a depth=1 9000000000000000000": "ahead of the server's clock",
    f"tank,id={'x' * 200} depth=1": "200 printable",
    "tank,id=\x07 depth=1": "200 printable",
    b"tank,id=\xff depth=1": "200 printable",
    "cpu usage=1": "no model 'cpu'",
    "a/b usage=1": "no model 'a/b'",
    "tank,id=a " + ",".join(f"f{k}=1" for k in range(5000)): "ESTIMAND_MAX_COLUMNS",
}


@on_both_stores
def test_a_bad_line_is_named_and_costs_only_itself(client):
    model(client, by=["id"])
    for t, (line, reason) in enumerate(BAD.items()):
        good = f'tank,id=a depth=1,note="two\nlines" {t}', f"tank,id=b depth=1 {t}"
        message = complaint(write(client, good[0], line, good[1]))
        assert message.startswith("partial write: Line 3 ("), message
        assert reason in message
        assert message.endswith("dropped=1")
    assert counts(client) == {"tank:a": len(BAD), "tank:b": len(BAD)}


def test_a_session_of_another_model_refuses_only_its_lines(client):
    model(client)
    ok(client.put("/v1/sessions/tank:a", json=TANK), 201)
    message = complaint(
        write(client, "tank,id=b depth=1", "tank,id=a depth=1", "tank,id=a depth=2")
    )
    assert "Line 2 ('tank,id=a depth=1') and 1 more: It exists, and does not follow" in message
    assert counts(client) == {"tank:a": 0, "tank:b": 1}


def test_a_write_to_several_models_is_one_commit(client, monkeypatch):
    monkeypatch.setattr(lines, "_BATCH_LINES", 7)
    model(client)
    model(client, "pump")
    tally = client.app_state["sessions"].tally
    before = tally.commits
    ok(write(client, *(f"{m},id={k} depth=1" for k in range(20) for m in ("tank", "pump"))), 204)
    assert (tally.commits - before, len(counts(client))) == (1, 40)


def test_no_usable_field_at_all_is_a_misspelling(client):
    model(client)
    message = complaint(write(client, "tank dept=1", "tank dept=2,depth_std=1"))
    assert "1') and 1 more: no usable field: model 'tank' reads 'depth', 'temp'" in message
    assert counts(client) == {}


def test_the_answer_stays_short_however_many_lines_are_bad(client):
    model(client)
    bad = [line for k in range(3000) for line in ("cpu usage=1", f"bad{k}", f"m{k % 99} y=1")]
    message = complaint(write(client, *bad, "tank depth=1"))
    assert "Line 1 ('cpu usage=1') and 2,999 more: there is no model 'cpu'" in message
    assert message.endswith("dropped=9000")
    assert len(message) < 4000
    assert counts(client) == {"tank:": 1}


def test_lines_give_what_a_table_gives_however_they_are_batched_or_repeated(client, monkeypatch):
    monkeypatch.setattr(lines, "_BATCH_LINES", 2)
    rng = random.Random(0)
    rows = [{"t": t % 20, rng.choice(["temp", "depth"]): rng.random()} for t in range(40)]
    rows.sort(key=lambda row: "depth" in row)
    texts = ["tank {1}={3} {2}".format(*row, *row.values()) for row in rows]
    model(client)
    for _ in range(2):
        ok(write(client, *texts, precision="s"), 204)
    dated = [{**row, "t": date_text(row["t"] * 10**9)} for row in rows]
    expected = ok(client.post("/v1/filter", json={**TANK, "data": dated}))["state"]
    assert ok(client.get("/v1/sessions/tank:/state")) == expected


PIECES = [*(bytes([byte]) for byte in b' ,="\\\n\r\t#-.eiu09/%\x00\xff'), "é\u2028😀".encode()]
PIECES += [b"tank", b"depth=", b'="', b"1e150", b"-1e150", b"9" * 19, b"true", b"_std", b",id="]
PIECES += [b",reading_id=", b"18446744073709551615u", b" -9200000000000000000"]


@pytest.mark.parametrize("seed", range(3))
def test_damaged_lines_never_fail_or_spoil_a_session(client, seed):
    rng = random.Random(seed)
    model(client, by=["id"])
    model(client, "free", {**TANK, "kind": "trend"})

    def damaged():
        text = f'{rng.choice(["tank", "free"])},id=a depth={rng.random():.2},temp=2i,note="x"'
        line = bytearray(f"{text} {rng.randrange(10**11)}".encode())
        for _ in range(rng.randrange(4)):
            at = rng.randrange(len(line) + 1)
            line[at : at + rng.choice([0, 0, 1, 5])] = rng.choice(PIECES)
        return bytes(line)

    for _ in range(30):
        body = b"\n".join(damaged() for _ in range(rng.choice([1, 5, 100])))
        if rng.random() < 0.2:
            body = gzip.compress(body)[: rng.choice([None, -9])]
        assert client.post(V2, content=body).status_code in (204, 400)
    assert counts(client)["tank:a"] > 50
    for name in counts(client):
        spec = {**TANK, "kind": "trend" if name.startswith("free") else "level"}
        again = client.post("/v1/filter?rows=false", json={**spec, "data": {"session": name}})
        # The test client decodes a path twice.
        assert ok(again)["state"] == ok(client.get(f"/v1/sessions/{quote(quote(name))}/state"))


def test_a_value_that_the_filter_refuses_costs_only_its_line(client):
    model(client, "rt", {"kind": "rate", "channels": ["n"]})
    texts = "rt,id=a n=1 1", "rt,id=a n=-1 2", "rt,id=a n=3 3", "rt,id=b n=-1 1", "rt,id=a n=-2 4"
    message = complaint(write(client, *texts, precision="s"))
    assert message.startswith("partial write: Line 2 ")
    assert message.endswith("dropped=3")
    assert counts(client) == {"rt:a": 2}


def test_a_device_with_a_reset_clock_holds_up_no_other(serve):
    with serve(max_seconds=16) as client:
        model(client, "pend", MODELS["nonlinear"])
        assert write(client, "pend,id=bad offset=0.1 0").status_code == 204
        message = complaint(write(client, "pend,id=bad offset=0.1", "pend,id=good offset=0.1"))
        assert "Line 1 " in message
        assert "Check the device's clock" in message
        assert counts(client) == {"pend:bad": 1, "pend:good": 1}
