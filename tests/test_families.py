"""What sessions promise, for every kind of model: its reference example, and some variants."""

import json
import random
from pathlib import Path

import pytest

from estimators import compiled
from service.schemas.models import KINDS, parse_spec
from tests.calls import CART, S, create, eventually, filtered, get, ok, post, refused
from tests.nonlinear_models import WALK, without
from tests.test_contract import ODD
from tests.test_switching import switching

MODELS = {kind: spec.model_json_schema()["examples"][0] for kind, spec in KINDS.items()}
CURVED = WALK | {
    "states": ["x", "k"],
    "inputs": ["u"],
    "prior": {"mean": [1, 0.5], "std": [1, 0.2]},
}
CURVED |= {
    "transition": {"x": "k*x + sin(u + t) + q", "k": "k"},
    "observation": {"y": "f(x)", "z": "x"},
}
CURVED |= {
    "tables": {"f": {"x": [0, 1, 4], "y": [0, 2, 5]}},
    "noises": {"q": {"std": 1}},
    "process_std": 0,
}
FLOWING = without(CURVED, "transition") | {"derivative": {"x": "u - k^2*x - x^3/9 + q", "k": 0}}
SAMPLED = {"method": "particle", "particles": 203, "seed": 3}
MODELS |= {
    "ekf": CURVED | {"method": "ekf", "step": 1, "bounds": {"x": [0, 4]}, "outliers": "reject"},
    "ukf": CURVED | {"angles": ["x"], "range": {"y": [0, 4]}},
    "held": FLOWING | {"hold": 4, "bounds": {"k": [0, None]}},
    "particle": CURVED | SAMPLED | {"step": 1, "bounds": {"x": [0, 4]}},
    "flowing particle": FLOWING | SAMPLED,
    "stepped switching": switching(keys={"step": 1}, smooth=CART, rough={**CART, "process_std": 2}),
    "curved switching": switching(calm=CURVED, wild=CURVED | {"process_std": [2, 0]}),
    "stepped hmm": MODELS["hmm"] | {"step": 1},
    "labelled hmm": MODELS["hmm"]
    | {"emissions": {"y": {"labels": [1, "x"], "probabilities": [[1, 0], [0.5, 0.5]]}}},
    "labels": {
        "kind": "categories",
        "channels": {"y": [1, "x"]},
        "prior": {"mean": 0.5, "weight": 1},
    },
    "fading gaussian": MODELS["gaussian"] | {"half_life": 20, "prior": {"mean": 1, "std": 1}},
    "exposed rate": {"kind": "rate", "channels": ["y"], "exposure": "u", "half_life": 20},
}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def readings(rng, model, start=0):
    """Small whole numbers, which every kind takes, in the order in which a session uses them."""
    names = parse_spec(model).names()
    cells = [[None, *range(6)]] * len(names.channels) + [[1, 2, 3]] * len(names.inputs)
    rows = {(start + rng.randrange(90), *map(rng.choice, cells)) for _ in range(60)}
    ordered = sorted(rows, key=lambda row: [(cell is None, cell) for cell in row])
    return [dict(zip(("t", *names.channels, *names.inputs), row, strict=True)) for row in ordered]


def as_learned(client):
    session = ok(client.get(S))
    return session["model"] | (session["learned"] or {})


@every_model
def test_lateness_retries_and_restarts_change_no_bit(serve, model):
    rng = random.Random(0)
    rows, smoothing = readings(rng, model), [False, True][: 1 + parse_spec(model).smooths]
    shuffled = rng.sample(rows, len(rows))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("service.sessions.engine._CHUNK_LEAST", 5)
        patch.setattr("service.sessions.engine._CHUNK_MOST", 5)
        with serve() as client:
            create(client, model, shuffled[:20])
        with serve() as client:
            for row in shuffled[15:]:
                post(client, row)
            ok(client.post(f"{S}/learn"))
            model = as_learned(client)
            state = get(client, "state")
            histories = [get(client, "history", smoothed=way)["rows"] for way in smoothing]
    with serve() as client:
        for way, history in zip(smoothing, histories, strict=True):
            whole = filtered(client, model, rows, smoothed=way)
            assert (state, history) == (whole["state"], whole["rows"])


