"""What sessions promise, for hidden states, counts and averages."""

import random

import pytest
from numpy.testing import assert_allclose

from tests.calls import S, create, eventually, filtered, get, ok, post

HMM = {
    "kind": "hmm",
    "states": ["a", "b"],
    "transition": {"a": {"a": 0.8, "b": 0.2}, "b": {"a": 0.3, "b": 0.7}},
    "emissions": {"y": {"mean": {"a": 1, "b": 3}, "std": 1}, "z": {"rate": {"a": 1, "b": 4}}},
}
MODELS = [
    HMM,
    HMM | {"step": 1},
    {"kind": "rate", "channels": ["y", "z"], "half_life": 20},
    {"kind": "categories", "channels": ["y", "z"], "half_life": 20},
    {"kind": "gaussian", "channels": ["y", "z"], "half_life": 20},
]
every_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: model["kind"])


def readings(rng):
    cells = [None, *range(6)]
    rows = {(rng.randrange(90), rng.choice(cells), rng.choice(cells)) for _ in range(70)}
    ordered = sorted(rows, key=lambda row: [(cell is None, cell) for cell in row])
    return [dict(zip("tyz", row, strict=True)) for row in ordered]


def fold(client, model, rows):
    create(client, model | {"retain": "20ms"}, rows)
    eventually(lambda: not get(client, "measurements")["rows"])


@every_model
def test_a_fold_goes_by_name(client, model):
    rows, key = readings(random.Random(1)), "states" if "states" in model else "channels"
    # Rows of one time go by their values, in the order of the channels.
    rows = list({row["t"]: row for row in rows}.values())
    fold(client, model, [row for row in rows if row["t"] < 45])
    turned = model | {key: model[key][::-1]}
    ok(client.put(S, json=turned, params={"replace": True}))
    state = post(client, [row for row in rows if row["t"] >= 45])["state"]
    expected = filtered(client, turned, rows)["state"]
    for part in ("mean", "std", "probabilities", "most_likely", "count", "last_measured"):
        assert state.get(part) == pytest.approx(expected.get(part))
    assert_allclose(state["cov"], expected["cov"])


def test_a_new_hidden_state_starts_with_its_share_of_the_prior(client):
    fold(client, HMM, [{"t": 1, "y": 3}])
    before = get(client, "state")["probabilities"]
    wider = {
        "states": ["c", "a", "b"],
        "transition": [[1, 0, 0]] * 3,
        "emissions": {"y": {"rate": 1}},
    }
    state = ok(client.put(S, json=HMM | wider, params={"replace": True}))["state"]
    expected = {"c": 1 / 3} | {name: p * 2 / 3 for name, p in before.items()}
    assert state["probabilities"] == pytest.approx(expected)
