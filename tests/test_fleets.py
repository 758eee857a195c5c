"""Stored models and their fleets."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from service import app
from service.errors import Unavailable
from service.fleets import feeding, tending
from service.store.base import Writer
from tests.calls import LEVEL, TREND, eventually, filtered, ok, post, refused, upload
from tests.nonlinear_models import WALK
from tests.stores import on_both_stores

pytestmark = on_both_stores
M = "/v1/models/m"
LEARNING = {"kind": "trend", "channels": ["y"]}


def fleet(client, model, rows=None, **params):
    ok(client.put(M, json=model), 201)
    return None if rows is None else post(client, rows, M, **params)


def member(client, value, what=""):
    return ok(client.get(f"/v1/sessions/m:{value}{what}"))


def states(client, **params):
    return ok(client.get(f"{M}/state", params=params))["rows"]


def agrees(client, value, rows):
    """The session is what /v1/filter gives for these rows, and so is its row of the fleet."""
    session = member(client, value)
    rows = [{key: cell for key, cell in row.items() if key != "session"} for row in rows]
    whole = filtered(client, session["model"] | (session["learned"] or {}), rows)
    if whole["learned"] and not session["learned"]:
        return False
    (row,) = (own for own in states(client) if own["session"] == f"m:{value}")
    history = member(client, value, "/history")["rows"]
    if member(client, value) != session:
        return False
    assert session["state"] == whole["state"]
    assert history == sorted(whole["rows"], key=lambda own: own["t"])
    shared = row.keys() - {"session", "age"}
    assert {key: row[key] for key in shared} == pytest.approx({k: history[-1][k] for k in shared})
    return True


def noisy(count, seed=0, **more):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=count).cumsum() / 3 + rng.normal(size=count)
    return [{"t": t, "y": y, **more} for t, y in enumerate(values.tolist())]


def test_a_model_is_stored_listed_replaced_and_deleted(client):
    assert "There is no model" in refused(client.post(f"{M}/measurements", json=[]), 404)
    wanted = {"name": "m", "model": LEVEL | {"by": ["room"]}, "sessions": 0}
    assert ok(client.put(M, json=LEVEL | {"by": ["room"]}), 201) == wanted
    assert ok(client.put(M, json=LEVEL | {"by": ["room"]})) == ok(client.get(M)) == wanted
    assert "replace=true" in refused(client.put(M, json=LEVEL), 409)
    post(client, {"room": "hall", "y": 1}, M)
    assert ok(client.get("/v1/models"))["rows"] == [{"name": "m", "kind": "level", "count": 1}]
    assert "1 session." in refused(client.delete(M), 409)
    ok(client.delete("/v1/sessions/m:hall"), 204)
    ok(client.delete(M), 204)
    refused(client.get(M), 404)


@pytest.mark.parametrize(
    "keys", [{"channels": ["age"]}, {"channels": ["session"]}, {"by": ["y"]}, {"by": "room"}]
)
def test_names_that_would_collide_are_refused(client, keys):
    refused(client.put(M, json=LEVEL | keys))


def test_values_name_sessions(client):
    fleet(client, LEVEL | {"by": ["site", "unit"]})
    csv = 'Site,Unit (no.),t,y,note\n"a,b",007,1,2,x\n5%/,1,1,3,x\n'
    answer = ok(upload(client, csv, path=f"{M}/measurements"))
    assert (answer["sessions"], answer["created"], answer["ignored_columns"]) == (2, 2, ["note"])
    post(client, [{"site": "c", "unit": 7, "y": 1}, {"site": "c", "unit": 7.5, "y": 1}], M)
    assert post(client, {"site": "c", "unit": "7", "y": 1}, M)["created"] == 0
    post(client, {"session": "d", "y": 1}, M)
    names = ["m:5%25%2F,1", "m:a%2Cb,007", "m:c,7", "m:c,7.5", "m:d"]
    assert [row["session"] for row in states(client)] == names
    assert member(client, "c,7")["state"]["count"] == 2


@pytest.mark.parametrize(
    ("bad", "status", "message"),
    [
        ({"session": None}, 422, "Row 3 has no value"),
        ({"session": "x" * 199}, 422, "1 to 200 printable"),
        ({"session": "a\0b"}, 422, "1 to 200 printable"),
        ({"y": "high"}, 422, "Row 3"),
        ({"session": "own"}, 409, "does not follow"),
    ],
)
def test_a_request_is_applied_whole_or_not_at_all(client, bad, status, message):
    fleet(client, TREND, {"session": "a", "t": 0, "y": 1})
    ok(client.put("/v1/sessions/m:own", json=TREND), 201)
    before = member(client, "a")
    rows = [{"session": value, "t": 1, "y": 2} for value in "abc"]
    response = client.post(f"{M}/measurements", json=[*rows[:2], rows[2] | bad])
    assert message in refused(response, status)
    assert (member(client, "a"), ok(client.get(M))["sessions"]) == (before, 1)


def test_an_estimate_that_overflows_refuses_the_request(client):
    steep = {"kind": "linear", "transition": 1e100, "observation": 1, "channels": ["y"]}
    steep |= {"process_std": 0, "measurement_std": 1, "prior": {"mean": 1e100, "std": 0}}
    fleet(client, steep)
    rows = [{"session": "a", "y": 1}] + [{"session": "b", "y": 1}] * 5
    assert "Session 'm:b': At row" in refused(client.post(f"{M}/measurements", json=rows))
    assert states(client) == []


def test_rows_without_a_time(client):
    fleet(client, LEVEL)
    start = time.time()
    for y in range(3):
        post(client, [{"session": value, "y": y} for value in "ab"], M)
    assert all(0 <= row["age"] < time.time() - start for row in states(client))
    assert len({row["t"] for row in member(client, "a", "/measurements")["rows"]}) == 3
    twice = [{"session": "a", "y": 1}] * 2
    assert "have no time" in refused(client.post(f"{M}/measurements", json=twice))
    ok(client.put("/v1/models/n", json=LEVEL | {"step": 5}), 201)
    for _ in range(2):
        post(client, [{"session": "a", "y": y} for y in (3, 1, 2)], "/v1/models/n")
    rows = ok(client.get("/v1/sessions/n:a/measurements"))["rows"]
    assert [(row["t"], row["y"]) for row in rows] == list(
        zip(range(5, 35, 5), [3, 1, 2] * 2, strict=True)
    )


def test_a_repeated_key_repeats_the_answer(client):
    fleet(client, LEVEL)

    def send(y):
        row = {"session": "a", "y": y}
        return client.post(f"{M}/measurements", json=row, headers={"Idempotency-Key": "k"})

    with ThreadPoolExecutor(4) as threads:
        assert {ok(answer)["created"] for answer in threads.map(send, [1] * 4)} == {1}
    assert "another body" in refused(send(2))
    assert member(client, "a")["state"]["count"] == 1


def test_a_retry_is_told_from_another_sessions_rows_and_from_a_second_copy(client):
    def rows(**values):
        return [{"session": v, "t": t, "y": y} for v in values for t, y in values[v]]

    first = {"a": [(1, 1), (2, 2)], "b": [(1, 5), (2, 6)], "c": [(1, 1), (2, 2)], "d": [(2, 2)]}
    fleet(client, TREND, rows(**first))
    again = {"a": first["a"], "b": first["a"], "c": [(2, 2), (2, 2)], "d": [(1, 1)]}
    answer = post(client, rows(**again), M)
    assert (answer["accepted"], answer["duplicates"], answer["sessions"]) == (4, 3, 4)
    assert [member(client, value)["state"]["count"] for value in "abcd"] == [2, 4, 3, 2]


def test_the_state_table_pages_and_keeps_each_form_of_time(client):
    fleet(client, LEVEL, [{"session": k, "t": 1.7e9 + k, "y": k} for k in range(5)])
    post(client, {"session": 4, "t": "1700000009.000000001"}, M)
    ok(client.put("/v1/sessions/z", json={"model": "m"}), 201)
    page, rows = ok(client.get(f"{M}/state?limit=4")), states(client)
    assert len(page["rows"]) == 4
    assert [row["session"] for row in ok(client.get(page["next"]))["rows"]] == ["m:4", "z"]
    assert rows[4]["age"] == pytest.approx(time.time() - 1.7e9 - 4, abs=30)
    assert '"t":1700000009.000000001,' in client.get(f"{M}/state").text
    assert rows[5] == {"session": "z", "t": None, "age": None, "y": None, "y_std": None}
    post(client, {"t": "2026-01-02T03:04:05Z", "y": 1}, "/v1/sessions/z")
    lines = client.get(f"{M}/state?format=csv").text.splitlines()
    assert lines[0] == "session,t,age,y,y_std"
    assert [line.split(",")[1] for line in lines[1::5]] == [
        "2023-11-14T22:13:20Z",
        "2026-01-02T03:04:05Z",
    ]


@pytest.mark.usefixtures("small_chunks")
def test_a_member_is_an_ordinary_session(serve):
    rows = noisy(40)
    with serve() as client:
        fleet(client, TREND)
        for row in rows[:30]:
            if row["t"] % 3:
                post(client, row | {"session": "a"}, M)
            else:
                client.put("/v1/sessions/m:a", json={"model": "m"})
                post(client, row, "/v1/sessions/m:a")
        ok(client.delete("/v1/sessions/m:a/measurements?from=10&to=12"), 204)
    with serve() as client:
        post(client, [row | {"session": "a"} for row in rows[30:]], M)
        assert member(client, "a")["follows"] == "m"
        assert agrees(client, "a", rows[:10] + rows[13:])
        refused(client.put("/v1/sessions/m:a", json=TREND), 409)
        assert "follows" not in ok(client.put("/v1/sessions/m:a?replace=true", json=TREND))
        assert states(client) == []
        ok(client.put("/v1/sessions/m:a?replace=true", json={"model": "m"}))
        assert agrees(client, "a", rows[:10] + rows[13:])


@pytest.mark.parametrize("first", ["state", "session", "post"])
def test_sessions_follow_a_replaced_model(client, monkeypatch, first):
    monkeypatch.setattr(tending.Tending, "follow", lambda *_: None)
    rows = noisy(30, session="a")
    fleet(client, LEVEL, rows[:-1])
    member(client, "a")
    assert ok(client.put(f"{M}?replace=true", json=LEARNING))["sessions"] == 1
    if first == "state":
        assert states(client)[0]["y_rate_std"] > 0
    elif first == "session":
        assert member(client, "a")["model"] == LEARNING
    post(client, rows[-1], M)
    assert member(client, "a")["learned"]
    assert agrees(client, "a", rows)


def test_a_session_whose_readings_cannot_run_under_a_new_model_keeps_its_own(client):
    rows = [{"session": "a", "t": 1, "y": 2}, {"session": "b", "t": 1, "y": -1}]
    fleet(client, LEVEL, rows)
    counting = {"kind": "rate", "channels": ["y", "z"]}
    ok(client.put(f"{M}?replace=true", json=counting))
    assert [member(client, value)["model"]["kind"] for value in "ab"] == ["rate", "level"]
    assert post(client, [row | {"t": 2, "y": 1} for row in rows], M)["accepted"] == 2
    assert [row["t"] for row in states(client)] == [2, 2]
    assert ok(client.get(M))["kept_earlier_model"] == ["m:b"]
    for z in (1, 5):
        assert post(client, {"session": "b", "t": 3, "z": z}, M)["accepted"] == 1
    ok(client.delete("/v1/sessions/m:b/measurements?to=1"), 204)
    ok(client.put(f"{M}?replace=true", json=counting))
    assert member(client, "b")["model"] == counting


def test_a_model_too_slow_for_the_longest_session_is_refused(serve):
    with serve(max_seconds=2) as client:
        fleet(client, LEVEL, noisy(3000, session="a"))
        heavy = WALK | {"method": "particle", "particles": 1_000_000}
        assert "longest session" in refused(client.put(f"{M}?replace=true", json=heavy))


def test_too_many_sessions_are_refused(serve):
    with serve(max_cells=1000) as client:
        fleet(client, LEVEL)
        rows = [{"session": value, "y": 1} for value in range(16)]
        assert "16 sessions" in refused(client.post(f"{M}/measurements", json=rows), 413)


def test_an_accent_is_the_same_however_it_was_saved(client):
    fleet(client, LEVEL, {"session": "caf\u00e9", "y": 1})
    assert post(client, {"session": "cafe\u0301", "y": 1}, M)["created"] == 0
    assert len(states(client, session="cafe\u0301")) == 1


def test_an_id_is_no_total(client):
    fleet(client, LEVEL)
    csv = "Session,t,y\n101,1,1\n102,1,2\n103,1,2\ncount-7,1,3\n"
    assert ok(upload(client, csv, path=f"{M}/measurements"))["created"] == 4


@pytest.mark.parametrize("key", ["session", "t"])
def test_each_device_passes_through_the_repeated_hour_on_its_own(client, key):
    fleet(client, LEVEL)
    night = ["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"]
    pairs = [(step, value) for step in range(6) for value in "ab"]
    pairs.sort(key=lambda pair: pair[key == "session"])
    rows = [{"session": v, "t": f"2026-10-25 {night[step]}", "y": step} for step, v in pairs]
    post(client, rows, M, timezone="Europe/Berlin")
    batch = filtered(client, LEVEL, rows, by="session", timezone="Europe/Berlin")["rows"]
    for found in (ok(client.get(f"{M}/history"))["rows"], batch):
        times = {(row["y_measured"], row["t"][11:16]) for row in found}
        assert times == set(enumerate(["23:30", "00:00", "00:30", "01:00", "01:30", "02:00"]))
    doubtful = [{"session": v, "t": f"2026-10-25 {t}", "y": 1} for v in "cd" for t in night[1:3]]
    refused(client.post(f"{M}/measurements?timezone=Europe/Berlin", json=doubtful))


def test_heads_of_other_code_are_rebuilt(serve, monkeypatch):
    rows = noisy(30, session="a")
    with serve() as client:
        fleet(client, LEARNING, rows[:-2])
    for code, row in zip(("other", "third"), rows[-2:], strict=True):
        monkeypatch.setattr(app, "fingerprint", lambda code=code: code)
        with serve() as client:
            if code == "other":
                assert states(client)[0]["t"] == row["t"] - 1
            post(client, row, M)
            assert agrees(client, "a", rows[: row["t"] + 1])


def test_the_state_table_needs_no_write_after_an_upgrade(serve, monkeypatch):
    def full(*_):
        raise Unavailable("The disk is full.")

    with serve() as client:
        fleet(client, TREND, noisy(9, session="a"))
        (before,) = states(client)
    monkeypatch.setattr(app, "fingerprint", lambda: "other")
    monkeypatch.setattr(Writer, "stage", full)
    with serve() as client:
        assert states(client)[0] | {"age": 0} == before | {"age": 0}
        assert len(ok(client.get(f"{M}/history"))["rows"]) == 9


def test_a_first_upload_learns_as_the_batch_filter_does(client):
    rows = {value: noisy(200, seed) for seed, value in enumerate("ab")}
    rows["a"][150]["y"] += 100
    answer = fleet(client, LEARNING, [row | {"session": v} for v in rows for row in rows[v]])
    assert answer["outliers"] == 1
    for value, own in rows.items():
        assert member(client, value)["learned"] == filtered(client, LEARNING, own)["learned"]


def test_learning_that_a_request_leaves_is_done_later_even_after_a_restart(serve, monkeypatch):
    rows = [row for seed in range(100) for row in noisy(12, seed, session=seed)]
    with monkeypatch.context() as patch:
        patch.setattr(feeding, "_LEARNING_SHARE", 0)
        patch.setattr(tending.Tending, "_work", lambda _, names, *__: tending._Round([], 1, []))
        with serve() as client:
            fleet(client, LEARNING, rows)
            assert {row["y_std"] for row in states(client)} == {None}
    with serve() as client:
        eventually(lambda: all(row["y_std"] for row in states(client)))
        assert agrees(client, 7, noisy(12, 7))


def test_a_long_history_learns_in_the_background(client):
    rows = noisy(6200, session="a")
    fleet(client, LEARNING, rows[:3000])
    first = member(client, "a")["learned"]
    for start in range(3000, 6200, 800):
        post(client, rows[start : start + 800], M)
    eventually(lambda: member(client, "a")["learned"] != first)
    assert agrees(client, "a", rows)


def test_members_fold_old_readings(client):
    rows = noisy(20, session="a")
    fleet(client, TREND | {"retain": "200ms"}, rows[:10])
    eventually(lambda: not member(client, "a", "/measurements")["rows"])
    assert post(client, rows[8:], M)["expired"] == 2
    assert member(client, "a")["state"]["mean"] == pytest.approx(
        filtered(client, TREND, rows)["state"]["mean"]
    )
    eventually(lambda: not member(client, "a", "/measurements")["rows"])


def test_rival_uploads_and_posts_lose_nothing(client):
    rows = {value: noisy(48, value) for value in range(6)}
    fleet(client, TREND, [rows[value][0] | {"session": value} for value in range(3)])

    def send(t):
        if t % 4 == 0:
            post(client, rows[1][t], "/v1/sessions/m:1")
        return post(client, [own[t] | {"session": value} for value, own in rows.items()], M)

    with ThreadPoolExecutor(6) as threads:
        assert sum(answer["created"] for answer in threads.map(send, range(48))) == 3
    assert all(agrees(client, value, own) for value, own in rows.items())


def test_sessions_in_memory_stay_under_their_setting(serve):
    with serve(session_bytes=60_000) as client:
        slots = client.app_state["sessions"].slots
        for value in range(30):
            client.put(path := f"/v1/sessions/{value}", json=LEARNING)
            post(client, noisy(20, value), path)
            assert 0 < slots.bytes <= 60_000
        assert len(slots) < 10
        state = ok(client.get("/v1/sessions/3/state"))
        assert state == filtered(client, LEARNING, noisy(20, 3))["state"]


def test_a_late_row_is_no_repeat_of_another_sessions(client):
    model = {"kind": "level", "channels": ["y", "z"], "measurement_std": 1, "process_std": 1}
    old = [{"session": "a", "t": t, "y": 0} for t in range(10)]
    late = [row | {"session": "b", "z": 1} for row in old]
    fleet(client, model, [*old, {"session": "b", "t": 99, "y": 0}])
    answer = post(client, old + late, M)
    assert (answer["duplicates"], answer["late"]) == (10, 10)
