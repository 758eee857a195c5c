"""Readings that come again in other rows are all stored, and do not pass for a perfect sensor."""

import numpy as np
import pytest

from tests.calls import LEVEL, S, create, filtered, ok, post, table

BOTH = LEVEL | {"channels": ["y", "z"], "process_cov": None, "process_std": 1}
LEARNS = {"kind": "level", "channels": ["y"]}
T, (Y, Z) = np.arange(300), np.random.default_rng(0).normal(size=(2, 300))


@pytest.mark.parametrize("again", [{"z": Z}, {"y_std": abs(Z)}, {"reading_id": T}])
def test_different_rows_at_one_time_are_all_used(client, again):
    create(client, BOTH, table(t=T, y=Y))
    assert post(client, table(t=T, y=Y, **again))["accepted"] == len(T)


@pytest.mark.parametrize("copied", [T, T[100:], np.tile(T, 2)])
@pytest.mark.parametrize(
    "model", [LEARNS, LEARNS | {"kind": "trend"}, {"kind": "regression", "target": "y"}]
)
def test_copied_rows_teach_the_noise_that_they_were_drawn_with(client, model, copied):
    rows = np.r_[T, copied]
    learned = filtered(client, model, table(t=T[rows], y=Y[rows]))["learned"]
    assert learned["measurement_std"]["y"] == pytest.approx(Y.std(), rel=0.03)


def test_copies_are_told_among_a_few_true_repeats(client):
    data = table(t=np.r_[T, T, 5, 50], y=np.r_[Y, Y, Z[:2]])
    learned = filtered(client, LEARNS | {"hold": "1h"}, data)["learned"]
    assert learned["measurement_std"]["y"] == pytest.approx(Y.std(), rel=0.03)


def test_a_table_that_comes_again_with_another_channel_keeps_its_noise(client):
    create(client, LEARNS, whole := table(t=T, y=Y, z=Z))
    ok(client.put(S, json=LEARNS | {"channels": ["y", "z"]}, params={"replace": True}))
    post(client, whole)
    learned = ok(client.post(f"{S}/learn"))["learned"]
    assert learned["measurement_std"] == pytest.approx({"y": Y.std(), "z": Z.std()}, rel=0.03)


def test_coarse_readings_that_share_times_and_agree_by_chance_all_teach(client):
    learned = filtered(client, LEARNS, table(t=T // 10, y=Y.round()))["learned"]
    assert learned["measurement_std"]["y"] == pytest.approx(Y.round().std(), rel=0.05)


def test_equal_readings_at_other_inputs_are_no_copies(client):
    model = {"kind": "regression", "target": "y", "inputs": ["x"]}
    y = np.r_[Y[:20], np.repeat(Y[20:40] / 10, 14)]
    timed = filtered(client, model, table(t=np.r_[T[:20], 20 + T[:280] // 14], x=Z, y=y))
    apart = filtered(client, model, table(t=T, x=Z, y=y))
    assert timed["learned"]["measurement_std"] == pytest.approx(
        apart["learned"]["measurement_std"], rel=0.01
    )
