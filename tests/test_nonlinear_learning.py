"""Learning the noise of formulas."""

import numpy as np
import pytest

from service.schemas import nonlinear
from tests.calls import S, create, filtered, get, numbers, ok, post, refused, timed
from tests.nonlinear_models import PENDULUM, WALK, swing, without

UNTOLD = without(PENDULUM, "process_std", "measurement_std")


@pytest.mark.parametrize("method", ["ekf", "ukf"])
def test_a_pendulums_noise_is_learned(client, method):
    truth, y = swing(np.random.default_rng(1), 3000)
    answers = [
        filtered(client, model | {"method": method}, timed(y)) for model in (UNTOLD, PENDULUM)
    ]
    learned = answers[0]["learned"]
    assert learned["measurement_std"]["y"] == pytest.approx(0.1, rel=0.05)
    assert learned["process_std"]["w"] == pytest.approx(0.03, rel=0.3)
    ours, best = (np.std(numbers(answer["rows"], "a") - truth[:, 0]) for answer in answers)
    assert ours < 1.03 * best
    pasted = filtered(client, UNTOLD | {"method": method} | learned, timed(y))
    assert pasted["rows"] == answers[0]["rows"]


def test_linear_formulas_learn_the_niles_published_noise(client, public_data):
    volumes = np.loadtxt(public_data / "nile.csv", delimiter=",", skiprows=1)[:, 1]
    model = without(WALK, "process_std", "measurement_std") | {"prior": {"mean": 1000, "std": 1e5}}
    learned = filtered(client, model | {"observation": {"y": "max(x, x)"}}, timed(volumes))[
        "learned"
    ]
    assert learned["measurement_std"]["y"] ** 2 == pytest.approx(15099, rel=2e-3)
    assert learned["process_std"]["x"] ** 2 == pytest.approx(1469.1, rel=5e-3)


def test_a_noise_in_the_formulas_is_learned_and_pastes(client):
    rng = np.random.default_rng(2)
    y = np.exp(np.cumsum(0.02 * rng.normal(size=4000))) + 0.01 * rng.normal(size=4000)
    model = without(WALK, "process_std", "measurement_std") | {"prior": {"mean": 1, "std": 0.1}}
    model |= {"transition": {"x": "x*exp(q)"}, "noises": {"q": {}}}
    answer = create(client, model, timed(y))
    assert answer["learned"].keys() == {"measurement_std", "noises"}
    assert answer["learned"]["noises"]["q"]["std"] == pytest.approx(0.02, rel=0.06)
    assert filtered(client, model | answer["learned"], timed(y))["state"] == answer["state"]


def test_until_then_only_states_that_are_read_plainly_have_a_value(client):
    state = create(
        client, UNTOLD | {"observation": {"y": "sin(a)", "z": "w"}}, {"y": 0.5, "z": 0.2}
    )["state"]
    assert (state["mean"], state["std"]) == ({"a": None, "w": 0.2}, {"a": None, "w": None})
    assert "not enough to learn" in get(client, "diagnostics")["findings"][0]


def test_a_sensor_that_has_never_reported_does_not_hold_up_the_rest(client):
    model = UNTOLD | {"states": ["a", "w", "b"], "observation": {"y": "sin(a)", "z": "b^3"}}
    model |= {
        "transition": UNTOLD["transition"] | {"b": "b"},
        "prior": {"mean": [0.7, 0, 0], "std": 0.1},
    }
    std = filtered(client, model, timed(swing(np.random.default_rng(3), 200)[1]))["state"]["std"]
    assert 0 < std["a"] < 0.06
    assert std["b"] is None


def test_the_newest_readings_are_learned_from_where_the_state_then_was(client, monkeypatch):
    """From its prior, the filter could not tell which turn the wheel is on."""
    monkeypatch.setattr(nonlinear, "WINDOW", 600)
    rng = np.random.default_rng(4)
    x = np.cumsum(0.1 + 0.02 * rng.normal(size=3000))
    y = np.sin(x) + x / 5 + rng.normal(size=3000) * np.repeat([0.02, 0.06], [2000, 1000])
    model = without(WALK, "process_std", "measurement_std") | {"prior": {"mean": 0, "std": 0.1}}
    model |= {"transition": {"x": "x + 0.1"}, "observation": {"y": "sin(x) + x/5"}}
    learned = create(client, model, timed(y))["learned"]
    assert learned["measurement_std"]["y"] == pytest.approx(0.06, rel=0.1)
    assert learned["process_std"]["x"] == pytest.approx(0.02, rel=0.3)


def test_live_error_bars_are_honest(client):
    rng, inside = np.random.default_rng(5), []
    for run in range(6):
        create(client, UNTOLD, path=(path := f"{S}{run}"))
        for (angle, _), y in zip(*swing(rng, 250), strict=True):
            state = post(client, {"y": y}, path)["state"]
            if state["std"]["a"] is not None:
                inside.append(abs(state["mean"]["a"] - angle) < 1.96 * state["std"]["a"])
    assert len(inside) > 1400
    assert np.mean(inside) > 0.88


def test_a_formula_that_fails_whatever_the_noise_says_so(client):
    create(client, without(WALK, "process_std") | {"observation": {"y": "sqrt(x - 50)"}})
    rows = timed(np.arange(20) % 7 * 1.0)
    assert "observation.y" in refused(client.post(f"{S}/measurements", json=rows))
    assert ok(client.get(S))["state"]["count"] == 0


def test_a_bad_row_from_before_learning_costs_no_later_ones(client):
    model = without(WALK, "process_std") | {"inputs": ["u"], "observation": {"y": "x*log(u)"}}
    create(client, model, {"y": 1})
    for y in np.random.default_rng(6).normal(size=20):
        post(client, {"y": y, "u": 3})
    message = refused(client.post(f"{S}/learn"))
    assert "At time 1, the formula observation.y" in message
    assert "can be deleted" in message
    ok(client.delete(f"{S}/measurements?to=1"), 204)
    assert get(client, "state")["std"]["x"] > 0
