"""Sessions that carry a fit on, and fits of a session's readings."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.calls import (
    LEVEL,
    F,
    S,
    create,
    eventually,
    filtered,
    fitted,
    get,
    numbers,
    ok,
    post,
    predicted,
    refused,
    table,
    timed,
    vector,
)

LINE = {"kind": "linear", "target": "y", "inputs": ["x"]}
DESIGNS = {
    "line": {},
    "mean": {"degree": 0},
    "cross terms": {"inputs": ["x", "z"], "degree": 3},
    "no intercept": {"inputs": ["x", "z"], "degree": 2, "intercept": False},
    "unix time": {"inputs": ["t"], "degree": 4},
    "dates": {"inputs": ["day"], "degree": 2, "fourier": {"day": {"period": "7s"}}},
    "lags": {"lags": {"y": [1, 3], "z": [2]}, "terms": ["sqrt(z)"]},
    "collinear at first": {"inputs": ["x", "late", "z"]},
    "collinear throughout": {"inputs": ["x", "double", "z"]},
    "prior": {"method": "bayes", "degree": 2, "prior": {"mean": 1, "std": [2, 0.1, 0]}},
}


def rows(design, part=slice(None)):
    rng = np.random.default_rng(2)
    x, z, seconds = rng.normal(20, 3, 60), rng.uniform(1, 2, 60), 1_700_000_000 + np.arange(60)
    columns = {"x": x, "z": z, "y": 3 + x / 2 + z + rng.normal(0, 0.3, 60), "double": 2 * x}
    columns["late"] = np.where(np.arange(60) < 35, 1.8 * x + 32, rng.normal(68, 5, 60))
    dated = "day" in design.get("inputs", ())
    columns |= {"day": seconds.astype("datetime64[s]").astype(str)} if dated else {"t": seconds}
    return table(**{name: column[part] for name, column in columns.items()})


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_half_a_fit_carried_on_is_the_whole_fit(serve, design):
    spec = LINE | {"measurement_std": 0.3} | design
    with serve() as client:
        half = fitted(client, spec, rows(design, slice(30)))
        state = ok(client.put(S, json={"fit": "f"}), 201)["state"]
        assert_allclose(vector(state, "std"), vector(half, "std"), rtol=1e-9, atol=1e-12)
        ok(client.put(S, json={"fit": "f"}))
        ok(client.delete(F), 204)
        post(client, rows(design, slice(30, 45)))
    with serve() as client:
        state = post(client, rows(design, slice(45, 59)))["state"]
        whole = fitted(client, spec, rows(design, slice(59)))
        assert_allclose(vector(state, "mean"), vector(whole, "mean"), rtol=1e-8)
        sizes = np.outer(*[vector(whole, "std") + (vector(whole, "mean") == 1)] * 2)
        assert_allclose(*(np.array(own["cov"], float) / sizes for own in (state, whole)), atol=1e-8)
        wanted = predicted(client, rows(design))["rows"][-1]
        found = ok(client.post(f"{S}/predict", json=rows(design, slice(59, 60))))["rows"][0]
        for key in ("y_expected", "y_expected_std", "y_curve_std", "y_low"):
            assert found[key] == pytest.approx(wanted[key], rel=1e-9)
        again = filtered(client, ok(client.get(S))["model"], {"session": "s"}, smoothed=True)
        assert again["state"] == state
        first = [again["rows"][0][{"t": "t_slope"}.get(name, name)] for name in state["names"]]
        assert_allclose(np.array(first, float), vector(state, "mean"), rtol=1e-6)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("first", [0, 1, 3])
@pytest.mark.parametrize("degree", [2, 4])
def test_a_polynomial_in_unix_time_keeps_its_precision_in_a_session(client, first, degree):
    u = np.arange(0, 70, 10)
    x, y = 1.8e9 + u, 4 + 0.5 * u + 0.02 * u * u
    spec = LINE | {"degree": degree, "measurement_std": 0.1}
    if first:
        fitted(client, spec, table(x=x[:first], y=y[:first]))
    create(client, {"fit": "f"} if first else spec | {"kind": "regression"}, [{"x": 5}] * 12)
    state = post(client, table(x=x[first:], y=y[first:]))["state"]
    ahead = ok(client.post(f"{S}/predict", json={"x": 1.8e9 + 100}))["rows"][0]
    assert ahead["y_expected"] == pytest.approx(254, rel=1e-9)
    whole = fitted(client, spec, table(x=x, y=y))
    assert_allclose(vector(state, "std"), vector(whole, "std"), rtol=1e-8)
    assert (abs(vector(state, "mean") - vector(whole, "mean")) < 1e-8 * vector(whole, "std")).all()
    smoothed = get(client, "history", smoothed=True)["rows"][0]
    assert smoothed["x_std"] == pytest.approx(state["std"]["x"])


def test_such_a_session_learns_its_noise_and_keeps_its_centre_in_a_fold(serve):
    x, spec = 1.8e9 + np.arange(300), LINE | {"degree": 2}
    y = 0.02 * (x - 1.8e9) ** 2 + np.random.default_rng(0).normal(size=300)
    with serve() as client:
        create(client, spec | {"kind": "regression", "retain": "50ms"}, table(x=x[:250], y=y[:250]))
        noise = ok(client.get(S))["learned"]["measurement_std"]["y"]
        peer = np.polynomial.Polynomial.fit(x[:250], y[:250], 2)
        assert noise == pytest.approx(np.std((y - peer(x))[:250], ddof=3), rel=0.01)
        eventually(lambda: not get(client, "measurements")["rows"])
    with serve() as client:
        post(client, table(x=x[250:], y=y[250:]))
        ahead = ok(client.post(f"{S}/predict", json={"x": 1.8e9 + 400}))["rows"][0]
        assert ahead["y_expected"] == pytest.approx(
            np.polynomial.Polynomial.fit(x, y, 2)(1.8e9 + 400)
        )


def test_an_estimated_noise_carries_on(client):
    noise = fitted(client, LINE, rows({}, slice(30)))["residual_std"]
    state = create(client, {"fit": "f"}, rows({}, slice(30, 60)))["state"]
    whole = fitted(client, LINE | {"measurement_std": noise}, rows({}))
    assert_allclose(state["cov"], whole["cov"])
    assert_allclose(vector(state, "mean"), vector(whole, "mean"))


@pytest.mark.parametrize("method", [{}, {"method": "bayes", "prior": {"mean": 0, "std": 1}}])
@pytest.mark.parametrize(
    "keys", [{"process_std": 0.01}, {"process_std": {"x": 0.1}, "time_unit": 9}]
)
def test_other_keys_override(client, method, keys):
    half, keys = fitted(client, LINE | method, rows({}, slice(30))), keys | {"measurement_std": 0.5}
    state = create(client, {"fit": "f", **keys}, rest := rows({}, slice(30, 60)))["state"]
    prior = {"mean": half["mean"], "cov": half["cov"]}
    plain = filtered(client, LINE | {"kind": "regression", "prior": prior} | keys, rest)["state"]
    assert_allclose(vector(state, "mean"), vector(plain, "mean"))
    assert_allclose(state["cov"], plain["cov"])
    assert state["log_likelihood"] == pytest.approx(plain["log_likelihood"])


def test_drift_can_be_learned(client):
    fitted(client, LINE, rows({}, slice(30)))
    state = create(client, {"fit": "f", "process_std": "learn"}, rows({}, slice(30, 60)))["state"]
    assert ok(client.get(S))["learned"].keys() == {"process_std"}
    assert abs(state["mean"]["x"] - 0.5) < 3 * state["std"]["x"] < 0.2


@pytest.mark.parametrize("first", [{"fit": "f"}, LINE | {"kind": "regression"}])
def test_a_fold_outlasts_a_change_of_basis(client, first):
    spec, keys = LINE | {"measurement_std": 0.3}, {"measurement_std": 0.3, "retain": "50ms"}
    fitted(client, spec, rows({}, slice(20)))
    create(client, first | keys, rows({}, slice(20 if "fit" in first else 0, 40)))
    eventually(lambda: not get(client, "measurements")["rows"])
    fitted(client, spec, rows({}, slice(5)))
    ok(client.put(S, json={"fit": "f"}, params={"replace": True}))
    state = post(client, rows({}, slice(40, 60)))["state"]
    assert_allclose(state["cov"], fitted(client, spec, rows({}))["cov"])


@pytest.mark.parametrize(
    "columns",
    [
        {"t": 1.7e12 + np.arange(4)},
        {"t (min)": range(4)},
        {"t": range(4), "day": ["2026-01-01"] * 4},
    ],
)
def test_a_time_that_a_session_would_read_otherwise_is_refused(client, columns):
    inputs = [name.split()[0] for name in columns]
    fitted(client, LINE | {"inputs": inputs}, table(**columns, y=[1, 2, 4, 5]))
    assert "time" in refused(client.put(S, json={"fit": "f"}))


def test_what_cannot_carry_on_is_explained(client):
    assert "no fit 'f'" in refused(client.put(S, json={"fit": "f"}), 404)
    fitted(client, LINE | {"target": ["y", "z"]}, rows({}))
    assert "one of 'y', 'z'" in refused(client.put(S, json={"fit": "f"}))
    assert "'degree'" in refused(client.put(S, json={"fit": "f", "target": "z", "degree": 2}))
    model = ok(client.put(S, json={"fit": "f", "target": "z"}), 201)["model"]
    for change in ({"mean": [1]}, {"centre": []}, {"names": []}, {"directions": [[1, 1]] * 3}):
        assert "start" in refused(client.put(S, json=model | {"start": model["start"] | change}))
    fitted(client, LINE, rows({}, slice(2)))
    assert "measurement_std" in refused(client.put(S, json={"fit": "f"}))
    fitted(client, LINE | {"method": "total"}, rows({}))
    assert "total" in refused(client.put(S, json={"fit": "f"}))


@pytest.mark.parametrize("start", [0.5, "2026-03-04T05:06:07Z"])
def test_a_sessions_readings_are_a_table(client, start):
    readings = timed([1, 3, 5.5, 7], gap=10, start=0.5)
    if isinstance(start, str):
        readings = [row | {"t": start.replace(":07", f":{k}7")} for k, row in enumerate(readings)]
    create(client, LEVEL, readings)
    answer = fitted(client, LINE | {"inputs": ["t"]}, {"session": "s"})
    assert answer["mean"]["t"] == pytest.approx(0.205)
    assert numbers(predicted(client, readings[:1])["rows"], "y_expected") == pytest.approx([1.05])
    refused(client.post("/v1/fits", json=LINE | {"data": {"session": "other"}}), 404)
