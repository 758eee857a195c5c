"""Learning the noise: its accuracy, its robustness, and when a session does it."""

import threading

import numpy as np
import pytest
from scipy import optimize

from benchmarks import signals
from benchmarks.signals import LEVEL, TREND, score
from service.sessions import learning
from tests.calls import (
    CART,
    S,
    column,
    create,
    eventually,
    filtered,
    filtered_file,
    get,
    numbers,
    ok,
    post,
    refused,
    timed,
)


def learned(client):
    return ok(client.get(S))["learned"]


def noisy(count, std=1.0, seed=0, start=0):
    return timed((20 + std * np.random.default_rng(seed).normal(size=count)).tolist(), start=start)


def assert_invariant(client):
    session = ok(client.get(S))
    again = filtered(client, session["model"] | (session["learned"] or {}), {"session": "s"})
    assert (again["state"], again["learned"]) == (session["state"], None)
    assert again["rows"] == get(client, "history", limit=10**6)["rows"]


def test_the_nile_has_the_published_variances(client, public_data):
    model = {"kind": "level", "channels": ["volume"]}
    found = filtered_file(client, model, public_data / "nile.csv")["learned"]
    assert found["measurement_std"]["volume"] ** 2 == pytest.approx(15099, rel=5e-4)
    assert found["process_std"]["volume"] ** 2 == pytest.approx(1469.1, rel=5e-4)


def dense_optimum(y, diffuse, covariances):
    """The variances of greatest restricted likelihood, from the joint Gaussian of all readings."""
    blind = np.linalg.svd(diffuse)[0][:, diffuse.shape[1] :]
    y, covariances = blind.T @ y, np.array([blind.T @ cov @ blind for cov in covariances])

    def cost(logs):
        cov = np.tensordot(np.exp(logs), covariances, 1)
        return np.linalg.slogdet(cov)[1] + y @ np.linalg.solve(cov, y)

    options = {"xatol": 1e-5, "fatol": 1e-9, "maxiter": 5000}
    start = np.full(len(covariances), -2.0)
    return np.exp(optimize.minimize(cost, start, method="Nelder-Mead", options=options).x)


@pytest.mark.parametrize("seed", range(3))
def test_a_trend_at_uneven_times_has_the_dense_optimum(client, seed):
    rng = np.random.default_rng(seed)
    signal = signals.ramp(rng, signals.times(rng, 150, True), 0.2)
    t = signal.t - signal.t[0]
    early, late = np.minimum.outer(t, t), np.maximum.outer(t, t)
    glide = early**2 * (3 * late - early) / 6
    q, r = dense_optimum(signal.y, np.vander(t, 2), [glide, np.eye(150)])
    found = filtered(client, {**TREND, "damping": "none"}, signal.data)["learned"]
    assert found == {
        "measurement_std": {"y": pytest.approx(r**0.5, rel=1e-3)},
        "process_std": {"y": pytest.approx(q**0.5, rel=1e-3)},
    }


def test_a_linear_model_with_two_sensors_has_the_dense_optimum(client):
    rng, steps = np.random.default_rng(1), np.arange(100)
    reach = np.tril(0.9 ** (steps[:, None] - steps))
    x = reach @ rng.normal(size=100)
    a, b = x + 0.7 * rng.normal(size=100), 2 * x + 3 * rng.normal(size=100)
    seen = np.vstack((reach, 2 * reach))
    own = [np.diag(np.repeat(which, 100)) for which in ([1.0, 0], [0, 1.0])]
    best = dense_optimum(np.append(a, b), seen[:, :1], [seen @ seen.T, *own]) ** 0.5
    model = {"kind": "linear", "transition": 0.9, "observation": [[1], [2]]}
    found = filtered(client, model, {"columns": {"y0": a.tolist(), "y1": b.tolist()}})["learned"]
    ours = [found["process_std"]["x0"], *found["measurement_std"].values()]
    assert ours == pytest.approx(best, rel=2e-3)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e9])
@pytest.mark.parametrize("uneven", [False, True])
@pytest.mark.parametrize("make", [signals.level, signals.ramp, signals.seasons])
def test_the_band_is_honest_and_the_error_near_the_least(client, make, uneven, scale):
    rng = np.random.default_rng(int(np.log10(scale)) + 6)
    plain = make(rng, signals.times(rng, 4000, uneven))
    signal, spiked = plain.scaled(scale), signals.with_spikes(rng, plain).scaled(scale)
    error, coverage = score(filtered(client, signal.model, signal.data)["rows"], signal.truth)
    knowing = filtered(client, signal.model | signal.noise, signal.data)
    assert 0.9 < coverage < 0.99
    assert error < 1.1 * score(knowing["rows"], signal.truth)[0]
    assert score(filtered(client, signal.model, spiked.data)["rows"], signal.truth)[0] < 1.2 * error


