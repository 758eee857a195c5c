"""Two real replicas take rival writes while they are killed and PostgreSQL is restarted.

FAULT_ROUNDS=20 goes through the faults twenty times, and -s prints what happened.
"""

import csv
import io
import os
import random
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from typing import NamedTuple

import httpx
import pytest

from tests.calls import CART, LEVEL, TREND, column, eventually, filtered, ok
from tests.cluster import own_cluster
from tests.server import free_port, serving

LEARNING = {"kind": "level", "channels": ["y"]}
SESSIONS = {"known": TREND, "learning": LEARNING, "numbered": CART, "clocked": LEVEL}
FLEETS, MEMBERS = {"m": TREND, "learners": LEARNING, "meters": LEVEL}, 12
# A thread for each, all on the same few sessions.
WRITERS = ["single", "single", "untimed", "untimed", "upload", "fleet", "fleet", "untimed_fleet"]
ROUNDS = int(os.environ.get("FAULT_ROUNDS", 1))


class Request(NamedTuple):
    path: str
    rows: list  # of session, time or None, and a value that no other row has
    key: str | None = None

    def body(self):
        """JSON for one row, and else CSV."""
        rows = [{"t": t, "y": y} if t is not None else {"y": y} for _, t, y in self.rows]
        if "/models/" in self.path:
            for row, (name, *_) in zip(rows, self.rows, strict=True):
                row["session"] = name.partition(":")[2]
        headers = {"Idempotency-Key": self.key} if self.key else {}
        if len(rows) == 1:
            return {"json": rows[0], "headers": headers}
        lines = [",".join(map(str, own)) for own in (rows[0], *(row.values() for row in rows))]
        return {"content": "\n".join(lines), "headers": headers | {"content-type": "text/csv"}}


class Ledger:
    """What the clients know between them."""

    def __init__(self):
        self.numbers, self.stopping, self._lock = count(100), threading.Event(), threading.Lock()
        self.rows, self.newest = defaultdict(list), {}  # acknowledged, by session
        self.abandoned, self.events = [], Counter()
        self.progress = [0] * len(WRITERS)
        # Odd while the database is away, or a replica has yet to find it again.
        self.outages = 0
        self.resting = False

    def acknowledge(self, request):
        with self._lock:
            for name, t, y in request.rows:
                self.rows[name].append((t, y))
                if t is not None:
                    self.newest[name] = max(t, self.newest.get(name, t))

    def note(self, event):
        with self._lock:
            self.events[event] += 1


