"""A large upload takes many commits on SQLite, and is still whole or absent. The log is bounded."""

import threading
import time

import pytest

from service.errors import Unavailable
from service.sessions import parking
from service.store import sqlite
from service.store.base import Writer
from service.store.records import Parked, Session, Write
from tests.calls import TREND, S, create, eventually, filtered, get, ok, post, refused, timed
from tests.test_store import execute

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