@pytest.mark.parametrize("model", [LEVEL, TREND])
@pytest.mark.parametrize("make", [signals.level, signals.quantised, signals.square_wave])
def test_units_and_offset_do_not_matter(client, make, model):
    signal = make(np.random.default_rng(2), np.arange(1500.0))
    plain = filtered(client, model, signal.data)["rows"]
    for scale, offset, unit in [(1e-6, 0, "1h"), (1.8, 32, "1ms"), (1e9, -1e14, "1d")]:
        rows = filtered(client, {**model, "time_unit": unit}, signal.scaled(scale, offset).data)
        rows, stds = rows["rows"], numbers(plain, "y_std")
        assert numbers(rows, "y_std") / scale == pytest.approx(stds, rel=2e-3)
        assert (abs((numbers(rows, "y") - offset) / scale - numbers(plain, "y")) < stds / 100).all()


@pytest.mark.parametrize(
    ("make", "most"),
    [
        (signals.quantised, 0.13),
        (signals.square_wave, 1.0),
        (signals.triangle, 0.9),
        (signals.stuck, 0.3),
        (signals.heavy_tails, 0.5),
        (signals.bursts, 1.2),
    ],
)
def test_hard_signals(client, make, most):
    signal = make(np.random.default_rng(3), np.arange(4000.0))
    error, coverage = score(filtered(client, signal.model, signal.data)["rows"], signal.truth)
    assert error < most
    assert coverage > 0.9


def test_the_estimate_never_loses_a_failing_machine(client, public_data):
    path = public_data / "sensors/nab/machine_temperature_system_failure.csv"
    rows = filtered_file(client, {"kind": "level", "channels": ["value"]}, path)["rows"]
    misses = abs(numbers(rows, "value") - numbers(rows, "value_measured"))
    assert (misses < 10 * numbers(rows, "value_std")).all()


def test_flat_data_does_not_learn_zero_noise(client):
    assert filtered(client, {**LEVEL, "resolution": 1e-30}, timed([5] * 9))["state"]["mean"] == {
        "y": 5
    }
    create(client, {**LEVEL, "resolution": 0.5}, timed([21.5] * 200))
    assert learned(client)["measurement_std"]["y"] ** 2 >= 0.5**2 / 12 * (1 - 1e-12)
    assert post(client, {"t": 200, "y": 22.0})["outliers"] == 0


def test_a_constant_is_reported_until_there_is_something_to_learn(client):
    state = create(client, TREND, timed([0.1] * 300))["state"]
    assert (state["mean"], state["std"]["y"]) == ({"y": 0.1, "y_rate": None}, None)
    for row in noisy(30, start=300):
        post(client, row)
    assert 0.3 < learned(client)["measurement_std"]["y"] < 3


def test_the_first_readings_are_followed_and_all_else_is_null(client):
    create(client, TREND)
    for count, row in enumerate(noisy(8), 1):
        answer = post(client, row, rows=True)
        state, (history,) = answer["state"], answer["rows"]
        if count < 8:
            assert state["mean"] == {"y": pytest.approx(row["y"]), "y_rate": None}
            assert {*state["std"].values(), *state["cov"][0], state["log_likelihood"]} == {None}
            assert [history[name] for name in ("y_std", "y_expected", "y_z")] == [None] * 3
            assert learned(client) is None
    assert answer["learned"] == learned(client)
    assert history["y_std"] == state["std"]["y"] > 0
    assert_invariant(client)


def test_names_are_learned_one_by_one(client):
    rng = np.random.default_rng(4)
    data = {"t": list(range(400)), "y": rng.normal(size=400).tolist()}
    data["z"] = (100 * rng.normal(size=400)).tolist()
    model = {**LEVEL, "channels": ["y", "z", "dead"], "process_std": 0}
    answer = create(client, {**model, "measurement_std": {"y": 3, "z": "learn"}}, {"columns": data})
    spread = pytest.approx(np.std(data["z"], ddof=1), rel=1e-4)
    assert answer["learned"] == {"measurement_std": {"y": 3, "z": spread}}
    assert answer["state"]["std"] == {
        "y": pytest.approx(3 / 20),
        "z": pytest.approx(answer["learned"]["measurement_std"]["z"] / 20),
        "dead": None,
    }
    assert_invariant(client)
    post(client, [{"t": 400 + k, "dead": k * 7 % 5 + k / 9} for k in range(8)])
    assert learned(client)["measurement_std"].keys() == {"y", "z", "dead"}


