"""The files that the manual prints make a filter family and a fit kind, with no other change."""

import os
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from tests.calls import (
    F,
    S,
    column,
    create,
    eventually,
    fitted,
    get,
    numbers,
    ok,
    post,
    predicted,
    table,
)
from tests.manual import blocks
from tests.server import ROOT, serving

MODEL = {"kind": "fading", "channels": ["y"], "half_life": 30, "measurement_std": 2}
RNG = np.random.default_rng(0)
T, X, Y = np.sort(RNG.uniform(0, 99, 40)).round(3), RNG.uniform(0, 6, 40), RNG.normal(5, 2, 40)


def with_new_files(folder):
    """An environment whose packages also hold them. Put in the tree, they would cost a compile."""
    hook = "from importlib import import_module\n"
    texts = blocks(ROOT / "docs" / "extending.md")["py"]
    assert len(texts) == 4
    for text in texts:
        path = Path(text.splitlines()[0].removeprefix("# "))
        (own := folder / "new" / path.parent).mkdir(parents=True, exist_ok=True)
        (own / path.name).write_text(text)
        hook += f"import_module({'.'.join(path.parent.parts)!r}).__path__.append({str(own)!r})\n"
    (folder / "sitecustomize.py").write_text(hook)
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (folder, ROOT)))}


def fading(time):
    """The mean and its standard deviation."""
    weights = (time >= T) * 0.5 ** ((time - T) / 30)
    return weights @ Y / weights.sum(), 2 / np.sqrt(weights.sum())


def nearest(at, count, spare=0):
    return (np.sin(X) + Y / 9)[np.argsort(abs(X - at))[spare : spare + count]].mean()


def check_session(client):
    for rows, times in (
        (get(client, "history")["rows"], T),
        (get(client, "forecast", steps=2, every=10)["rows"], T[-1] + np.array([10, 20])),
    ):
        found = np.column_stack((numbers(rows, "y"), numbers(rows, "y_std")))
        assert found == pytest.approx(np.array([fading(time) for time in times]))
    mean, std = np.array([fading(time) for time in T]).T
    ahead = np.hypot(std[:-1] * 2 ** (np.diff(T) / 60), 2)
    likelihood = stats.norm.logpdf(Y[1:], mean[:-1], ahead).sum()
    assert get(client, "state")["log_likelihood"] == pytest.approx(likelihood)
    # By reflection, a random walk from an uncertain start passes a level this often.
    start, wander = stats.norm(mean[-1], std[-1]), std[-1] * np.sqrt(3)
    chance = start.expect(lambda y: min(2 * stats.norm.sf(mean[-1] + 1, y, wander), 1))
    found = get(client, "crossing", above=mean[-1] + 1, horizon=60)["probability"]
    assert found == pytest.approx(chance, abs=0.03)


def test_two_files_make_a_family_and_two_a_fit(tmp_path):
    env, store, counts = with_new_files(tmp_path), tmp_path / "store.db", [1, 4, 30]
    folding = "/v1/sessions/folding"
    with serving(store, env=env) as (_, client):
        create(client, MODEL, table(t=T[20:], y=Y[20:]))
        post(client, table(t=T[:20], y=Y[:20]))
        check_session(client)
        create(client, MODEL | {"retain": "1ms"}, table(t=T[:-1], y=Y[:-1]), folding)

        # This many refits go to a worker process.
        spec = {"kind": "neighbours", "target": "y", "inputs": ["x"]}
        spec["select"] = {"by": "loo", "over": {"nearest": counts}}
        answer = fitted(client, spec, table(x=X, y=np.sin(X) + Y / 9))
        misses = [np.sin(X) + Y / 9 - [nearest(x, count, 1) for x in X] for count in counts]
        assert column(answer["candidates"], "score") == pytest.approx(np.mean(np.square(misses), 1))
        assert answer["selected"] == {"nearest": 4}

        ok(client.put("/v1/models/m", json=MODEL), 201)
        rows = table(session=["a"] * len(T), t=T, y=Y)
        ok(client.post("/v1/models/m/measurements", json=rows))
        state = ok(client.get("/v1/sessions/m:a/state"))
        assert (state["mean"]["y"], state["std"]["y"]) == pytest.approx(fading(T[-1]))

        schemas = ok(client.get("/openapi.json"))["components"]["schemas"]
        assert {"FadingSpec", "NeighboursSpec"} <= schemas.keys()
        eventually(lambda: not ok(client.get(f"{folding}/measurements"))["rows"])
    with serving(store, env=env) as (_, client):
        assert ok(client.get(S))["model"] == MODEL
        check_session(client)
        state = post(client, {"t": T[-1], "y": Y[-1]}, folding)["state"]
        assert (state["mean"]["y"], state["std"]["y"]) == pytest.approx(fading(T[-1]))
        assert ok(client.get(F)) == answer
        rows = predicted(client, table(x=[0.5, 3.0]))["rows"]
        assert column(rows, "y_expected") == pytest.approx([nearest(0.5, 4), nearest(3.0, 4)])
