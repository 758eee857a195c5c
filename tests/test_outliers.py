"""Rejecting outliers, recovering from it, and sensors that disagree."""

import numpy as np
import pytest

from tests.calls import S, column, create, filtered, get, numbers, post, refused, timed

LEVEL = {"kind": "level", "channels": ["y"], "measurement_std": 0.1, "process_cov": 1e-6}
TREND = {**LEVEL, "kind": "trend", "process_cov": 1e-8}
PROBES = {**LEVEL, "channels": {"y": ["a", "b"]}}


def run(client, model, values, **params):
    return filtered(client, model, timed(values), **params)["rows"]


@pytest.mark.parametrize("model", [LEVEL, TREND])
def test_a_lone_spike_moves_nothing_but_widens_the_error_while_in_doubt(client, model):
    before = (20 + np.random.default_rng(0).normal(size=30) / 10).tolist()
    rows, without = (run(client, model, [*before, odd, 20]) for odd in (35, None))
    assert column(rows, "y") == column(without, "y")
    assert column(rows, "outlier") == [False] * 30 + [True, False]
    assert rows[30]["y_std"] == pytest.approx(7.5, rel=0.01)
    assert rows[31]["y_std"] == without[31]["y_std"]
    smoothed, plain = (run(client, model, [*before, odd, 20], smoothed=True) for odd in (35, None))
    assert column(smoothed, "y_std") == column(plain, "y_std")
    create(client, model, timed([*before, 35]))
    assert get(client, "forecast", steps=1)["rows"][0]["y_high"] > 34


def test_keep_uses_what_it_flags(client):
    rows = run(client, {**LEVEL, "process_cov": 0, "outliers": "keep"}, [20] * 9 + [35])
    assert (rows[-1]["y"], rows[-1]["outlier"]) == (pytest.approx(21.5), True)


@pytest.mark.parametrize("model", [LEVEL, TREND])
def test_the_third_in_a_row_restarts_with_no_false_rate(client, model):
    values = [20] * 30 + [35] * 30
    rows = run(client, model, values)
    assert column(rows, "y") == pytest.approx([20] * 32 + [35] * 28)
    assert rows[32]["y_std"] == pytest.approx(0.1, rel=1e-3)
    smoothed = run(client, model, values, smoothed=True)
    assert column(smoothed, "y")[:30] + column(smoothed, "y")[32:] == pytest.approx(
        values[:58][:30] + [35] * 28
    )
    assert max(abs(row.get("y_rate") or 0) for row in rows + smoothed) < 1e-6


@pytest.mark.parametrize(("model", "within"), [(LEVEL, 3), (TREND, 5)])
def test_a_wild_first_reading_does_not_lock_the_gate(client, model, within):
    rows = run(client, model, [900] + [20] * 30)
    assert column(rows, "y")[within:] == pytest.approx([20] * (31 - within), abs=1e-3)


def test_a_sudden_ramp_is_caught_up_with(client):
    truth = np.maximum(np.arange(200.0) - 100, 0) * 3
    rows = run(client, TREND, truth.tolist())
    assert column(rows, "y")[110:] == pytest.approx(truth[110:], abs=0.01)
    assert rows[-1]["y_rate"] == pytest.approx(3, rel=1e-3)


def test_a_signal_that_has_shown_that_it_jumps_is_followed_at_once(client):
    values = [level for level in (0, 50, 10, 70, 30, 90) for _ in range(20)]
    means = numbers(run(client, LEVEL, values), "y")
    assert np.flatnonzero(abs(means - values) > 0.01).tolist() == [20, 21, 40, 41, 60, 61]


def test_a_return_from_a_burst_is_followed_at_once_and_proves_no_jumps(client):
    values = ([20] * 20 + [80] * 3) * 5 + [20] * 20 + [80]
    means = numbers(run(client, LEVEL, values), "y")
    assert np.flatnonzero(means > 21).tolist() == [22, 45, 68, 91, 114]


def test_readings_out_of_range_are_stored_and_flagged_but_never_used(client):
    answer = create(
        client, {**LEVEL, "range": {"y": [-40, 60]}}, timed([-127] * 5 + [20] + [85] * 9)
    )
    assert (answer["accepted"], answer["outliers"]) == (15, 14)
    assert (answer["state"]["mean"]["y"], answer["state"]["std"]["y"] < 0.11) == (20, True)
    assert column(get(client, "measurements")["rows"], "y")[::5] == [-127, 20, 85]
    for span, message in [({"y": [1, 0]}, "lowest, highest"), ({"z": [0, 1]}, "unknown name")]:
        assert message in refused(client.put(f"{S}2", json={**LEVEL, "range": span}))