def test_damping_is_learned_where_a_rate_keeps_coming_back(client):
    rng, rate = np.random.default_rng(5), np.zeros(80_000)
    for step, kick in enumerate(rng.normal(size=79_999) * 0.1**0.5):
        rate[step + 1] = rate[step] * (1 - 0.1 / 20) + kick
    y = np.cumsum(rate + 3)[::10] / 10 + rng.normal(size=8000)
    create(client, TREND, timed(y.tolist()))
    found = learned(client)
    assert found["damping"]["y"] == pytest.approx(20, rel=0.25)
    assert found["process_std"]["y"] == pytest.approx(1, rel=0.1)
    assert_invariant(client)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    "model",
    [
        TREND,
        {**LEVEL, "hold": 4, "range": {"y": [18.5, 30]}},
        {**LEVEL, "channels": {"x": ["y", "z"]}, "seasons": [{"period": 9, "harmonics": 1}]},
        {key: value for key, value in CART.items() if not key.endswith("_std")},
        {"kind": "regression", "target": "y", "inputs": ["u"], "lags": {"y": [2]}},
    ],
)
def test_the_invariant_holds_through_late_rows_and_restarts(serve, model):
    rng = np.random.default_rng(6)
    rows = [row | {"z": row["y"] + rng.normal(), "u": rng.normal()} for row in noisy(90)]
    rows = [row | {"y": 50} if row["t"] in (20, 40, 41, 42, 43) else row for row in rows]
    rows.sort(key=lambda row: row["t"] + rng.normal() * 3)
    for start in range(0, 90, 30):
        with serve() as client:
            client.put(S, json=model)
            for row in rows[start : start + 30]:
                post(client, row)
            assert learned(client) is not None
            assert_invariant(client)


def test_an_upload_learns_what_filtering_does(client):
    signal = signals.level(np.random.default_rng(7), np.arange(40_000.0))
    answer = create(client, LEVEL, signal.data)
    assert answer["learned"] == filtered(client, LEVEL, signal.data, rows=False)["learned"]
    newest = {name: values[-16_384:] for name, values in signal.data["columns"].items()}
    assert answer["learned"] == filtered(client, LEVEL, {"columns": newest}, rows=False)["learned"]


def test_a_steady_signal_is_learned_again_only_as_it_doubles(client):
    create(client, LEVEL)
    lessons = [row["t"] + 1 for row in noisy(600) if "learned" in post(client, row)]
    assert lessons == [8, 16, 32, 64, 128, 256, 512]


@pytest.mark.parametrize("std", [0.02, 1.6, 10])
@pytest.mark.parametrize("batch", [1, 100])
def test_a_change_of_noise_is_learned_long_before_the_doubling(client, std, batch):
    create(client, LEVEL, noisy(1100))
    rows = noisy(400, std, 1, 1100)
    for start in range(0, 400, batch):
        post(client, rows[start : start + batch])
    assert learned(client)["measurement_std"]["y"] == pytest.approx(std, rel=0.25)
    assert_invariant(client)


