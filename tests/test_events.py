"""Event streams, from real server processes."""

import json
import os
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count

import psycopg
import pytest

from tests.calls import LEVEL, TREND, create, eventually, ok, post, refused, table
from tests.server import serving
from tests.stores import new_database
from tests.test_fleets import LEARNING, noisy

NUMBERS = count()


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    limits = {"ESTIMAND_MAX_STREAMS": "6", "ESTIMAND_MAX_REQUESTS": "4"}
    with serving(tmp_path_factory.mktemp("events") / "s.db", env=os.environ | limits) as (_, own):
        yield own


@pytest.fixture(scope="module")
def replicas():
    with new_database() as url, serving(url) as (_, one), serving(url) as (_, other):
        yield one, other, url


@pytest.fixture(params=["one process", "two replicas"])
def pair(request):
    """A client to make changes with, and one to watch with."""
    if request.param == "one process":
        return [request.getfixturevalue("alone")] * 2
    return request.getfixturevalue("replicas")[:2]


@pytest.fixture
def name():
    return f"n{next(NUMBERS)}"


def parsed(lines):
    fields = {}
    for line in lines:
        if line:
            fields |= [line.split(": ", 1)]
            continue
        if "data" in fields:
            data = json.loads(fields["data"])
            yield (fields["event"], data) if "event" in fields else data
        fields = {}


@contextmanager
def stream(client, path, headers=None, **params):
    """Its events: a state alone, and any other after its type."""
    with client.stream("GET", f"{path}/events", params=params, headers=headers, timeout=20) as own:
        assert own.status_code == 200
        assert own.headers["content-type"].startswith("text/event-stream")
        yield parsed(own.iter_lines())


def ageless(rows):
    return sorted(({**row, "age": None} for row in rows), key=lambda row: row["session"])


def state_rows(client, path, *values):
    return ageless(ok(client.get(f"{path}/state", params={"session": values}))["rows"])


def take(events, number):
    return ageless(next(events) for _ in range(number))


def test_a_sessions_stream_has_a_state_for_each_change(pair, name):
    (writer, reader), model, path = pair, f"/v1/models/{name}", f"/v1/sessions/{name}:a"
    ok(writer.put(model, json=LEARNING), 201)
    refused(reader.get(f"{path}/events"), 404)
    create(writer, {"model": name}, path=path)
    rows = noisy(43)
    with stream(reader, path) as events:
        for change in (
            lambda: None,
            lambda: post(writer, rows[:40], path),
            lambda: [post(writer, row, path) for row in rows[39:41]],
            lambda: post(writer, rows[41] | {"session": "a"}, model),
            lambda: post(reader, rows[42] | {"session": "a"}, model),
            lambda: ok(writer.post(f"{path}/learn?from=20")),
            lambda: ok(writer.delete(f"{path}/measurements?from=41"), 204),
            lambda: ok(writer.put(f"{model}?replace=true", json=TREND)),
            lambda: ok(writer.put(f"{path}?replace=true", json=LEVEL)),
        ):
            change()
            assert next(events) == ok(writer.get(f"{path}/state"))
        ok(writer.delete(path), 204)
        create(writer, LEVEL, rows, path)
        assert list(events) == [("deleted", {"session": f"{name}:a"})]


def test_a_fleets_stream_has_a_row_for_each_session_that_changes(pair, name):
    (writer, reader), path = pair, f"/v1/models/{name}"
    a, b, c = (f"/v1/sessions/{name}:{value}" for value in "abc")
    refused(reader.get(f"{path}/events"), 404)
    create(writer, LEVEL, [{"session": value, "t": 0, "y": 1} for value in "ab"], path)
    with stream(reader, path) as events, stream(reader, path, session="c") as chosen:
        post(writer, [{"session": value, "t": 1, "y": 2} for value in "bc"], path)
        assert take(events, 2) == state_rows(writer, path, "b", "c")
        assert take(chosen, 1) == state_rows(writer, path, "c")
        post(reader, {"t": 2, "y": 3}, a)
        assert take(events, 1) == state_rows(writer, path, "a")
        ok(writer.put(f"{path}?replace=true", json=TREND))
        assert take(events, 3) == state_rows(writer, path)
        assert take(chosen, 1) == state_rows(writer, path, "c")
        ok(writer.put(f"{a}?replace=true", json=TREND))
        assert next(events) == ("removed", {"session": f"{name}:a"})
        for start in ({"all": True}, {"headers": {"Last-Event-ID": "all"}}):
            with stream(reader, path, **start) as everything:
                assert take(everything, 2) == state_rows(writer, path)
        for gone in (b, c, path):
            ok(writer.delete(gone), 204)
        last = [("removed", {"session": f"{name}:{value}"}) for value in "bc"]
        last.append(("deleted", {"model": name}))
        assert (list(events), list(chosen)) == (last, last[1:])