@every_model
def test_every_question_has_an_answer_and_changes_nothing(client, model):
    rows = readings(random.Random(1), model)
    state = create(client, model, rows)["state"]
    ahead = get(client, "state", ahead=4)
    assert (ahead["count"], ahead["t"]) == (len(rows), state["t"] + 4)
    (row,) = get(client, "forecast", steps=1, every=4)["rows"]
    assert {name: row[name] for name in ahead["names"]} == pytest.approx(ahead["mean"], rel=1e-12)
    assert get(client, "state", at=state["t"]) == state
    assert len(get(client, "history", max_points=12)["rows"]) <= 12
    assert get(client, "history", every=3)["rows"]
    assert len(ok(client.post(f"{S}/predict", json=[{"t": 100}, {"t": 102}]))["rows"]) == 2
    level = {"above": 6} if state["names"] else {}
    assert 0 <= get(client, "crossing", horizon=5, **level)["probability"] <= 1
    assert get(client, "diagnostics")["channels"].keys() == set(parse_spec(model).names().channels)
    assert get(client, "state") == state
    assert {len(kernel.signatures) for kernel in compiled.ENTRIES} == {1}


@every_model
def test_nothing_looks_past_the_last_time(client, model):
    state = create(client, model, readings(random.Random(1), model, 1_700_000_000))["state"]
    level, far = "&above=1e9" if state["names"] else "", 8_000_000_000
    for read in (f"state?ahead={far}", f"forecast?every={far}", f"crossing?horizon={far}{level}"):
        assert "2260" in refused(client.get(f"{S}/{read}"))


@every_model
def test_folding_changes_no_estimate(serve, model):
    rng = random.Random(2)
    early, late = readings(rng, model), readings(rng, model, 90)[:8]
    with serve() as client:
        create(client, model | {"retain": "20ms"}, early)
        eventually(lambda: not get(client, "measurements")["rows"])
    with serve() as client:
        state = post(client, late)["state"]
        expected = filtered(client, as_learned(client), early + late)["state"]
    for part in ("mean", "std", "probabilities", "log_likelihood", "count"):
        assert state.get(part) == pytest.approx(expected.get(part), abs=1e-7)


@pytest.mark.parametrize("first", [*KINDS, "particle"])
def test_any_kind_can_follow_any_other_after_a_fold(client, first):
    rows = readings(random.Random(3), MODELS[first])
    create(client, MODELS[first] | {"retain": "20ms"}, rows)
    eventually(lambda: not get(client, "measurements")["rows"])
    for place, model in enumerate(MODELS.values(), 1):
        ok(client.put(S, json=model, params={"replace": True}))
        assert post(client, {"t": 100 + place})["state"]["count"] == len(rows) + place


SEED, ROUNDS = 2, 60
READS = [
    "history?smoothed=true&max_points=6",
    "history?every=20000000&limit=9",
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
        key = rng.choice([name for name in value if name != "kind"] or ["step"])
        return value | {key: spoiled(rng, value.get(key))}
    if isinstance(value, list) and rng.random() < 0.7:
        return [spoiled(rng, value[0]), *value[1:]]
    return rng.choice(ODD)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@every_model
def test_odd_models_and_rows_never_fail(serve, model):
    rng, plain = random.Random(SEED), [0, 1, 3, 1e15, 1e150, -1e150, 1e-300]
    names = parse_spec(model).names()
    columns = [*names.channels, *names.inputs, f"{names.channels[0]}_std"]
    with serve(max_seconds=0.1) as client:
        create(client, model)
        for _ in range(ROUNDS):
            row = {name: rng.choice(rng.choice([ODD, plain, [1], [2]])) for name in columns}
            row["t"] = rng.choice([*rng.sample(range(50), 6), rng.random() * 1e-8, -9.1e9, 1e9])
            changed = spoiled(rng, model) if rng.random() < 0.8 else model
            answers = [
                client.put(S, json=changed, params={"replace": True}),
                client.post(f"{S}/measurements?bad_values=skip", json=row),
                client.get(f"{S}/{rng.choice(READS)}"),
            ]
            assert {answer.status_code for answer in answers} <= {200, 415, 422}
            if rng.random() < 0.1:
                ok(client.delete(f"{S}/measurements?all=true"), 204)


FOLDS = (Path(__file__).parent / "formats" / "folds.jsonl").read_text().splitlines()


@pytest.mark.parametrize("line", FOLDS, ids=range(len(FOLDS)))
def test_folds_that_users_have_stored_still_open(line):
    """Each line has the estimate that was folded. Add lines, and change none."""
    model, fold, expected = json.loads(line).values()
    built = parse_spec(model).build()
    mean, _, cov, likelihood, extra, _ = built.describe(built.load(fold))
    assert [*mean, *cov.ravel(), *extra, likelihood] == pytest.approx(expected, abs=1e-12)