def test_replays_stay_linear_when_the_noise_never_settles(client, monkeypatch):
    replayed, adopt = [], learning.adopt

    def counting(snapshot, write, found):
        replayed.append(snapshot.session.count * (found.replay is not None))
        return adopt(snapshot, write, found)

    monkeypatch.setattr(learning, "adopt", counting)
    monkeypatch.setattr(learning, "_SHORT", 1)
    create(client, LEVEL)
    for k in range(400):
        post(client, noisy(50, 10.0 ** (k // 4 % 2), k, 50 * k))
    assert 10 * 20_000 < sum(replayed) < 68 * 20_000


@pytest.mark.usefixtures("small_chunks")
def test_a_long_history_learns_while_posts_go_on(client, monkeypatch):
    before = create(client, LEVEL, noisy(100))["learned"]
    studied, resume, study = threading.Event(), threading.Event(), learning.study

    def slow(*arguments, **options):
        found = study(*arguments, **options)
        studied.set()
        assert resume.wait(20)
        return found

    monkeypatch.setattr(learning, "study", slow)
    monkeypatch.setattr(learning, "_SHORT", 0)
    for start in (100, 150):
        post(client, noisy(50, 1.2, start, start))
    assert studied.wait(20)
    post(client, [{"t": 77.5, "y": 21}, {"t": 300, "y": 19}])
    ok(client.delete(f"{S}/measurements", params={"from": 60, "to": 62}), 204)
    assert learned(client) == before
    resume.set()
    eventually(lambda: learned(client) != before)
    assert get(client, "state")["count"] == 199
    assert_invariant(client)


def test_learning_on_request(client):
    create(client, LEVEL, noisy(300) + noisy(300, 5, 1, 300))
    for span, std in [({"to": 299}, 1), ({"from": 300}, 5)]:
        answer = ok(client.post(f"{S}/learn", params=span))
        assert answer == ok(client.get(S))
        assert answer["learned"]["measurement_std"]["y"] == pytest.approx(std, rel=0.12)
        assert_invariant(client)
    assert "too little" in refused(client.post(f"{S}/learn", params={"to": 3}))
    whole = filtered(client, LEVEL, {"session": "s"}, rows=False)["learned"]
    assert ok(client.post(f"{S}/learn"))["learned"] == whole


def test_replacing_and_deleting_learn_afresh(client):
    create(client, LEVEL, noisy(100, 50) + noisy(60, 1, 1, 100))
    replaced = ok(client.put(S, json=TREND, params={"replace": True}))
    assert replaced["learned"] == filtered(client, TREND, {"session": "s"})["learned"]
    ok(client.delete(f"{S}/measurements", params={"to": 99}), 204)
    assert learned(client)["measurement_std"]["y"] == pytest.approx(1, rel=0.3)
    ok(client.delete(f"{S}/measurements", params={"all": True}), 204)
    assert learned(client) is None


def test_groups_learn_and_run_on_their_own(client):
    rows = [row | {"Device": "a"} for row in noisy(60)]
    rows += [row | {"Device": 7} for row in noisy(60, 9, 1)] + [{"t": 0, "y": 1, "Device": "new"}]
    rows.sort(key=lambda row: -row["t"])
    answer = filtered(client, LEVEL, rows, by="device", smoothed=True)
    assert column(answer["rows"], "y_measured") == column(rows, "y")
    for key in ("a", 7, "new"):
        alone = filtered(
            client, LEVEL, [row for row in rows if row["Device"] == key], smoothed=True
        )
        assert answer["state"][str(key)] == alone["state"]
        assert answer["learned"][str(key)] == alone["learned"]
        own = [row for row in answer["rows"] if str(row["Device"]) == str(key)]
        assert column(own, "y") == column(alone["rows"], "y")
    for by, data, message in [
        ("site", rows, "free columns"),
        ("Device", [*rows, {"t": 1}], "Row 122"),
    ]:
        assert message in refused(client.post(f"/v1/filter?by={by}", json={**LEVEL, "data": data}))


@pytest.mark.parametrize("together", [2, 50, 200])
def test_readings_that_share_a_time_teach_the_same_noise(client, together):
    answer = create(client, LEVEL, [row | {"t": row["t"] // together} for row in noisy(2000)])
    assert answer["learned"]["measurement_std"]["y"] == pytest.approx(1, rel=0.05)
    assert answer["state"]["mean"]["y"] == pytest.approx(20, abs=0.2)
    assert get(client, "diagnostics")["findings"] == []


@pytest.mark.parametrize("slope", [1, 2, 7])
def test_a_rounded_ramp_has_its_resolution(client, slope):
    y = np.rint(slope * np.arange(600) + 0.3 * np.random.default_rng(8).normal(size=600))
    answer = create(client, TREND, timed(y.tolist()))
    assert (answer["learned"]["resolution"], answer["outliers"]) == ({"y": 1}, 0)
    assert answer["learned"]["measurement_std"]["y"] == pytest.approx(0.3, abs=0.05)


def test_a_frequent_error_code_is_no_noise(client):
    rows = [row | {"y": -127} if row["t"] % 7 in (2, 3) else row for row in noisy(700, 0.1)]
    answer = create(client, LEVEL, rows)
    assert answer["state"]["mean"]["y"] == pytest.approx(20, abs=0.03)
    assert "give a range" in get(client, "diagnostics")["findings"][0]


def test_deleted_readings_stop_teaching(client):
    create(client, LEVEL, noisy(300, 200) + noisy(700, 0.1, 1, 300))
    ok(client.delete(f"{S}/measurements", params={"to": 299}), 204)
    assert learned(client) == filtered(client, LEVEL, {"session": "s"})["learned"]


def test_silence_under_hold_teaches_that_the_changes_are_real(client):
    rng = np.random.default_rng(9)
    times, values = np.cumsum(rng.uniform(600, 9000, 60)), rng.choice([16, 18, 19.5, 21], 60)
    rows = [{"t": t, "y": y} for t, y in zip(times.tolist(), [*values[:-1], 22], strict=True)]
    create(client, {**LEVEL, "hold": "24h"}, rows)
    state = get(client, "state", ahead="3h")
    assert state["mean"]["y"] == pytest.approx(22, abs=0.1)


def test_a_state_that_only_an_unheard_channel_reads_goes_on_waiting(client):
    model = {"kind": "linear", "transition": np.eye(3).tolist(), "observation": np.eye(3).tolist()}
    model |= {"channels": ["y", "flat", "dead"], "prior": {"mean": 0, "std": 100}}
    state = create(client, model, [row | {"flat": 5} for row in noisy(100)])["state"]
    assert state["mean"] == {"x0": pytest.approx(20, abs=0.5), "x1": 5, "x2": None}
    assert [std is None for std in state["std"].values()] == [False, True, True]
    assert "noise of 'flat'" in get(client, "diagnostics")["findings"][0]
    assert_invariant(client)