class Writer:
    def __init__(self, place, urls, ledger):
        self._place, self._urls, self._ledger = place, urls, ledger
        self._rng, self._replica = random.Random(place), place % 2
        self._client = httpx.Client(timeout=60, trust_env=False)

    def _rows(self, names, size):
        """A quarter are late. The fraction keeps their times apart from every other request's."""
        number = next(self._ledger.numbers)
        start = number - self._rng.choice([0, 0, 0, 40]) + number % 64 / 64
        times = [start + k / 2**14 for k in range(size)]
        return [(name, t, self._rng.gauss(number / 50, 1)) for name in names for t in times]

    def _members(self, fleet):
        return [f"{fleet}:{k}" for k in self._rng.sample(range(MEMBERS), MEMBERS // 2)]

    def single(self, size=1):
        name = self._rng.choice(["known", "learning", "m:0", "learners:0"])
        return Request(f"/v1/sessions/{name}", self._rows([name], size))

    def upload(self):
        return self.single(self._rng.choice([5, 200]))

    def fleet(self):
        fleet = self._rng.choice(["m", "learners"])
        rows = self._rows(self._members(fleet), self._rng.choice([1, 1, 4]))
        return Request(f"/v1/models/{fleet}", rows)

    def _untimed(self, path, names):
        rows = [(name, None, self._rng.gauss(0, 1)) for name in names]
        return Request(path, rows, str(next(self._ledger.numbers)))

    def untimed(self):
        name = self._rng.choice(["numbered", "clocked", "meters:0"])
        return self._untimed(f"/v1/sessions/{name}", [name])

    def untimed_fleet(self):
        return self._untimed("/v1/models/meters", self._members("meters"))

    def _call(self, method, path, **options):
        """The answer, or None after a fault. Each call goes to the other replica."""
        ledger, self._replica = self._ledger, 1 - self._replica
        before = ledger.outages
        try:
            response = self._client.request(method, self._urls[self._replica] + path, **options)
        except (httpx.NetworkError, httpx.RemoteProtocolError) as error:
            ledger.note("refused" if isinstance(error, httpx.ConnectError) else "dropped")
            time.sleep(0.05)
            return None
        ledger.note(f"{method} {response.status_code}")
        if response.status_code != 503:
            return ok(response)
        assert response.headers["retry-after"]
        assert before % 2 or ledger.outages != before, f"with the database up: {response.text}"
        time.sleep(0.05)
        return None

    def _send(self, request):
        return self._call("POST", f"{request.path}/measurements", **request.body())

    def _deliver(self, request):
        while (answer := self._send(request)) is None:
            if self._rng.random() < 0.1:
                self._ledger.abandoned.append(request)
                return
        self._ledger.acknowledge(request)
        self._ledger.progress[self._place] += 1
        assert answer["accepted"] in (0, len(request.rows))
        assert answer["accepted"] + answer["duplicates"] == len(request.rows)
        if answer["duplicates"]:
            self._ledger.note("stored by an attempt that failed")
        self._read_back(request, answer)
        if self._rng.random() < 0.2 and (again := self._send(request)):
            assert again == answer if request.key else again["duplicates"] == len(request.rows)

    def _read_back(self, request, answer):
        ledger, (name, t, y) = self._ledger, self._rng.choice(request.rows)
        least, newest = len(ledger.rows[name]), dict(ledger.newest)
        what, fleet = self._rng.choice(["state", "history", "fleet"]), name.partition(":")[0]
        if what == "history" and t is not None:
            span = {"from": t - 1e-6, "to": t + 1e-6}
            if found := self._call("GET", f"/v1/sessions/{name}/history", params=span):
                assert y in column(found["rows"], "y_measured")
        elif what == "fleet" and t is not None and fleet in FLEETS:
            if found := self._call("GET", f"/v1/models/{fleet}/state"):
                times = {row["session"]: row["t"] for row in found["rows"]}
                for member in (own for own in newest if own.startswith(f"{fleet}:")):
                    assert times[member] >= newest[member] - 1e-6
        elif found := self._call("GET", f"/v1/sessions/{name}/state"):
            assert found["count"] >= max(least, answer.get("state", {}).get("count", 0))

    def run(self):
        with self._client:
            while not self._ledger.stopping.wait(self._rng.uniform(0, 0.03)):
                if not self._ledger.resting:
                    self._deliver(getattr(self, WRITERS[self._place])())


class Replica(ExitStack):
    def __init__(self, store, log):
        super().__init__()
        self._store, self._log, self._port = store, log, free_port()
        self.url = f"http://127.0.0.1:{self._port}"

    def start(self):
        started = serving(self._store, port=self._port, stderr=self._log)
        self.process, self.client = self.enter_context(started)

    def crash(self):
        self.process.kill()
        self.close()

    def health(self):
        return self.client.get("/healthz").status_code


def restart_database(cluster, mode, replicas, ledger):
    """Returns the seconds that the replicas took to find it again."""
    ledger.outages += 1
    cluster.stop(mode)
    assert [replica.health() for replica in replicas] == [503, 503]
    cluster.start()
    start = time.monotonic()
    eventually(lambda: all(replica.health() == 200 for replica in replicas), 5)
    return time.monotonic() - start


def assert_stored_once(client, ledger):
    stored = {}
    for name in column(ok(client.get("/v1/sessions"))["rows"], "name"):
        text = client.get(f"/v1/sessions/{name}/measurements?format=csv").text
        stored[name] = Counter(float(row["y"]) for row in csv.DictReader(io.StringIO(text)))
    wanted = defaultdict(Counter, {n: Counter(y for _, y in own) for n, own in ledger.rows.items()})
    for request in ledger.abandoned:
        (kept,) = {y in stored.get(name, ()) for name, _, y in request.rows}
        for name, _, y in request.rows * kept:
            wanted[name][y] += 1
    assert stored == wanted
    return {name: own.total() for name, own in stored.items()}


def agrees(replicas, name, size):
    """False while it has learning to do."""
    first, second = (replica.client for replica in replicas)
    session = ok(first.get(f"/v1/sessions/{name}"))
    model = session["model"] | (session["learned"] or {})
    whole = filtered(second, model, {"session": name}, rows=False)
    if ok(second.get(f"/v1/sessions/{name}")) != session:
        return False
    if whole["learned"] and not session["learned"]:
        return False
    assert session["state"] == whole["state"]
    assert session["state"]["count"] == size
    return True


@pytest.fixture
def cluster():
    with own_cluster() as cluster:
        yield cluster


def test_no_fault_loses_a_row_counts_one_twice_or_shows_an_old_state(cluster, tmp_path):
    ledger, recoveries = Ledger(), []

    def everyone_goes_on(requests=6):
        """No writer starves, whatever the others do."""
        goals = [done + requests for done in ledger.progress]

        def reached():
            for writer in filter(lambda own: own.done(), writers):
                writer.result()
            return all(done >= goal for done, goal in zip(ledger.progress, goals, strict=True))

        eventually(reached, 40)

    with ExitStack() as stack:
        log = stack.enter_context((tmp_path / "log").open("a"))
        replicas = [stack.enter_context(Replica(cluster.url, log)) for _ in range(2)]
        threads = stack.enter_context(ThreadPoolExecutor(len(WRITERS)))
        stack.callback(ledger.stopping.set)
        list(threads.map(Replica.start, replicas))
        for name, model in SESSIONS.items():
            ok(replicas[0].client.put(f"/v1/sessions/{name}", json=model), 201)
        for name, model in FLEETS.items():
            ok(replicas[0].client.put(f"/v1/models/{name}", json=model), 201)
            ok(replicas[1].client.put(f"/v1/sessions/{name}:0", json={"model": name}), 201)
        urls = [replica.url for replica in replicas]
        writers = [threads.submit(Writer(k, urls, ledger).run) for k in range(len(WRITERS))]

        everyone_goes_on(12)
        for _ in range(ROUNDS):
            for replica, mode in zip(replicas, ("fast", "immediate"), strict=True):
                replica.crash()
                everyone_goes_on()
                # A start takes seconds, in which the writers would only use up the suite's time.
                ledger.resting = ROUNDS == 1
                replica.start()
                ledger.resting = False
                everyone_goes_on()
                recoveries.append(restart_database(cluster, mode, replicas, ledger))
                everyone_goes_on(1)
                ledger.outages += 1
                everyone_goes_on()
        ledger.stopping.set()
        for writer in writers:
            writer.result()

        sizes = assert_stored_once(replicas[0].client, ledger)
        for name, size in sizes.items():
            eventually(lambda name=name, size=size: agrees(replicas, name, size))
        assert ok(replicas[1].client.get("/v1/sessions/learning"))["learned"]
    assert ledger.events["POST 503"]
    assert "Traceback" not in (tmp_path / "log").read_text()
    print(f"\n{sum(ledger.progress)} writes, {sum(sizes.values())} rows: {dict(ledger.events)}")
    print(f"Ready again within {max(recoveries):.2f} s of the database")
