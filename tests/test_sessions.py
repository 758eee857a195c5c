"""Creating, replacing, listing and deleting sessions and their readings."""

import time
from urllib.parse import quote

import pytest

from tests.calls import (
    CART,
    LEVEL,
    TREND,
    S,
    column,
    create,
    filtered,
    get,
    ok,
    paged,
    post,
    refused,
)
from tests.stores import on_both_stores

ROWS = [{"t": t, "y": t * 2.0} for t in range(6)]


@on_both_stores
def test_put_creates_repeats_and_conflicts(client):
    assert ok(client.put(S, json=LEVEL), 201)["state"]["mean"] == {"y": None}
    assert (
        ok(client.put(S, json={**LEVEL, "time_unit": "1000ms", "outliers": "reject"}))["model"]
        == LEVEL
    )
    assert "replace=true" in refused(client.put(S, json=TREND), 409)


@on_both_stores
def test_replacing_keeps_columns_that_the_new_model_does_not_use(client):
    both = {**TREND, "channels": ["y", "z"]}
    before = create(client, both, [{**row, "z": -row["y"]} for row in ROWS])["state"]

    narrowed = ok(client.put(S, json=TREND, params={"replace": True}))["state"]
    assert narrowed["mean"] == pytest.approx({"y": 10, "y_rate": 2})
    assert post(client, ROWS)["duplicates"] == 6
    post(client, {"t": 2.5, "y": 0})
    ok(client.delete(f"{S}/measurements", params={"from": 2.5, "to": 2.5}), 204)

    assert ok(client.put(S, json=both, params={"replace": True}))["state"] == before


@on_both_stores
def test_a_deleted_session_leaves_nothing_behind(client):
    create(client, CART)
    headers = {"Idempotency-Key": "k"}
    client.post(f"{S}/measurements", json={"y": 1}, headers=headers)
    ok(client.delete(S), 204)
    for response in (client.get(S), client.delete(S), client.post(f"{S}/measurements", json=ROWS)):
        assert "PUT" in refused(response, 404)
    create(client, CART)
    assert (
        ok(client.post(f"{S}/measurements", json={"y": 2}, headers=headers))["state"]["count"] == 1
    )


@on_both_stores
def test_the_list_is_paged_by_name(client):
    names = ["a b", "b?#%&+", "tank:1", "é'\"", "=1+1"]
    for name in names:
        path = f"/v1/sessions/{quote(name)}"
        create(client, LEVEL, ROWS, path)
        page = ok(client.get(f"{path}/history", params={"limit": 4}))
        assert column(ok(client.get(page["next"]))["rows"], "t") == [4, 5]
    rows, url = [], "/v1/sessions?limit=2"
    while url:
        page = ok(client.get(url))
        rows, url = rows + page["rows"], page["next"]
    assert rows == [{"name": name, "kind": "level", "count": 6} for name in sorted(names)]


@pytest.mark.parametrize("name", ["x" * 201, "a%2Fmeasurements", "a%0Ab", "%ff", "%00"])
@on_both_stores
def test_bad_names_are_refused(client, name):
    assert "name" in refused(client.put(f"/v1/sessions/{name}", json=LEVEL))
    assert "name" in refused(client.get(f"/v1/sessions/{name}/state"))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ([], "JSON object"),
        ({**LEVEL, "kind": "levle"}, "Did you mean 'level'"),
        ({**LEVEL, "proces_std": 1}, "Did you mean 'process_std'"),
        ({**LEVEL, "process_std": 1}, "not both"),
        ({**LEVEL, "measurement_std": -1}, "negative"),
        ({**LEVEL, "measurement_std": True}, "must be a number"),
        ({**LEVEL, "measurement_std": {"yy": 1}}, "Did you mean 'y'"),
        ({**TREND, "channels": ["y", "z"], "process_std": {"y": -1}}, "negative"),
        ({**LEVEL, "channels": []}, "list of column names"),
        ({**LEVEL, "channels": ["t"]}, "two columns called 't'"),
        ({**TREND, "channels": ["y", "y_std"]}, "two columns called 'y_std'"),
        ({**TREND, "channels": ["y", "y_rate"]}, "two columns"),
        ({**CART, "inputs": ["y"]}, "two columns"),
        ({**LEVEL, "step": "soon"}, "not a duration"),
        ({**LEVEL, "step": 0}, "nanosecond"),
        ({**CART, "derivative": 1}, "one of transition"),
        ({**CART, "step": "60000d"}, "at most 500d"),
        ({**CART, "time_unit": "1h"}, "use step"),
        ({**CART, "observation": [[1, 0, 0]]}, "1 row(s) of 2"),
        ({**CART, "transition": []}, "2 row(s) of 2"),
        ({**CART, "control": []}, "2 row(s) of 1"),
        ({**CART, "control": None}, "control matrix"),
        ({**CART, "prior": {"mean": 0, "cov": [[1, 2], [2, 1]]}}, "positive semidefinite"),
        ({**CART, "prior": {"mean": 0, "cov": [[1, 0.5], [0, 1]]}}, "symmetric"),
        ({**CART, "prior": {"mean": {"x": 0}, "std": {"v": 1}}}, "both a mean and a spread"),
        ({**TREND, "channels": [f"c{k}" for k in range(129)]}, "ESTIMAND_MAX_STATES"),
    ],
)
def test_bad_models_are_explained(client, model, message):
    assert message in refused(client.put(S, json=model))
    refused(client.get(S), 404)


