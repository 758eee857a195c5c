"""Regression sessions, against the batch posterior."""

import mpmath
import numpy as np
import pytest

from tests.calls import S, column, create, filtered, get, numbers, ok, post, refused, table

LINE = {"kind": "regression", "target": "y", "inputs": ["x"], "measurement_std": 0.5}


def posterior(design, y, std, prior=None):
    with mpmath.workdps(60):
        X = mpmath.matrix(design.tolist())
        precision, pull = X.T * X / std**2, X.T * mpmath.matrix(y.tolist()) / std**2
        if prior:
            precision += mpmath.eye(X.cols) / prior["std"] ** 2
            pull += mpmath.ones(X.cols, 1) * prior["mean"] / prior["std"] ** 2
        cov = precision**-1
        return np.array((cov * pull).tolist(), float)[:, 0], np.array(cov.tolist(), float)


@pytest.mark.parametrize("prior", [None, {"mean": 1, "std": 2}])
@pytest.mark.parametrize("order", ["shuffled", "sorted", "repeats first"])
@pytest.mark.parametrize("seed", range(3))
def test_a_static_session_is_the_batch_posterior_in_any_order(client, seed, order, prior):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=200) * 10 + 50, rng.normal(size=200) / 100
    if order == "sorted":
        a.sort()
    elif order == "repeats first":
        a[:20], b[:40] = a[0], 0
    design = np.column_stack(
        (a**0, a, b, a * a, a * b, b * b, np.sin(a * np.pi / 6), np.cos(a * np.pi / 6), np.log(a))
    )
    y = design @ rng.normal(size=9) + rng.normal(size=200) / 2
    model = {**LINE, "inputs": ["a", "b"], "degree": 2, "prior": prior}
    create(client, model | {"fourier": {"a": {"period": 12}}, "terms": ["log(a)"]})
    for rows in np.array_split(np.arange(200), 7):
        state = post(client, [{"a": a[k], "b": b[k], "y": y[k]} for k in rows])["state"]
    mean, cov = posterior(design, y, 0.5, prior)
    assert state["names"][:6] == ["intercept", "a", "b", "a^2", "a*b", "b^2"]
    # The design's condition number is 2e7, so the last digit of a term moves these by 4e-9.
    assert [*state["mean"].values()] == pytest.approx(mean, rel=1e-8)
    stds = np.sqrt(cov.diagonal())
    assert (abs(state["cov"] - cov) < 1e-8 * np.outer(stds, stds)).all()


def test_the_learned_noise_is_the_residual_standard_error(client):
    rng = np.random.default_rng(3)
    x = rng.normal(size=100)
    y = 2 + 3 * x + rng.normal(size=100)
    model = {**LINE, "measurement_std": "learn"}
    rows = [{"x": a, "y": b} for a, b in zip(x, y, strict=True)]
    assert create(client, model, rows[:5])["state"]["mean"] == {"intercept": None, "x": None}
    answer = post(client, rows[5:])
    (slope, intercept), (rss,), *_ = np.polyfit(x, y, 1, full=True)
    assert answer["learned"] == {
        "measurement_std": {"y": pytest.approx((rss / 98) ** 0.5, rel=1e-4)}
    }
    assert answer["state"]["mean"] == pytest.approx({"intercept": intercept, "x": slope})


def test_collinear_inputs_are_null_and_explained_but_still_predict(client):
    rows = [{"x": x, "z": 2 * x, "y": 1 + 3 * x} for x in (0.1, 0.7, 0.3, 1.9)]
    state = create(client, {**LINE, "inputs": ["x", "z"]}, rows)["state"]
    assert state["mean"] == {"intercept": pytest.approx(1), "x": None, "z": None}
    rows = ok(client.post(f"{S}/predict", json=[{"x": 2, "z": 4}, {"x": 2, "z": 0}]))["rows"]
    assert column(rows, "y_expected") == [pytest.approx(7), None]
    assert "'x', 'z'" in get(client, "diagnostics")["findings"][0]


def test_drift_holds_while_its_input_is_idle(client):
    model = {**LINE, "intercept": False, "process_std": 0.05, "measurement_std": 0.1}
    rows = [{"x": 1, "y": 2}] * 20 + [{"x": 0, "y": 0}] * 20_000 + [{"x": 1, "y": 3}] * 200
    history = filtered(client, model, rows)["rows"]
    assert np.isfinite(numbers(history, "x_std")).all()
    assert column(history, "x")[:20_020] == pytest.approx([2] * 20_020)
    assert history[20_019]["x_std"] ** 2 - history[19]["x_std"] ** 2 == pytest.approx(50)
    assert history[-1]["x"] == pytest.approx(3)


def test_drift_can_be_learned(client):
    rng = np.random.default_rng(4)
    x, slope = rng.normal(size=3000), np.cumsum(rng.normal(size=3000)) / 20
    data = {"columns": {"x": x.tolist(), "y": (1 + slope * x + rng.normal(size=3000) / 2).tolist()}}
    found = filtered(client, {**LINE, "process_std": {"x": "learn"}}, data, rows=False)["learned"]
    assert found == {"process_std": {"intercept": 0, "x": pytest.approx(0.05, rel=0.15)}}


