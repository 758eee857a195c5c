"""What sessions promise, for hidden states, counts and averages."""

import random

import pytest
from numpy.testing import assert_allclose

from estimators import compiled
from tests.calls import LEVEL, S, create, eventually, filtered, get, ok, post
from tests.test_contract import ODD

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


@every_model
def test_blocks_and_order_of_arrival_change_no_bit(client, request, model):
    rng = random.Random(0)
    rows = readings(rng)
    whole = [filtered(client, model, rows, smoothed=smoothed) for smoothed in (False, True)]
    request.getfixturevalue("small_chunks")
    create(client, model)
    for row in rng.sample(rows, len(rows)):
        post(client, row)
    for smoothed, expected in enumerate(whole):
        assert get(client, "history", smoothed=smoothed)["rows"] == expected["rows"]
        assert get(client, "state") == expected["state"]
    ahead = get(client, "state", ahead=4)
    assert (ahead["count"], ahead["log_likelihood"]) == (
        len(rows),
        expected["state"]["log_likelihood"],
    )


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


@pytest.mark.parametrize("first", [LEVEL, *MODELS[1:]], ids=lambda model: model["kind"])
def test_any_kind_can_follow_any_other_after_a_fold(client, first):
    fold(client, first, [{"t": 0, "y": 1}, {"t": 2, "y": 2}])
    for place, model in enumerate([*MODELS, LEVEL]):
        ok(client.put(S, json=model, params={"replace": True}))
        assert post(client, {"t": 10 + 2 * place, "y": 1})["state"]["count"] == 3 + place


LABELLED = [
    {"kind": "categories", "channels": {"y": [1, "x"]}, "prior": {"mean": 0.5, "weight": 1}},
    HMM | {"emissions": {"y": {"labels": [1, "x"], "probabilities": [[1, 0], [0.5, 0.5]]}}},
    {"kind": "rate", "channels": ["y"], "exposure": "z", "prior": {"mean": 1, "std": 1}},
    {"kind": "gaussian", "channels": ["y", "z"], "prior": {"mean": 1, "std": 1, "weight": 1}},
]
READS = [
    "history?smoothed=true&max_points=6",
    "history?every=20000000&smoothed=true&limit=9",
    "forecast?level=0.9999999999999999&steps=2",
    "forecast?level=1e-300&steps=2&every=100000000",
    "state?at=-5",
    "diagnostics",
    "crossing?horizon=9",
    "crossing?horizon=9&above=0.9",
]


def spoiled(rng, value):
    """With one part, at any depth, made odd."""
    if isinstance(value, dict) and rng.random() < 0.9:
        key = rng.choice([name for name in value if name != "kind"])
        return value | {key: spoiled(rng, value[key])}
    if isinstance(value, list) and rng.random() < 0.7:
        return [spoiled(rng, value[0]), *value[1:]]
    return rng.choice(ODD)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("model", MODELS + LABELLED, ids=lambda model: model["kind"])
def test_odd_models_and_rows_never_fail_or_compile(client, model):
    rng, plain = random.Random(2), [0, 1, 3, 1e15, 1e150, -1e150, 1e-300]
    create(client, model)
    for _ in range(150):
        row = {name: rng.choice(rng.choice([ODD, plain, [1]])) for name in ("y", "z", "y_std")}
        row["t"] = rng.choice([rng.randrange(50), rng.random() * 1e-8, -9.1e9, 1e9])
        changed = spoiled(rng, model) if rng.random() < 0.8 else model
        answers = [
            client.put(S, json=changed, params={"replace": True}),
            client.post(f"{S}/measurements?bad_values=skip", json=row),
            client.get(f"{S}/{rng.choice(READS)}"),
        ]
        assert {answer.status_code for answer in answers} <= {200, 415, 422}
        if rng.random() < 0.1:
            ok(client.delete(f"{S}/measurements?all=true"), 204)
    assert {len(kernel.signatures) for kernel in compiled.ENTRIES} == {1}
