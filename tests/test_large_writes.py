"""A large upload takes many commits on SQLite, and is still whole or absent. The log is bounded."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from service.errors import Unavailable
from service.readings import Readings
from service.sessions import parking
from service.store import sqlite
from service.store.base import Writer
from service.store.records import Draft, Parked, Session, StoredBlock, Write
from tests.calls import LEVEL, TREND, S, create, eventually, filtered, get, ok, post, refused, timed
from tests.stores import copy, execute
from tests.test_fleets import M, agrees, fleet, member, states

ROWS = timed([t % 7 for t in range(60)])
PARKED = "SELECT count(*) FROM blocks WHERE session < 0"


@pytest.fixture
def commits(monkeypatch, small_chunks):
    """The writes of each commit. Each block is parked on its own."""
    for size in ("_SESSION", "_REQUEST", "_PIECE"):
        monkeypatch.setattr(parking, size, 1)
    seen, stage = [], Writer.stage
    monkeypatch.setattr(Writer, "stage", lambda *given: seen.append(given[1]) or stage(*given))
    return seen


def test_pieces_join_their_sessions(serve, store, commits):
    with serve() as client:
        create(client, TREND, ROWS[::2])
        post(client, ROWS[1::2])
        ok(client.put("/v1/models/m", json=TREND), 201)
        post(client, [row | {"session": key} for row in ROWS for key in "ab"], "/v1/models/m")
    assert sum(isinstance(write, Parked) for own in commits for write in own) >= 40
    assert execute(store, PARKED) == [(0,)]
    with serve() as client:
        for path in (S, "/v1/sessions/m:b"):
            assert (
                ok(client.get(f"{path}/history"))["rows"] == filtered(client, TREND, ROWS)["rows"]
            )


@pytest.mark.parametrize("recovers", [True, False])
def test_pieces_of_a_failed_upload_are_cleared(serve, store, commits, monkeypatch, recovers):
    stage = Writer.stage

    def failing(writer, writes):
        if len(commits) > 6 and not (recovers and writes[0][1] == ()):
            raise Unavailable("The disk is full.")
        stage(writer, writes)

    with serve() as client, monkeypatch.context() as patch:
        create(client, TREND, ROWS[0])
        patch.setattr(Writer, "stage", failing)
        refused(client.post(f"{S}/measurements", json=ROWS), 503)
        assert get(client, "measurements")["rows"] == ROWS[:1]
        eventually(lambda: (execute(store, PARKED) == [(0,)]) == recovers)
    with serve() as client:
        assert execute(store, PARKED) == [(0,)]
        assert post(client, ROWS)["accepted"] == 59


def test_pieces_stay_with_a_write_whose_request_was_given_up(store):
    """At a stop, the write and the clearing of its pieces can share a commit."""
    session, rows = Session(1, 1, "s", "{}"), Readings(np.arange(3), ("y",), np.ones((3, 1)))
    with closing(sqlite.SqliteStore(store, "")) as opened:
        opened.writer.write([Parked(-5, (StoredBlock.of(rows),))])
        opened.writer.write([Write(session, None, parked=-5), Parked(-5, ())])
    assert execute(store, "SELECT session, first, last FROM blocks") == [(1, 0, 2)]


@pytest.fixture
def drafting(monkeypatch):
    """A list of functions to call before each commit that has drafts, with their steps."""
    monkeypatch.setattr(parking, "_DRAFTED", 1)
    monkeypatch.setattr(parking, "_DRAFT", 2)
    monkeypatch.setattr(parking, "_RETRY", 0.01)
    calls, stage = [], Writer.stage

    def staging(writer, writes):
        for call in calls if (steps := {w.step for w in writes if isinstance(w, Draft)}) else ():
            call(steps)
        stage(writer, writes)

    monkeypatch.setattr(Writer, "stage", staging)
    return calls


CROWD = [row | {"session": key} for row in ROWS[1:4] for key in "abcdefg"]


def test_new_sessions_appear_only_with_the_last_commit(serve, store, tmp_path, drafting):
    def shown(client):
        return (
            [(row["session"], row["t"]) for row in states(client)],
            [ok(client.get(path))["rows"] for path in ("/v1/sessions", "/v1/models")],
            len(ok(client.get(f"{M}/history"))["rows"]),
            ok(client.get(M))["sessions"],
            client.get("/v1/sessions/m:a/state").status_code,
        )

    def look(steps):
        seen.append(shown(client))
        if "publish" in steps:
            assert execute(store, "SELECT count(*) FROM sessions") == [(7,)]
            assert copy(store, tmp_path / "crashed.db", live=True)["sessions"] == 1

    with serve() as client:
        fleet(client, TREND, ROWS[0] | {"session": "d"})
        before, seen = shown(client), []
        drafting.append(look)
        assert post(client, CROWD, M)["created"] == 6
        assert seen == [before] * 4
        assert len(states(client)) == 7
        assert agrees(client, "g", ROWS[1:4])
        assert agrees(client, "d", ROWS[:4])
    drafting.clear()
    (tmp_path / "crashed.db").replace(store)
    with serve() as client:
        assert shown(client) == before
        assert execute(store, "SELECT count(*) FROM blocks") == [(1,)]
        assert post(client, CROWD, M)["created"] == 6


def test_requests_that_name_a_draft_wait_for_its_upload(client, drafting):
    def ask(_):
        drafting.clear()
        asked.extend(threads.submit(call) for call in calls)
        eventually(lambda: len(client.app_state["sessions"].claims) == 1 + len(calls))

    calls = [
        lambda: client.put("/v1/sessions/m:a", json=TREND),
        lambda: client.post("/v1/sessions/m:b/measurements", json=ROWS[:5]),
        lambda: client.delete("/v1/sessions/m:c"),
        lambda: client.post(f"{M}/measurements", json=[ROWS[1] | {"session": "d"}]),
        lambda: client.put(M, json=LEVEL, params={"replace": True}),
    ]
    fleet(client, TREND)
    drafting.append(ask)
    with ThreadPoolExecutor(len(calls)) as threads:
        asked = []
        assert post(client, CROWD, M)["created"] == 7
        assert [own.result().status_code for own in asked] == [409, 200, 204, 200, 200]
    assert [row["session"][-1] for row in states(client)] == list("abdefg")
    assert member(client, "g")["model"]["kind"] == "level"
    assert agrees(client, "b", ROWS[:5])
    assert all(agrees(client, value, ROWS[1:4]) for value in "adg")


def test_drafts_of_a_failed_upload_free_their_names(serve, store, drafting):
    failures = ["drop", "drop", "publish"]

    def fail(steps):
        if failures and failures[-1] in steps:
            raise Unavailable(f"The disk is too full to {failures.pop()}.")

    with serve() as client:
        fleet(client, TREND)
        drafting.append(fail)
        refused(client.post(f"{M}/measurements", json=CROWD), 503)
        assert states(client) == []
        eventually(lambda: execute(store, "SELECT count(*) FROM sessions") == [(0,)])
        assert post(client, CROWD, M)["created"] == 7
        assert agrees(client, "a", ROWS[1:4])


def test_published_sessions_outlast_a_commit_that_seemed_to_fail(serve, drafting, monkeypatch):
    def doubtful(writer):
        monkeypatch.setattr(Writer, "commit", commit)
        commit(writer)
        raise Unavailable("The disk did not answer.")

    commit = Writer.commit
    drafting.append(
        lambda steps: "publish" in steps and monkeypatch.setattr(Writer, "commit", doubtful)
    )
    with serve() as client:
        fleet(client, TREND)
        refused(client.post(f"{M}/measurements", json=CROWD), 503)
        assert post(client, CROWD, M)["duplicates"] == len(CROWD)


def test_the_log_is_bounded_while_readers_overlap(store, monkeypatch):
    monkeypatch.setattr(sqlite, "_LOG_PAGES", 50)
    monkeypatch.setattr(sqlite, "_TOO_MANY_PAGES", 200)
    opened, done = sqlite.SqliteStore(store, ""), threading.Event()

    def read():
        while not done.is_set():
            with opened.view() as view:
                view.entry("1")
                time.sleep(0.02)

    readers = [threading.Thread(target=read) for _ in range(3)]
    for reader in readers:
        reader.start()
        time.sleep(0.007)
    try:
        for key in range(90):
            opened.writer.write([Write(Session(key, 1, str(key), "x" * 40_000), None)])
            if opened.writer.untidy:
                opened.writer.tidy()
        assert store.with_name(f"{store.name}-wal").stat().st_size < 400 * 4096
    finally:
        done.set()
        for reader in readers:
            reader.join()
        opened.close()