@pytest.mark.parametrize("unit", [None, "1h"])
def test_untimed_rows_are_predicted_from_the_current_coefficients(client, unit):
    rows = [{"t": t, "x": t, "y": 2 * t + t % 2} for t in range(9)]
    state = create(client, {**LINE, "process_std": 1, "time_unit": unit}, rows)["state"]
    rows = ok(client.post(f"{S}/predict", json=[{"x": 20}, {"x": None}, {"x": -3}]))["rows"]
    for row, terms in ((rows[0], np.array([1, 20])), (rows[2], np.array([1, -3]))):
        assert row["y_expected"] == pytest.approx(terms @ [*state["mean"].values()])
        assert row["y_curve_std"] ** 2 == pytest.approx(terms @ state["cov"] @ terms)
        assert row["y_expected_std"] ** 2 == pytest.approx(row["y_curve_std"] ** 2 + 0.25)
    assert (rows[1]["y_expected"], rows[1]["y_curve_std"]) == (None, None)


@pytest.mark.usefixtures("small_chunks")
def test_lags_and_time_as_terms(client):
    x, t = np.random.default_rng(5).normal(size=40), 1.7e9 + 3600.0 * np.arange(40)
    y = 4 * np.roll(x, 2) + 3 * np.sin(t * np.pi / 43200)
    model = {**LINE, "inputs": [], "lags": {"x": [2]}, "fourier": {"t": {"period": "1d"}}}
    data = {"columns": {"t": t.tolist(), "x": x.tolist(), "y": y.tolist()}}
    state = create(client, model | {"time_unit": 1}, data)["state"]
    exact = {"intercept": 0, "t_sin1": 3, "t_cos1": 0, "x_lag2": 4}
    assert state["mean"] == pytest.approx(exact, abs=1e-8)
    assert get(client, "history", every="30m")["rows"][-1]["x_lag2"] == state["mean"]["x_lag2"]
    rows = ok(client.post(f"{S}/predict", json=[{"x": 9}, {"x": 5}, {"x": 1}]))["rows"]
    wave = 3 * np.sin(t[-1] * np.pi / 43200)
    assert column(rows, "y_expected") == pytest.approx(4 * np.append(x[-2:], 9) + wave)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"inputs": ["y"]}, "cannot explain itself"),
        ({"degree": 300}, "over the limit"),
        ({"terms": ["__import__('os')"]}, "not a formula"),
        ({"inputs": ["t"]}, "two columns called 't'"),
        ({"hold": 5}, "not for a regression"),
        ({"degree": 70, "process_std": "learn"}, "ESTIMAND_MAX_LEARNED"),
    ],
)
def test_wrong_keys_are_explained(client, keys, message):
    assert message in refused(client.put(S, json={**LINE, **keys}))


def test_a_line_through_a_curve_learns_the_same_noise_in_any_order(client):
    rng, x = np.random.default_rng(6), np.linspace(0, 10, 2000)
    y = x * x + rng.normal(size=2000) / 40
    rss = np.polyfit(x, y, 1, full=True)[1][0]
    for order in (np.arange(2000), rng.permutation(2000)):
        data = {"columns": {"x": x[order].tolist(), "y": y[order].tolist()}}
        found = filtered(client, {**LINE, "measurement_std": None}, data, rows=False)["learned"]
        assert found["measurement_std"]["y"] == pytest.approx((rss / 1998) ** 0.5, rel=1e-3)


@pytest.mark.parametrize(
    ("centre", "reach", "degree"),
    [(101325, 100, 3), (2020, 5, 4), (9e5, 1, 2), (300, 0.01, 2), (0.5, 1e-3, 4), (1e-4, 1e-6, 3)],
)
def test_powers_of_an_input_far_from_zero_keep_their_digits(client, centre, reach, degree):
    rng = np.random.default_rng(0)
    u, y = rng.uniform(-1, 1, 60), rng.normal(size=60)
    model = {"kind": "regression", "target": "y", "inputs": ["x"], "degree": degree}
    create(client, model | {"measurement_std": 1}, table(x=centre + reach * u, y=y))

    (row,) = ok(client.post(f"{S}/predict", json={"x": centre + reach / 2}))["rows"]

    weights = np.vander([0.5], degree + 1) @ np.linalg.pinv(np.vander(u, degree + 1))
    assert row["y_expected"] == pytest.approx((weights @ y).item(), abs=1e-6)
    assert row["y_curve_std"] == pytest.approx(np.linalg.norm(weights), rel=1e-6)


@pytest.mark.parametrize(("centre", "reach", "degree"), [(2020, 5, 3), (300, 0.01, 2)])
def test_nearly_collinear_terms_keep_honest_error_bars(client, centre, reach, degree):
    rng = np.random.default_rng(0)
    u, y = rng.uniform(-1, 1, 60), rng.normal(size=60)
    model = {"kind": "regression", "target": "y", "terms": [f"x^{k + 1}" for k in range(degree)]}
    create(client, model | {"measurement_std": 1}, table(x=centre + reach * u, y=y))

    (row,) = ok(client.post(f"{S}/predict", json={"x": centre + reach / 2}))["rows"]

    weights = np.vander([0.5], degree + 1) @ np.linalg.pinv(np.vander(u, degree + 1))
    assert row["y_expected"] == pytest.approx((weights @ y).item(), abs=0.01 * row["y_curve_std"])
    assert row["y_curve_std"] == pytest.approx(np.linalg.norm(weights), rel=0.01)
