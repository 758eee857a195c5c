"""A table that is posted again with other columns does not count its readings twice."""

import numpy as np
import pytest

from tests.calls import LEVEL, S, create, filtered, get, ok, post, refused, table

BOTH = LEVEL | {"channels": ["y", "z"], "process_cov": None, "process_std": 1}
T, (Y, Z) = np.arange(20), np.random.default_rng(0).normal(size=(2, 20))


@pytest.mark.parametrize(
    ("first", "again"),
    [
        ({}, {"z": Z}),
        ({"z": Z}, {}),
        ({}, {"y_std": abs(Z)}),
        ({"reading_id": T}, {"reading_id": T, "z": Z}),
    ],
)
def test_repeated_readings_beside_other_columns_are_refused(client, first, again):
    state = create(client, BOTH, table(t=T, y=Y, **first))["state"]
    response = client.post(f"{S}/measurements", json=table(t=T, y=Y, **again))
    assert "readings of 'y'" in refused(response)
    assert get(client, "state") == state


def test_a_new_channel_is_filled_in_by_its_column_alone(client):
    create(client, LEVEL, whole := table(t=T, y=Y, z=Z))
    ok(client.put(S, json=BOTH, params={"replace": True}))
    refused(client.post(f"{S}/measurements", json=whole))
    state, wanted = post(client, table(t=T, z=Z))["state"], filtered(client, BOTH, whole)["state"]
    assert state["mean"] == pytest.approx(wanted["mean"])
    assert state["std"] == pytest.approx(wanted["std"])


@pytest.mark.parametrize(
    "rows",
    [
        table(t=T, y=Y.round(), z=Z),
        table(t=T, y=Y, z=Z, reading_id=T),
        table(t=np.tile(T, 2), y=np.tile(Y, 2)),
    ],
)
def test_separate_readings_at_stored_times_are_all_used(client, rows):
    create(client, BOTH, table(t=T, y=Y))
    assert post(client, rows)["accepted"] == 20
