"""`/v1/filter?max_points=`, against a session's thinned history."""

import numpy as np
import pytest

from tests.calls import LEVEL, column, create, filtered, get, ok, refused


def spiky(seed, device):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=300) + 50 * (np.arange(300) % 70 == 69)
    rows = [{"t": t // 2, "y": y, "device": device} for t, y in enumerate(values.tolist())]
    return [row | {"reading_id": f"{device}{n}", "note": n} for n, row in enumerate(rows)]


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("smoothed", [False, True])
def test_each_group_is_thinned_as_its_history_is(client, smoothed):
    groups = {"a": spiky(1, "a"), "b": spiky(2, "b")}
    data = [{}, *np.random.default_rng(0).permutation(groups["a"] + groups["b"]).tolist()]

    whole = filtered(client, LEVEL, data, by="device", smoothed=smoothed)
    thin = filtered(client, LEVEL, data, by="device", smoothed=smoothed, max_points=30)

    assert thin["rows"] == [row for row in whole["rows"] if row in thin["rows"]]
    assert thin | {"rows": None} == whole | {"rows": None}
    assert thin["outliers"] == sum(column(whole["rows"], "outlier")) >= 8
    for device, rows in groups.items():
        create(client, LEVEL, rows)
        history = get(client, "history", smoothed=smoothed, max_points=30)["rows"]
        ok(client.delete("/v1/sessions/s"), 204)
        own = [{k: row[k] for k in history[0]} for row in thin["rows"] if row["device"] == device]
        assert sorted(own, key=lambda row: (row["t"], row["y_measured"])) == history


def test_only_the_thinned_rows_count_against_the_limit(serve):
    with serve(max_cells=2000) as client:
        rows = spiky(1, "a")
        assert "MAX_CELLS" in refused(client.post("/v1/filter", json=LEVEL | {"data": rows}))
        assert len(filtered(client, LEVEL, rows, max_points=20)["rows"]) <= 20