def probes(pairs, apart=False):
    if apart:
        return [
            {"t": t + k / 2, "ab"[k]: y} for t, pair in enumerate(pairs) for k, y in enumerate(pair)
        ]
    return [{"t": t, **dict(zip("abc", pair, strict=False))} for t, pair in enumerate(pairs)]


def test_two_sensors_are_averaged(client):
    state = filtered(client, PROBES, probes([(20, 20.2)]))["state"]
    assert (state["mean"]["y"], state["cov"][0][0]) == pytest.approx((20.1, 0.005))


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("stuck", [0, 1])
@pytest.mark.parametrize("noise", [PROBES, {"kind": "level", "channels": PROBES["channels"]}])
def test_a_stuck_probe_stays_rejected_and_is_named(client, noise, stuck, apart):
    pairs = 20 + np.random.default_rng(1).normal(size=(400, 2)) / 10
    pairs[100:, stuck], pairs[300, 1 - stuck] = 85, 50
    create(client, noise, probes(pairs.tolist(), apart))
    rows = get(client, "history")["rows"]
    assert column(rows, "y")[20:] == pytest.approx([20] * (len(rows) - 20), abs=0.1)
    assert rows[-1]["y_std"] < 0.1
    findings = get(client, "diagnostics")["findings"]
    assert f"'{'ab'[stuck]}' disagrees" in findings[0]
    assert f"'{'ab'[1 - stuck]}'" not in " ".join(findings)


def test_a_long_gap_does_not_let_the_dissenter_back_in(client):
    create(client, PROBES, probes([(20, 20)] * 10 + [(85, 20)] * 10))
    assert post(client, {"t": 1e9, "a": 85, "b": 21})["state"]["mean"]["y"] == pytest.approx(
        21, abs=0.01
    )


@pytest.mark.parametrize("apart", [False, True])
def test_probes_that_move_together_are_followed(client, apart):
    rows = filtered(client, PROBES, probes([(20, 20)] * 20 + [(35, 35)] * 4, apart))["rows"]
    assert column(rows, "y")[-2:] == pytest.approx([35, 35])
    assert not rows[-1]["outlier"]


def test_two_probes_outvote_a_third(client):
    model = {**LEVEL, "channels": {"y": ["a", "b", "c"]}}
    readings = [(85, 20, 20)] * 10 + [(20, 20, 20)] * 10 + [(20, 35, 35)] * 30
    means = column(filtered(client, model, probes(readings))["rows"], "y")
    assert means == pytest.approx([20] * 22 + [35] * 28)


def test_a_slow_probe_overrules_a_move_that_only_a_fast_one_made(client):
    rows = [{"t": t, "a": 85 if t > 45 else 20, "b": None if t % 20 else 20} for t in range(200)]
    assert column(filtered(client, PROBES, rows)["rows"], "y")[60:] == pytest.approx([20] * 140)


def test_a_probe_is_followed_once_its_rival_has_gone_silent(client):
    rows = probes([(20, 20)] * 10 + [(35, 20)] * 5 + [(35, None)] * 20)
    assert filtered(client, PROBES, rows)["state"]["mean"]["y"] == pytest.approx(35)


def test_spikes_that_share_a_time_with_good_readings_are_no_move(client):
    rows = [
        {"t": t, "y": y} for t in range(5) for y in [20] * 6 + [70, 71, 72, 73] + [-9] * 4 * (t > 0)
    ]
    state = filtered(client, LEVEL, rows)["state"]
    assert (state["mean"]["y"], state["std"]["y"] < 0.1) == (20, True)


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("rise", [1, 300])
def test_a_probe_that_freezes_at_a_likely_value_loses_its_vote(client, rise, apart):
    truth = 20 + 10 * np.clip((np.arange(700) - 200) / rise, 0, 1)
    pairs = truth[:, None] + np.random.default_rng(2).normal(size=(700, 2)) / 10
    pairs[100:, 1] = pairs[99, 1]
    model = {"kind": "level", "channels": PROBES["channels"]}
    state = create(client, model, probes(pairs.tolist(), apart))["state"]
    assert state["mean"]["y"] == pytest.approx(30, abs=0.2)
    findings = " ".join(get(client, "diagnostics")["findings"])
    assert "'b' looks stuck" in findings
    assert "'a' disagrees" not in findings
