"""Columns of labels."""

import io

import numpy as np
import polars as pl
import pytest

from tests.calls import S, column, create, filtered, get, ok, post, refused, timed, upload

MODEL = {"kind": "categories", "channels": {"result": ["good", "scrap", 2, True, "unknown"]}}
CHANNELS = ["result_good", "result_scrap", "result_2", "result_true", "result_unknown"]


def stored_labels(client):
    rows = get(client, "measurements")["rows"]
    return [next((name[7:] for name in CHANNELS if row[name]), None) for row in rows]


@pytest.mark.parametrize("copies", [1, 9])
def test_spellings_of_a_label(client, copies):
    cells = ["good", " Scrap ", 2, "2.0", True, "on", 1, "unknown", "", None, "N/A"]
    create(client, MODEL, timed(cells * copies, name="Result"))
    meant = ["good", "scrap", "2", "2", "true", "true", "true", "unknown", None, None, None]
    assert stored_labels(client) == meant * copies


@pytest.mark.parametrize(
    ("cells", "meant"),
    [
        (pl.Series(["scrap", None], dtype=pl.Categorical), "scrap"),
        (pl.Series([2, None], dtype=pl.Float32), "2"),
        (pl.Series([True, None]), "true"),
    ],
)
def test_typed_columns(client, cells, meant):
    create(client, MODEL)
    pl.DataFrame({"t": [1, 2], "result": cells}).write_parquet(body := io.BytesIO())
    ok(upload(client, body.getvalue(), "application/vnd.apache.parquet"))
    assert stored_labels(client) == [meant, None]


@pytest.mark.parametrize("good", [1, 99])
def test_an_unknown_label_is_refused_or_skipped(client, good):
    create(client, MODEL)
    rows = timed(["good"] * good + ["scarp", "scarp"], name="result")
    detail = refused(client.post(f"{S}/measurements", json=rows))
    assert detail.startswith(f"Row {good + 1}, column 'result': 'scarp' is none of the labels")
    assert "Did you mean 'scrap'?" in detail
    assert post(client, rows, bad_values="skip")["bad_values"] == 2
    assert stored_labels(client) == ["good"] * good + [None, None]


def test_stored_readings_round_trip_and_outlast_reordered_labels(client):
    state = create(client, MODEL, timed(["good", "good", "scrap", None], name="result"))["state"]
    assert ok(upload(client, client.get(f"{S}/measurements?format=csv").content))["duplicates"] == 4
    reordered = MODEL | {"channels": {"result": MODEL["channels"]["result"][::-1]}}
    assert filtered(client, reordered, {"session": "s"})["state"]["mean"] == state["mean"]
    assert (
        ok(client.put(S, json=reordered, params={"replace": True}))["state"]["mean"]
        == state["mean"]
    )


def test_a_forecast_gives_each_labels_probability(client):
    model = MODEL | {"channels": {"result": ["good", "scrap"]}}
    model |= {"prior": {"mean": {"good": 0.5, "scrap": 0.5}, "weight": 2}}
    create(client, model, [{"t": 1, "result": "scrap"}, {"t": 2, "result_good": 97}])
    rows = get(client, "forecast", steps=1)["rows"]
    assert column(rows, "result_scrap_expected") == pytest.approx([0.02])


def test_a_label_and_its_channel_must_agree(client):
    create(client, MODEL, {"result": "good", "result_good": 1})
    detail = refused(client.post(f"{S}/measurements", json={"result": "good", "result_2": 1}))
    assert "'result', 'result_2' disagree" in detail


def test_a_file_of_labels_alone(client):
    create(client, MODEL | {"step": 1})
    ok(upload(client, "result\ngood\nscrap\n2\ngood\n"))
    assert stored_labels(client) == ["good", "scrap", "2", "good"]


def test_the_channels_that_labels_fill_count_as_cells(serve):
    with serve(max_cells=400) as client:
        create(client, MODEL | {"step": 1})
        assert "MAX_CELLS" in refused(upload(client, "result\n" + "good\n" * 99), 413)


RESULTS = {"kind": "categories", "step": 1, "channels": {"result": ["good", "scrap", "max"]}}


@pytest.mark.parametrize(
    "text",
    [
        "result,line\nscrap,A\ngood,1\nmax,2\n",
        "result,line\nscrap,a\ngood,off\nmax,a\n",
        "result,operator\nscrap,a\n\ngood,b\nmax,a\n",
        "Shift report\nresult,by\nScrap,a\ngood,b\nmax,c\n",
        "result;line\nscrap;a\nresult;line\ngood;b\nmax;c\n",
    ],
)
def test_labels_mark_the_rows_of_a_saved_file(client, text):
    create(client, RESULTS)
    ok(upload(client, text))
    rows = get(client, "measurements")["rows"]
    assert [[row[f"result_{k}"] for k in ("scrap", "good", "max")] for row in rows] == np.eye(
        3
    ).tolist()


def test_a_retry_counts_once_after_a_label_is_added(client):
    rows = [{"t": 1, "result": "good"}, {"t": 2, "result": "scrap"}]
    create(client, RESULTS | {"channels": {"result": ["good", "scrap"]}}, rows)
    ok(client.put(S, json=RESULTS, params={"replace": True}))
    answer = post(client, [*rows, {"t": 2, "result": "max"}])
    assert (answer["accepted"], answer["duplicates"]) == (1, 2)
