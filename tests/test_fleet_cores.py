"""Work that is spread over threads comes out as it does in one."""

import threading
import time

import pytest

from service import cores
from service.fleets import feeding, singly, tending
from tests.calls import TREND, ok, post, refused
from tests.nonlinear_models import WALK
from tests.stores import on_both_stores
from tests.test_fleets import LEARNING, noisy

MODELS = {"given": TREND, "learned": LEARNING, "held": TREND | {"hold": 5}, "formulas": WALK}


def all_in_threads(patch):
    def spread(jobs, take):
        cores.spread(((work, True) for work, _ in jobs), take)

    patch.setattr(cores, "cores", lambda: 4)
    patch.setattr(feeding, "_CHUNK", 2)
    patch.setattr(singly, "_GROUP", 0)
    for module in (feeding, tending):
        patch.setattr(module, "spread", spread)


@on_both_stores
@pytest.mark.parametrize("kind", MODELS)
def test_threads_change_no_bit(client, monkeypatch, kind):
    rows = [row for seed in range(7) for row in noisy(40, seed, session=seed)]
    pieces = [
        [row for row in rows if row["t"] in own] for own in (range(2, 36), range(36, 40), [0])
    ]

    def outcome(name):
        ok(client.put(path := f"/v1/models/{name}", json=MODELS[kind]), 201)
        answers = [post(client, piece, path) for piece in pieces]
        return answers, [ok(client.get(f"/v1/sessions/{name}:{k}/state")) for k in range(7)]

    alone = outcome("alone")
    all_in_threads(monkeypatch)
    assert outcome("spread") == alone


def test_one_threads_refusal_stores_nothing_of_the_others(client, monkeypatch):
    all_in_threads(monkeypatch)
    ok(client.put("/v1/models/m", json={"kind": "rate", "channels": ["y"]}), 201)
    rows = [{"session": k, "t": 1, "y": -1 if k in (5, 8) else 1} for k in range(9)]
    assert "'m:5'" in refused(client.post("/v1/models/m/measurements", json=rows))
    assert ok(client.get("/v1/models/m"))["sessions"] == 0


def test_jobs_run_side_by_side_and_none_outlives_a_failure(monkeypatch):
    monkeypatch.setattr(cores, "cores", lambda: 2)
    together, ended = threading.Barrier(2, timeout=20), []

    def slow():
        together.wait()
        time.sleep(0.05)
        ended.append(True)

    with pytest.raises(ZeroDivisionError):
        cores.spread([(lambda: together.wait() / 0, True), (slow, True)], print)
    assert ended
