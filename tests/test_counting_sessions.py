"""What sessions promise, for hidden states, counts and averages."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from tests.calls import S, create, eventually, filtered, get, numbers, ok, post, timed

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


def test_steps_that_were_missed_or_deleted_were_not_watched(client):
    create(client, {"kind": "rate", "channels": ["y"], "step": 1}, timed([5] * 100))
    ok(client.delete(f"{S}/measurements?from=10&to=89"), 204)
    assert post(client, {"t": 6000, "y": 5})["state"]["mean"]["y_rate"] == pytest.approx(105.5 / 21)


def test_a_rate_that_fades_does_not_climb(client):
    create(client, {"kind": "rate", "channels": ["y"], "half_life": 60}, timed([5] * 600))
    rows = get(client, "forecast", every=60, steps=11)["rows"]
    assert_allclose(numbers(rows, "y_rate"), 5, 0.11)
    assert (np.diff(numbers(rows, "y_rate_std")) > 0).all()


@pytest.mark.parametrize("seed", range(8))
def test_rare_events_are_no_pattern_and_no_silence(client, seed):
    scrap = np.random.default_rng(seed).random(300) < 0.002
    create(
        client,
        {"kind": "categories", "channels": ["y", "z"], "step": 1},
        [{"z" if bad else "y": 1} for bad in scrap],
    )
    assert get(client, "diagnostics")["findings"] == []


def test_a_vast_count_keeps_the_band_of_a_rare_category(client):
    create(client, {"kind": "categories", "channels": ["y", "z"]}, {"t": 0, "y": 1e15, "z": 1})
    (row,) = get(client, "forecast", steps=1)["rows"]
    # So many items make the beta-binomial a negative binomial.
    assert (row["z_low"], row["z_high"]) == stats.nbinom.interval(0.95, 1.5, 0.5)
