"""`estimand send`, against one upload of the same file."""

import itertools
import json
from functools import partial
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

from service.cli import client as calling
from tests.calls import CART, LEVEL, S, create, get, ok, upload
from tests.commands import run
from tests.server import free_port

LEARNS = {"kind": "trend", "channels": ["y"]}
WHOLE = "/v1/sessions/whole"


@pytest.fixture
def link(monkeypatch):
    """Passes requests to `link.client`, with no socket. `link.faults` are for the next posts."""
    link = SimpleNamespace(client=None, faults=iter(()), posts=[], waits=[])

    def passing(request):
        posted = request.url.path.endswith("measurements") and request.method == "POST"
        if (fault := next(link.faults, None) if posted else None) == "busy":
            return httpx.Response(503, headers={"retry-after": "3"})
        reply = link.client.request(
            request.method, str(request.url), content=request.content, headers=request.headers.raw
        )
        link.posts += [reply.json()] if posted else []
        if fault == "lost":
            raise httpx.ReadError("reset")
        return httpx.Response(reply.status_code, headers=reply.headers.raw, content=reply.content)

    monkeypatch.setattr(
        httpx, "Client", partial(httpx.Client, transport=httpx.MockTransport(passing))
    )
    monkeypatch.setattr(calling, "time", SimpleNamespace(sleep=link.waits.append))
    return link


@pytest.fixture
def client(client, link):
    link.client = client
    return client


def send(table, *options, name="s"):
    return run("send", name, "--url", "http://localhost", *options, stdin=table.encode())


def stored(client, path):
    session = ok(client.get(path))
    rows = ok(client.get(f"{path}/measurements"))["rows"]
    return session["state"], session["learned"], sorted(rows, key=json.dumps)


def noisy(count):
    return np.random.default_rng(1).normal(10, 1, count).round(2).tolist()


def logger_file():
    """Newest first, and only its start settles the dates' order and the decimal mark."""
    rows = [f"{day:02}/03/2026 10:00;{y}" for day, y in enumerate(noisy(25), 1)]
    rows = [*rows[:4], *[rows[4]] * 9, *rows[5:]]
    return "Tank 7\n\nDate;Y (m)\n" + "\n".join(rows[::-1]).replace(".", ",") + "\nTotal;250\n"


def repeated_hour():
    clock = [f"{hour}:{minute}0" for hour in ("01", "02", "02", "03") for minute in range(6)]
    return "t,y\n" + "".join(f"2025-10-26 {t},{y}\n" for t, y in zip(clock, noisy(24), strict=True))


CASES = {
    "logger": (LEARNS, logger_file(), {}),
    "hour": (LEARNS, repeated_hour(), {"timezone": "Europe/Paris"}),
    "ids": (
        LEVEL,
        "t,y,y_std,reading_id\n"
        + "".join(
            f"1700000000.00000000{n // 3},1,0.5,{i}\n"
            for n, i in enumerate(["a", "''=b", "", "=c", "-1", "007"] * 3)
        ),
        {},
    ),
    "labels": (
        {"kind": "categories", "channels": {"grade": ["good", "scrap"]}},
        "t,grade\n" + "".join(f"{t},{['good', 'Scrap', ''][t % 3]}\n" for t in range(20)),
        {},
    ),
    "untimed": (CART, "y,u\n" + "1,0\n" * 9 + ",\n" + "2,1\n" * 9, {}),
    "stepped": (LEARNS | {"step": "100ms"}, "y\n" + "\n".join(map(str, noisy(30))), {}),
}


@pytest.mark.parametrize("case", CASES)
def test_chunks_failures_and_reruns_give_the_state_of_one_upload(client, link, case):
    model, table, params = CASES[case]
    create(client, model)
    create(client, model, path=WHOLE)
    whole = ok(upload(client, table, path=f"{WHOLE}/measurements", **params))
    options = ["--chunk-rows=4", "--retries=0", *(f"--{k}={v}" for k, v in params.items())]

    for good, fault in enumerate(("lost", "busy", "lost")):
        link.faults = iter([None] * good + [fault])
        assert "safe to run this again" in send(table, *options).refused()
    first, again = send(table, *options).json(), send(table, "--chunk-rows=7", *options[1:]).json()

    assert stored(client, S) == stored(client, WHOLE)
    assert first["accepted"] + first["duplicates"] == again["duplicates"] == whole["accepted"]
    assert first["state"] == again["state"] == whole["state"]
    assert not any(answer["late"] for answer in link.posts)