def test_a_fleets_stream_has_the_sessions_of_a_large_upload(alone, name):
    ok(alone.put(path := f"/v1/models/{name}", json=LEVEL), 201)
    with stream(alone, path, session="7") as events:
        post(alone, table(session=list(range(9000)), y=[1] * 9000), path)
        assert take(events, 1)[0]["session"] == f"{name}:7"


def test_no_state_follows_a_newer_one(pair, name):
    path, own = f"/v1/models/{name}", f"/v1/sessions/{name}:a"
    create(pair[0], LEVEL, {"session": "a", "t": 0, "y": 0}, path)

    def send(t):
        post(pair[t % 2], {"session": "a", "t": t, "y": t}, path if t % 3 else own)

    with stream(pair[1], own) as states, stream(pair[1], path) as rows:
        with ThreadPoolExecutor(3) as threads:
            list(threads.map(send, range(1, 60)))
        send(60)
        for events, key in ((states, "count"), (rows, "t")):
            seen = [next(events)]
            while seen[-1]["t"] < 60:
                seen.append(next(events))
            assert [one[key] for one in seen] == sorted(one[key] for one in seen)


def test_streams_outlast_an_outage_of_the_store(replicas, name):
    (writer, reader, url), path = replicas, f"/v1/models/{name}"
    create(writer, LEVEL, {"session": "a", "t": 0, "y": 0}, path)
    with stream(reader, f"/v1/sessions/{name}:a") as states, stream(reader, path) as rows:
        next(states)
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("ALTER TABLE sessions RENAME TO away")
            try:
                refused(reader.get(f"{path}/events"), 503)
                time.sleep(0.3)
            finally:
                connection.execute("ALTER TABLE away RENAME TO sessions")
        post(writer, {"session": "a", "t": 1, "y": 1}, path)
        assert next(states)["t"] == next(rows)["t"] == 1


def test_streams_have_a_limit_of_their_own(alone, name):
    def admitted():
        with alone.stream("GET", f"{path}/events") as response:
            return response.status_code == 200

    create(alone, LEVEL, path=(path := f"/v1/sessions/{name}"))
    with ExitStack() as opened:
        streams = [opened.enter_context(stream(alone, path)) for _ in range(6)]
        assert "ESTIMAND_MAX_STREAMS" in refused(alone.get(f"{path}/events"), 503)
        assert [next(events)["count"] for events in streams] == [0] * 6
        state = post(alone, {"y": 1}, path)["state"]
        assert [next(events) for events in streams] == [state] * 6
    eventually(admitted)


@contextmanager
def stalled(client, path):
    """A stream's connection, which holds little while nobody reads it."""
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        connection.settimeout(20)
        connection.connect((client.base_url.host, client.base_url.port))
        connection.sendall(f"GET {path}/events HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        with connection.makefile("rb") as lines:
            assert b" 200 " in lines.readline()
            yield lines


def flood(client, path, rounds, size=10_000):
    """Each round's rows take about 3 MB of a stream."""
    names = [f"{k:0190}" for k in range(size)]
    for t in range(rounds):
        post(client, table(session=names, t=[t] * size, y=[t] * size), path)


def test_a_slow_reader_gets_the_newest_of_each_session(alone, name):
    create(alone, LEVEL, path=(path := f"/v1/models/{name}"))
    with stalled(alone, path) as lines:
        flood(alone, path, 8)
        times, rows, newest = {}, 0, 0
        while newest < 10_000:
            if (line := lines.readline()).startswith(b"data: "):
                row = json.loads(line[6:])
                assert row["t"] > times.get(row["session"], -1)
                times[row["session"]] = row["t"]
                rows, newest = rows + 1, newest + (row["t"] == 7)
            assert line
    assert rows < 50_000


def test_nothing_listens_to_commits_without_a_stream(client):
    create(client, LEVEL)
    ok(client.put("/v1/models/m", json=LEVEL), 201)
    state = client.app_state
    listeners = state["sessions"].claims.listeners

    async def listening():
        async with (
            state["session_watches"].follow("s"),
            state["fleet_watches"].follow("m", None, False),
        ):
            return len(listeners)

    assert (len(listeners), client.portal.call(listening), len(listeners)) == (0, 2, 0)


def test_a_stop_ends_streams_at_once_and_finishes_requests(tmp_path):
    path, own = "/v1/models/m", "/v1/sessions/s"

    def body():
        yield b'{"y":'
        time.sleep(0.1)
        process.terminate()
        assert len(list(states)) == 1
        yield b"1}"

    with serving(tmp_path / "s.db", stderr=subprocess.PIPE, text=True) as (process, client):
        create(client, LEVEL, path=path)
        create(client, LEVEL, path=own)
        with stream(client, own) as states, stalled(client, path):
            flood(client, path, 4)
            start, headers = time.monotonic(), {"content-type": "application/json"}
            answer = client.post(f"{own}/measurements", content=body(), headers=headers)
            assert ok(answer)["accepted"] == 1
            log = process.communicate(timeout=20)[1]
            assert time.monotonic() - start < 5
    assert "Application shutdown complete" in log
    assert not any(word in log.lower() for word in ("error", "warning", "traceback")), log
