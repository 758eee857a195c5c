"""A switching model in a session: the invariant, folding, and what is refused."""

import numpy as np
import pytest

from estimators import compiled
from estimators.filters.protocol import Block, OverdueError, Record
from service.schemas.models import parse_spec
from tests.calls import (
    CART,
    LEVEL,
    TREND,
    S,
    create,
    eventually,
    filtered,
    get,
    ok,
    post,
    refused,
    timed,
)
from tests.nonlinear_models import WALK, without
from tests.test_switching import PARKED, VAN, switching, walk

DRIVE = [0, 0.3, -0.2, 0.1, 0, 2, 4, 6.5, 8, 10, 10.2, 9.9, 10, 10.1] * 3
CARTS = switching(keys={"step": 1}, smooth=CART, rough={**CART, "process_std": 2})


@pytest.mark.usefixtures("small_chunks")
def test_a_grid_changes_no_estimate(client):
    create(client, VAN, timed(DRIVE, gap=2))
    grid = {row["t"]: row for row in get(client, "history", every=0.25)["rows"]}
    for row in get(client, "history")["rows"]:
        assert grid[row["t"]].items() <= row.items()
    ahead = get(client, "state", ahead=30)
    assert (ahead["count"], ahead["last_measured"]) == (42, 82)


def test_every_question_is_answered_without_compiling(client):
    create(client, VAN | {"range": {"y": [-5, 50]}}, timed([*DRIVE, 999]))
    assert get(client, "state")["mean"]["y"] == pytest.approx(10, abs=1)
    assert len(get(client, "history", max_points=10)["rows"]) <= 10
    assert get(client, "state", at=8.5)["probabilities"]["moving"] > 0.8
    assert "outside its range" in " ".join(get(client, "diagnostics")["findings"])
    assert 0 < get(client, "crossing", above=15, horizon=60)["probability"] < 1
    assert 0 < get(client, "crossing", state="y_rate", below=-3, horizon=60)["probability"] < 1
    (row,) = ok(client.post(f"{S}/predict", json={"t": 50, "y_std": 2}))["rows"]
    assert row["y_low"] < 10 < row["y_high"]
    assert "no smoother" in refused(client.get(f"{S}/history?smoothed=true"))
    assert [len(kernel.signatures) for kernel in compiled.ENTRIES] == [1] * len(compiled.ENTRIES)


def test_a_fold_outlasts_the_model(client):
    def replaced(model):
        return ok(client.put(S, json=model, params={"replace": True}))["state"]

    before = create(client, VAN | {"retain": "50ms"}, timed(DRIVE[:9]))["state"]
    eventually(lambda: not get(client, "measurements")["rows"])
    swapped = replaced(switching(moving=TREND, parked=PARKED))
    for key in ("mean", "std", "probabilities", "log_likelihood", "count"):
        assert swapped[key] == pytest.approx(before[key], rel=1e-12)
    assert replaced(TREND)["mean"]["y"] == pytest.approx(before["mean"]["y"], rel=1e-12)
    grown = replaced(switching(np.eye(3).tolist(), parked=PARKED, moving=TREND, new=LEVEL))
    assert grown["probabilities"]["new"] == pytest.approx(1 / 3)
    assert grown["mean"] == pytest.approx(before["mean"], rel=1e-12)


def test_modes_start_from_the_fold_of_a_plain_model(client):
    before = create(client, TREND | {"retain": "50ms"}, timed(DRIVE[:5]))["state"]
    eventually(lambda: not get(client, "measurements")["rows"])
    state = ok(client.put(S, json=VAN, params={"replace": True}))["state"]
    np.testing.assert_allclose(state["cov"][0][0], before["cov"][0][0])
    assert state["mean"] == pytest.approx(before["mean"])


def test_the_order_of_modes_is_part_of_the_model(client):
    create(client, VAN)
    ok(client.put(S, json=VAN))
    refused(client.put(S, json=switching(moving=TREND, parked=PARKED)), 409)


def test_a_clock_that_the_modes_share_is_the_models(client):
    own = switching(a=walk(1, step="5s"), b=walk(2, step=5))
    assert create(client, own, [{"y": 1}, {"y": 2}])["state"]["t"] == 10
    assert ok(client.get(S))["model"] == own


def test_a_block_stops_when_its_patience_ends():
    built, rows = parse_spec(VAN).build(), 10_000
    block = Block(np.arange(rows), np.zeros((rows, 1)), np.empty((0, 1)), np.empty((rows, 0)))
    with pytest.raises(OverdueError):
        built.run(built.start(), block._replace(patience=1e-3), Record.OUTLIERS)