def test_a_prior_may_leave_states_unknown(client):
    create(client, {**TREND, "prior": {"mean": {"y_rate": 2}, "std": 3}})
    state = get(client, "state")
    assert (state["mean"], state["cov"]) == ({"y": None, "y_rate": 2}, [[None, None], [None, 9]])


@on_both_stores
def test_copies_beyond_those_stored_are_added(client):
    row = {"t": 1, "y": 5}
    create(client, LEVEL, [row] * 2)
    answer = post(client, [row] * 3 + [{"t": 1, "y": 6}])
    assert (answer["accepted"], answer["duplicates"], answer["late"]) == (2, 2, 0)
    assert answer["state"]["mean"] == {"y": pytest.approx(5.25)}


@on_both_stores
def test_reading_ids_tell_repeats_apart(client):
    create(client, LEVEL)
    answers = [post(client, {"t": 1, "y": 5, "reading_id": key}) for key in (7, "b", "7", None)]
    assert column(answers, "accepted") == [1, 1, 0, 1]
    assert column(get(client, "measurements")["rows"], "reading_id") == ["7", "b", None]


@on_both_stores
def test_an_idempotency_key_repeats_the_answer_for_a_day(serve, monkeypatch):
    def send(client, y, **params):
        headers = {"Idempotency-Key": '"one"'}
        return client.post(f"{S}/measurements", json={"y": y}, headers=headers, params=params)

    with serve() as client:
        create(client, LEVEL)
        first = send(client, 1)
        post(client, {"y": 3})
    with serve() as client:
        assert send(client, 1).content == first.content
        assert "Idempotency-Key" in refused(send(client, 2))
        assert "Idempotency-Key" in refused(send(client, 1, rows=True))
        assert get(client, "state")["count"] == 2
        tomorrow = time.time_ns() + 86401 * 10**9
        monkeypatch.setattr(time, "time_ns", lambda: tomorrow)
        assert ok(send(client, 2))["state"]["count"] == 3


@on_both_stores
def test_posted_rows_come_back_with_their_history(client):
    create(client, LEVEL, ROWS)
    answer = post(client, [{"t": 9, "y": 500}, ROWS[0], {"t": 1.5, "y": 2}], rows=True)
    history = {row["t"]: row for row in get(client, "history")["rows"]}
    assert answer["rows"] == [history[9], history[1.5]]
    assert (answer["late"], answer["outliers"], history[9]["outlier"]) == (1, 1, True)


@on_both_stores
def test_deleting_readings_needs_a_bound_and_includes_both_ends(client):
    create(client, LEVEL, ROWS)
    assert "all=true" in refused(client.delete(f"{S}/measurements"))
    refused(client.delete(f"{S}/measurements?all=true&to=1"))
    ok(client.delete(f"{S}/measurements?from=1&to=3"), 204)
    assert paged(client, "measurements", limit=1) == [ROWS[0], *ROWS[4:]]
    ok(client.delete(f"{S}/measurements?all=true"), 204)
    assert post(client, {"t": "2020-01-01", "y": 1})["state"]["t"] == "2020-01-01T00:00:00Z"


@on_both_stores
def test_a_request_that_overflows_changes_nothing(client):
    model = {"kind": "linear", "derivative": 0, "observation": 1e150, "channels": ["y"]}
    create(
        client, {**model, "process_std": 1e50, "measurement_std": 1}, [{"t": 0, "y": 1}, {"t": 2}]
    )
    before = get(client, "state"), get(client, "measurements")
    for t in (1.5, 9):
        rows = [{"t": 10, "y": None}, {"t": t, "y": 1}]
        assert f"At row 2, time {t}" in refused(client.post(f"{S}/measurements", json=rows))
    assert (get(client, "state"), get(client, "measurements")) == before


@on_both_stores
def test_a_huge_first_reading_does_not_block_the_rest(client):
    model = {**LEVEL, "measurement_std": 1e-10, "process_cov": 1e-20, "outliers": "keep"}
    create(client, model, {"t": 0, "y": 1e150})
    state = post(client, [{"t": t, "y": 1} for t in range(1, 500)])["state"]
    assert (state["mean"], state["log_likelihood"]) == ({"y": pytest.approx(1)}, None)


@pytest.mark.parametrize("channel", ["Y", "other"])
@on_both_stores
def test_stored_columns_match_exactly_in_sessions_and_in_filter(client, channel):
    create(client, LEVEL, ROWS)
    model = {**CART, "states": ["y", "v"], "channels": [channel]}
    for _ in range(2):
        state = ok(client.put(S, json=model, params={"replace": True}))["state"]
        assert filtered(client, model, {"session": "s"})["state"] == state
        post(client, {channel: 1})


@on_both_stores
def test_idle_sessions_leave_memory_and_come_back(serve):
    with serve(idle_seconds=0.01) as client:
        before = create(client, LEVEL, ROWS)["state"]
        slots, deadline = client.app_state["sessions"].slots, time.monotonic() + 10
        while slots and time.monotonic() < deadline:
            time.sleep(0.01)
        assert not slots
        assert get(client, "state") == before
