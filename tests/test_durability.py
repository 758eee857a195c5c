"""The real server under concurrent writers, `kill -9` and a full disk."""

import random
import resource
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import httpx
import pytest

from tests.calls import CART, TREND, S, create, filtered, get, ok, paged, post, refused, upload
from tests.server import serving
from tests.stores import execute, on_both_stores, on_postgres

NAMES = ["a", "b", "c"]


def write_until_killed(url, seed, numbers, sent, acknowledged):
    """Each request's rows carry its number as their value. Many are late."""
    rng = random.Random(seed)
    with httpx.Client(base_url=url, trust_env=False) as client:
        for _ in range(10_000):
            number, name = next(numbers), rng.choice(NAMES)
            size, start = rng.choice([1, 1, 1, 5, 300]), number - rng.choice([0, 0, 50])
            sent[number] = name, size
            try:
                post(
                    client,
                    [{"t": start + k / 512, "y": number} for k in range(size)],
                    f"/v1/sessions/{name}",
                )
            except httpx.TransportError:
                return
            acknowledged.add(number)


@pytest.mark.parametrize(("store", "kills"), [("sqlite", 6), ("postgres", 1)], indirect=["store"])
def test_kill_9_loses_no_acknowledged_row_and_splits_no_request(store, kills):
    rng, numbers, sent, acknowledged = random.Random(0), count(), {}, set()
    for round_ in range(kills + 1):
        with serving(store) as (process, client), ThreadPoolExecutor(6) as pool:
            stored = Counter()
            for name in NAMES:
                client.put(f"/v1/sessions/{name}", json=TREND)
                lines = client.get(f"/v1/sessions/{name}/measurements?format=csv").text.split()[1:]
                stored.update((int(float(line.split(",")[1])), name) for line in lines)
                state = ok(client.get(f"/v1/sessions/{name}/state"))
                assert state == filtered(client, TREND, {"session": name}, rows=False)["state"]
            assert all(sent[number] == (name, size) for (number, name), size in stored.items())
            assert acknowledged <= {number for number, _ in stored}
            if round_ == kills:
                break
            goal, deadline = len(acknowledged) + rng.randint(20, 80), time.monotonic() + 60
            shared = numbers, sent, acknowledged
            writers = [
                pool.submit(write_until_killed, client.base_url, rng.random(), *shared)
                for _ in range(6)
            ]
            while len(acknowledged) < goal and time.monotonic() < deadline:
                time.sleep(0.002)
            process.kill()
            for writer in writers:
                writer.result()
    assert len(acknowledged) >= 20 * kills


@on_both_stores
def test_concurrent_untimed_posts_and_their_retries_count_once(store):
    def send(number):
        headers = {"Idempotency-Key": str(number // 2)} if number < 200 else {}
        return ok(client.post(f"{S}/measurements", json={"y": number // 2}, headers=headers))

    with serving(store) as (_, client), ThreadPoolExecutor(16) as pool:
        create(client, CART)
        answers = list(pool.map(send, range(600)))
        assert answers[0:200:2] == answers[1:200:2]
        assert [row["t"] for row in paged(client, "measurements")] == list(range(1, 501))
        assert get(client, "state") == filtered(client, CART, {"session": "s"})["state"]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux to limit another process")
def test_a_full_disk_is_a_503_and_the_service_recovers(tmp_path):
    """A cap on file size fails writes as a full disk does, and needs no privilege."""
    text = "t,y\n" + "".join(f"{t},{t % 9}\n" for t in range(1, 100_000))
    with serving(tmp_path / "s.db") as (process, client):
        before = create(client, TREND, {"t": 0, "y": 1})["state"]
        usual = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (200_000, usual[1]))

        response = upload(client, text)

        assert "could not be written" in refused(response, 503)
        assert response.headers["retry-after"]
        assert get(client, "state") == before
        assert len(get(client, "history")["rows"]) == 1
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, usual)
        after = ok(upload(client, text))["state"]
    with serving(tmp_path / "s.db") as (_, client):
        assert get(client, "state") == after
        assert after["count"] == 100_000


@on_postgres
def test_a_database_that_refuses_rows_is_a_503_and_the_service_recovers(client, store):
    """The constraint fails a commit halfway, as a full disk does."""
    before = create(client, TREND, {"t": 0, "y": 1})["state"]
    execute(store, "ALTER TABLE blocks ADD CONSTRAINT no_room CHECK (false) NOT VALID")

    response = upload(client, "t,y\n1,2\n")

    assert "could not be written" in refused(response, 503)
    assert response.headers["retry-after"]
    assert get(client, "state") == before
    assert ok(client.get("/healthz"))["status"] == "read_only"
    execute(store, "ALTER TABLE blocks DROP CONSTRAINT no_room")
    assert ok(upload(client, "t,y\n1,2\n"))["state"]["count"] == 2
    assert ok(client.get("/healthz"))["status"] == "ok"