def test_a_fleet_gets_what_one_upload_gives(client):
    devices = ["007", "a/b", "007", "c", "007", "007"] * 12
    rows = [f"{-t},{d},{y},x" for t, (d, y) in enumerate(zip(devices, noisy(72), strict=True))]
    table = "t,Device,y,note\n" + "\n".join(rows)
    for name in "fw":
        ok(client.put(f"/v1/models/{name}", json=LEARNS | {"by": ["device"]}), 201)
    ok(upload(client, table, path="/v1/models/w/measurements"))

    sent = send(table, "--fleet", "--chunk-rows=20", name="f")

    assert (sent.json()["accepted"], sent.json()["sessions"]) == (72, 3)
    assert "'note'" in sent.err
    for value in ("007", "c"):
        assert stored(client, f"/v1/sessions/f:{value}") == stored(
            client, f"/v1/sessions/w:{value}"
        )
    assert send(table, "--fleet", name="f").json()["duplicates"] == 72


def test_passing_faults_are_retried_with_longer_waits(client, link):
    create(client, LEVEL)
    link.faults = iter(["lost", "lost", "busy", "lost"])

    assert send("t,y\n1,2\n1,2\n").json()["state"]["count"] == 2
    assert link.waits == [0.5, 1, 3, 4]

    link.faults = itertools.repeat("busy")
    assert "503" in send("t,y\n5,2\n").refused()


def test_chunks_shrink_to_what_the_service_takes(serve, link):
    with serve(max_body_bytes=1200) as link.client:
        create(link.client, LEVEL)
        assert send("t,y\n" + "".join(f"{t},1\n" for t in range(200))).json()["accepted"] == 200
        assert "MAX_BODY_BYTES" in send("t,y\n" + "300,1\n" * 200).refused()


def test_untimed_rows_never_mix_with_another_files(client):
    create(client, CART)
    send("y\n1\n2\n").ok()
    assert send("y\n1\n2\n3\n").json()["accepted"] == 1

    assert "--after 3" in send("y\n1\n7\n").refused()
    for _ in range(2):
        send("y\n1\n7\n", "--after", 3).ok()

    assert [row["y"] for row in get(client, "measurements")["rows"]] == [1, 2, 3, 1, 7]


def test_a_bad_table_is_refused_before_anything_is_sent(client, link):
    create(client, LEVEL)
    assert "Row 3, column 'y'" in send("t,y\n1,1\n2,2\n3,x\n", "--chunk-rows=1").refused()
    assert "--time" in send("y\n1\n").refused()
    assert not link.posts


def test_a_row_that_the_model_refuses_goes_by_its_place_in_the_file(client):
    create(client, {"kind": "rate", "channels": ["n"], "exposure": "hours"})
    table = "t,n,hours\n4,1,1\n3,-1,1\n2,1,1\n1,1,1\n"
    assert "At row 2, time 3" in send(table, "--chunk-rows=2").refused()


@pytest.mark.parametrize("name", ["..", "a b?c#d% é"])
def test_any_name_reaches_its_session(client, name):
    assert "Create it with PUT http://localhost/v1/" in send("t,y\n1,1\n", name=name).refused()
    create(client, LEVEL, path=calling.path_of("sessions", name))
    send("t,y\n1,1\n", name=name).ok()
    assert ok(client.get("/v1/sessions"))["rows"] == [{"name": name, "kind": "level", "count": 1}]


def test_the_key_comes_from_the_environment_and_is_never_shown(serve, link, monkeypatch):
    with serve(api_key="the-right-key") as link.client:
        ok(link.client.put(S, json=LEVEL, headers={"authorization": "Bearer the-right-key"}), 201)
        for key in ("", "the-wrong-key", "the-wrong\n-key"):
            monkeypatch.setenv("ESTIMAND_API_KEY", key)
            message = send("t,y\n1,1\n").refused()
            assert "ESTIMAND_API_KEY" in message
            assert "the-wrong" not in message
        monkeypatch.setenv("ESTIMAND_API_KEY", "the-right-key")
        send("t,y\n1,1\n").ok()


def test_no_server_is_told_at_once(monkeypatch):
    monkeypatch.setenv("ESTIMAND_URL", url := f"http://127.0.0.1:{free_port()}")
    assert f"Cannot reach {url}" in run("send", "s").refused()
    assert "--url" in run("send", "s", "--url", "127.0.0.1").refused(2)
