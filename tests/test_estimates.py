"""States at other moments, grids, forecasts and predictions, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.calls import (
    CART,
    LEVEL,
    TREND,
    S,
    column,
    create,
    filtered,
    get,
    numbers,
    ok,
    paged,
    post,
    refused,
    timed,
)

TIMES, VALUES = np.array([0, 0.7, 2, 2, 5.5, 6, 9, 13, 14.2, 17]), np.sin(np.arange(10.0)) * 3
ROWS = {"columns": {"t": TIMES.tolist(), "y": VALUES.tolist()}}
WALK = {**LEVEL, "prior": {"mean": 0, "cov": 4}}
COUNTER = {
    **CART,
    "transition": [[1, 1], [0, 1]],
    "process_std": 0,
    "prior": {"mean": [0, 1], "std": 0},
}


def posterior(t, known_until):
    """The random walk as a Gaussian process."""
    times, values = TIMES[known_until >= TIMES], VALUES[known_until >= TIMES]
    between = 4 + 0.5 * np.minimum(t, times)
    weights = np.linalg.solve(
        4 + 0.5 * np.minimum.outer(times, times) + np.eye(len(times)), between
    )
    return weights @ values, np.sqrt(4 + 0.5 * t - weights @ between)


@pytest.mark.usefixtures("small_chunks")
def test_state_at_any_moment(client):
    newest = create(client, WALK, ROWS)["state"]
    for t in (0, 1, 2, 5.9, 13, 17, 100):
        state = get(client, "state", at=t)
        assert_allclose([state["mean"]["y"], state["std"]["y"]], posterior(t, t), atol=1e-12)
        assert (state["t"], state["count"]) == (t, (t >= TIMES).sum())
    assert get(client, "state", ahead="83s") == state
    assert get(client, "state", at=-1)["cov"] == [[4]]
    assert get(client, "state") == newest


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("smoothed", [False, True])
def test_history_on_a_grid(client, smoothed):
    create(client, WALK, ROWS)
    rows = paged(client, "history", every="2s", from_=-4, to=21, smoothed=smoothed, limit=3)
    assert column(rows, "t") == list(range(0, 21, 2))
    expected = [posterior(row["t"], np.inf if smoothed else row["t"]) for row in rows]
    assert_allclose([(row["y"], row["y_std"]) for row in rows], expected, atol=1e-12)
    assert column(get(client, "history", every=5)["rows"], "t") == [0, 5, 10, 15]


def test_forecast_and_predict(client):
    create(client, WALK, ROWS)
    rows = get(client, "forecast", steps=3, every="1m", level=0.9)["rows"]
    for row, t in zip(rows, (77, 137, 197), strict=True):
        mean, std = posterior(t, t)
        spread = np.hypot(std, 1)
        band = {
            "y_low": mean - 1.6448536269514722 * spread,
            "y_high": mean + 1.6448536269514722 * spread,
        }
        expected = {"t": t, "y": mean, "y_std": std, "y_expected": mean, "y_expected_std": spread}
        assert row == pytest.approx(expected | band)
    answer = ok(
        client.post(f"{S}/predict?level=0.9", json=[{"t": t, "y": 9} for t in (197, 77, 137)])
    )
    assert answer == {"ignored_columns": ["y"], "rows": [rows[2], rows[0], rows[1]]}
    assert "before the newest" in refused(client.post(f"{S}/predict", json={"t": 3}))


def test_what_is_undetermined_is_null(client):
    state = create(client, {**TREND, "channels": ["y", "z"]}, {"t": 0, "y": 3})["state"]
    assert state["mean"] == {"y": 3, "y_rate": None, "z": None, "z_rate": None}
    assert state["cov"] == [[1, None, None, None]] + [[None] * 4] * 3
    assert set(get(client, "forecast", steps=1)["rows"][0].values()) == {1, None}
    state = post(client, {"t": 4})["state"]
    assert (state["t"], state["last_measured"], state["log_likelihood"]) == (4, 0, 0)


def test_rates_are_per_time_unit(client):
    rows = [{"t": "2026-01-01T00:00Z", "y": 1}, {"t": "2026-01-01T00:30Z", "y": 4}]
    state = create(client, {**TREND, "time_unit": "1h", "measurement_std": 0}, rows)["state"]
    assert state["mean"] == pytest.approx({"y": 4, "y_rate": 6})
    assert state["std"]["y_rate"] == pytest.approx(0.3 * (0.5 / 3) ** 0.5)
    assert get(client, "forecast", steps=1)["rows"][0]["t"] == "2026-01-01T01:30:00Z"


def test_a_discrete_model_steps_once_for_each_distinct_time(client):
    create(client, COUNTER, [{"t": t} for t in (10, 10, 50, 51, 90)])
    assert column(get(client, "history")["rows"], "x") == [1, 1, 2, 3, 4]
    assert column(paged(client, "history", every=2, limit=1), "x") == [1, 3]
    assert column(ok(client.post(f"{S}/predict", json=[{}, {}]))["rows"], "x") == [5, 6]
    assert get(client, "state", at=70)["mean"]["x"] == 3
    assert get(client, "state", ahead=1000)["mean"]["x"] == 1004
    assert column(get(client, "forecast", steps=2, every=5)["rows"], "x") == [9, 14]
    assert "counts steps" in refused(client.get(f"{S}/state?ahead=10m"))
    assert "counts steps" in refused(client.get(f"{S}/state?ahead=1.5"))


def test_a_step_rounds_times_and_fills_gaps(client):
    create(client, {**COUNTER, "step": "10s"}, [{"t": t} for t in (9, 12, 48)])
    rows = get(client, "history")["rows"]
    assert [(row["t"], row["x"]) for row in rows] == [(10, 1), (10, 1), (50, 5)]
    assert column(get(client, "measurements")["rows"], "t") == [9, 12, 48]
    assert get(client, "history", from_=11, to=49)["rows"] == []
    assert paged(client, "history", from_=10, to=50, limit=1) == rows
    assert column(get(client, "history", every=2)["rows"], "x") == [1, 3, 5]
    assert get(client, "state", ahead=6) == get(client, "state", ahead="1m")
    assert post(client, {"y": None})["state"]["t"] == 60


def test_a_discrete_input_drives_the_step_into_its_row(client):
    create(client, {**COUNTER, "step": 1}, [{"t": 1, "u": 10}, {"t": 3.9, "y": None}])
    # The controller's row shares a step with the sensor's, and the missed steps held 10.
    assert post(client, {"t": 4.1, "u": 100})["state"]["mean"]["v"] == 131
    assert column(ok(client.post(f"{S}/predict", json=[{"u": 1}, {"u": None}]))["rows"], "v") == [
        132,
        133,
    ]


def test_a_continuous_input_holds_until_the_next(client):
    model = {"kind": "linear", "derivative": 0, "control": 1, "observation": 1, "process_std": 0}
    rows = [{"t": 0, "u0": 2, "y0": 0}, {"t": 3}, {"t": 5, "u0": -1}, {"t": 6}]
    answer = filtered(client, {**model, "measurement_std": 1}, rows)
    assert column(answer["rows"], "x0") == pytest.approx([0, 6, 10, 9])


def test_a_row_may_give_its_own_accuracy(client):
    state = create(client, LEVEL, [{"t": 0, "y": 0}, {"t": 0, "y": 5, "y_std": 0.5}])["state"]
    assert (state["mean"]["y"], state["cov"][0][0]) == pytest.approx((4, 0.2))


def test_filter_keeps_the_input_order_and_unused_columns(client):
    data = [{"t": 2, "y": 4, "note": "b", "n": 1}, {"t": 0, "y": 0, "note": {"a": 1}}]
    rows = filtered(client, LEVEL, data)["rows"]
    assert [(r["t"], r["note"], r["n"]) for r in rows] == [(2, "b", 1), (0, '{"a":1}', None)]
    assert column(rows, "y") == pytest.approx([8 / 3, 0])
    assert filtered(client, LEVEL, data, rows=False).keys() == {"state", "learned", "outliers"}
    clash = client.post("/v1/filter", json={**LEVEL, "data": {"y": 1, "outlier": 0}})
    assert "'outlier'" in refused(clash)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("most", [2, 4, 7, 50, 299])
@pytest.mark.parametrize("query", [{}, {"smoothed": True}, {"every": 0.5}])
def test_thinning_keeps_real_rows_and_the_extremes(client, query, most):
    values = [(t * 37 % 11) / 5 + 90 * (t == 123) - 70 * (t == 200) for t in range(300)]
    create(client, TREND, timed(values))
    whole = get(client, "history", **query)["rows"]
    page = get(client, "history", max_points=most, limit=10, **query)
    thin = page["rows"]
    assert (page["next"], thin[0], thin[-1]) == (None, whole[0], whole[-1])
    assert most // 4 <= len(thin) <= most
    assert thin == [row for row in whole if row in thin]
    for name in ["y_measured", "y"]["every" in query : (most > 2) + (most > 4)]:
        for extreme in (np.nanmin, np.nanmax):
            assert extreme(numbers(thin, name)) == extreme(numbers(whole, name))