def beside(mode):
    return switching(a=LEVEL, b=mode)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (VAN | {"transition": [[0.9, 0.2], [0, 1]]}, "from 'parked' add up to 1.1"),
        (VAN | {"transition": [[1.5, -0.5], [0, 1]]}, "cannot be negative"),
        (VAN | {"transition": [[1]]}, "2 row(s)"),
        (VAN | {"transition": {"parked": {"parked": 1}}}, "from 'moving' add up to 0"),
        (VAN | {"transition": {"parkd": {}}}, "Did you mean 'parked'"),
        (VAN | {"prior": [0.5, 0.6]}, "add up to 1.1"),
        (VAN | {"modes": {}}, "at least 1"),
        (beside({"kind": "gps"}), "not 'gps'"),
        (beside({"kind": "regression", "target": "y"}), "not 'regression'"),
        (beside(VAN), "not 'switching'"),
        (beside(WALK | {"method": "particle"}), "ukf or ekf"),
        (switching(a=WALK, b=WALK | {"bounds": {"x": [0, 1]}}), "bounds are not"),
        (beside(3), "a mode is a model"),
        (beside(LEVEL | {"seasons": [{"period": 9}]}), "seasons cannot"),
        (beside(LEVEL | {"hold": 9}), "hold cannot"),
        (beside(LEVEL | {"retain": 9}), "beside modes"),
        (beside(LEVEL | {"range": {"y": [0, 1]}}), "beside modes"),
        (beside(LEVEL | {"outliers": "reject"}), "cannot reject"),
        (beside(LEVEL | {"channels": ["z"]}), "'b': Its channels are 'z'"),
        (beside(LEVEL | {"time_unit": "1h"}), "one time_unit"),
        (beside(LEVEL | {"step": 2}) | {"step": 1}, "one step"),
        (beside(LEVEL | {"measurement_std": [1, 2]}), "In the mode 'b'"),
        (beside({"kind": "trend", "channels": ["y"]}), "/v1/filter"),
        (beside(walk(1)), "Make every mode discrete"),
        (switching(a=CART, b=walk(1)), "Its inputs are none"),
        (switching(a=CART, b=CART | {"states": ["x", "x"]}), "two columns called 'x'"),
        (switching(a=CART, b=CART | {"states": ["x", "p_a"]}), "two columns called 'p_a'"),
        (CARTS | {"time_unit": 5}, "time_unit is for continuous"),
        (switching(**{f"m{i}": LEVEL for i in range(257)}), "257 modes"),
        (switching(**{f"m{i}": TREND for i in range(129)}), "258 states"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(client, model, words):
    assert words in refused(client.put(S, json=model))


def test_a_mode_may_be_formulas_with_angles(client):
    def turning(rate):
        return WALK | {
            "transition": {"x": f"x + {rate}"},
            "angles": ["x"],
            "process_std": 0.02,
            "measurement_std": 0.1,
        }

    def straight(rate):
        return walk(
            0.02, states=["x"], inputs=["u"], control=rate, measurement_std=0.1, prior=WALK["prior"]
        )

    angles = (
        np.cumsum([0.0] * 5 + [0.4] * 30 + [0.0] * 10)
        + np.random.default_rng(0).normal(size=45) / 10
    )
    ours = filtered(
        client, switching(still=turning(0), turning=turning(0.4)), timed(angles % (2 * np.pi))
    )
    data = [row | {"u": 1} for row in timed(angles)]
    theirs = filtered(client, switching(still=straight(0), turning=straight(0.4)), data)
    for row, plain in zip(ours["rows"], theirs["rows"], strict=True):
        plain["x"] = np.angle(np.exp(1j * plain["x"]))
        for name in ("x", "x_std", "p_turning", "y_z"):
            assert row[name] == pytest.approx(plain[name], abs=1e-9)


def test_forecasts_and_crossings_tell_of_the_same_futures(client):
    create(client, VAN, timed(np.random.default_rng(1).normal(size=100)))
    last = get(client, "forecast", steps=600)["rows"][-1]
    built = parse_spec(VAN).build()
    y = np.random.default_rng(1).normal(size=(100, 1))
    block = Block(np.arange(100) * 10**9, y, y[:0], np.empty((100, 0)))
    carry, rng = built.run(built.start(), block, Record.OUTLIERS)[0], np.random.default_rng(2)
    *_, (values, _) = built.sample(carry, np.array([1.0, 0, 0, 0]), np.ones(600), 4000, rng)
    assert values.std() == pytest.approx(last["y_std"], rel=0.1)


def test_modes_with_bounds_stop_there(client):
    tank = without(WALK, "transition") | {
        "bounds": {"x": [0, None]},
        "prior": {"mean": 5, "std": 1},
    }
    tank |= {"process_std": 0.001, "measurement_std": 0.1}
    modes = {
        "held": tank | {"derivative": {"x": 0}},
        "drained": tank | {"derivative": {"x": "-0.1*sqrt(x)"}},
    }
    create(client, switching(**modes), timed([5] * 30))
    assert get(client, "crossing", below=-0.1, horizon=600)["probability"] == 0
    for row in get(client, "forecast", every=60)["rows"]:
        assert 0 <= row["x_interval_low"] < row["x"] < row["x_interval_high"]
    assert post(client, {"t": 200, "y": 0})["state"]["mean"]["x"] < 0.1


def test_the_modes_share_one_time_limit(serve):
    swinging = without(WALK, "transition") | {"derivative": {"x": "sin(50*t)"}, "process_std": 0}
    with serve(max_seconds=0.2) as client:
        create(client, switching(a=swinging, b=swinging), {"t": 0, "y": 0, "y_std": 1e-3})
        # No one piece of this gap would be refused.
        assert "MAX_SECONDS" in refused(client.get(f"{S}/state?ahead=3000"))
