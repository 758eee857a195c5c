"""Classifiers as things in the service: storing, tables in and out, decisions and odd requests."""

import io
import json
import random

import numpy as np
import polars as pl
import pytest

from service.schemas.classifiers.kinds import CLASSIFIER_KINDS
from tests.calls import TREND, column, create, ok, refused, table, upload
from tests.classifiers import (
    KINDS,
    C,
    classified,
    in_process,  # noqa: F401
    put,
    put_file,
    stored,
)
from tests.stores import FORMATS, on_both_stores, restore
from tests.test_contract import ODD
from tests.test_odd_fits import odd_table

LDA = {"kind": "lda", "target": "y"}
X, Y = [0.5, 1, 2.5, 3, 4.5, 2, 4, 5.5, 6, 7], ["well"] * 5 + ["sick"] * 5
DATA = table(x=X, y=Y)
CSV = pl.DataFrame(DATA["columns"]).write_csv()
LOSS = {"sick": {"treat": 0, "wait": 9}, "well": {"treat": 1, "wait": 0}}
CLASSIFY = f"{C}/classify"


@on_both_stores
def test_a_classifier_is_stored_once_apart_from_fits_and_outlasts_a_restart(serve):
    with serve() as client:
        first = ok(client.put(C, json=LDA | {"data": DATA}), 201)
        assert ok(put_file(client, LDA, CSV, replace=False)) == first
        renamed = CSV.replace("sick", "ill")
        assert "replace=true" in refused(put_file(client, LDA, renamed, replace=False), 409)
        refused(client.get("/v1/fits/c"), 404)
        fit = {"kind": "linear", "target": "x", "data": DATA}
        ok(client.put("/v1/fits/c", json=fit), 201)
        ok(client.delete("/v1/fits/c"), 204)
        ok(client.put(f"{C}2", json=LDA | {"kind": "qda", "data": DATA}), 201)
        before = classified(client, {"x": 3})
    with serve() as client:
        assert (ok(client.get(C)), classified(client, {"x": 3})) == (first, before)
        page = ok(client.get("/v1/classifiers?limit=1"))
        assert page["rows"] == [{"name": "c", "kind": "lda", "count": 10}]
        assert column(ok(client.get(page["next"]))["rows"], "name") == ["c2"]
        ok(put_file(client, LDA, renamed))
        assert "p_ill" in classified(client, {"x": 3})["rows"][0]
        ok(client.delete(C), 204)
        for response in (client.get(C), client.delete(C), client.post(CLASSIFY, json={})):
            assert "no classifier 'c'" in refused(response, 404)


@on_both_stores
def test_classifiers_of_every_kind_classify_as_when_they_were_stored(serve, store, tmp_path):
    restore(store, tmp_path, "4.sql")
    frozen = json.loads((FORMATS / "4.json").read_text())
    assert frozen["classifiers"].keys() == CLASSIFIER_KINDS.keys()
    with serve() as client:
        for name, wanted in frozen["classifiers"].items():
            assert ok(client.get(f"/v1/classifiers/{name}"))["spec"]["kind"] == name
            found = ok(client.post(f"/v1/classifiers/{name}/classify", json=frozen["row"]))
            assert found["rows"][0].pop("action") == wanted.pop("action")
            assert found["rows"] == [pytest.approx(wanted, rel=1e-8)]


def test_a_read_key_classifies_but_stores_nothing(serve):
    with serve(api_key="full", read_key="read") as client:
        client.headers["authorization"] = "Bearer full"
        stored(put(client, LDA, DATA))
        client.headers["authorization"] = "Bearer read"
        classified(client, {"x": 1})
        refused(put(client, LDA, DATA), 403)
        refused(client.delete(C), 403)
        assert client.post("/v1/sessions/s/decide", json={}).status_code != 403


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([1.0, 10, 2.5, 1], ["1", "2.5", "10"]),
        ([True, False], ["false", "true"]),
        (["TRUE", "False"], ["false", "true"]),
        (["High", "low", "high ", "High"], ["High", "low"]),
        (["007", "2.0"], ["2", "007"]),
        ([2**60, 2**60 + 1], [str(2**60), str(2**60 + 1)]),
        (["2026-01-01", "on", None], ["on", "2026-01-01"]),
    ],
)
@pytest.mark.parametrize("repeats", [2, 20])
def test_labels_are_named_as_text(client, labels, classes, repeats):
    y = labels * repeats
    answer = stored(put(client, LDA, {"columns": {"x": np.sin(range(len(y))).tolist(), "y": y}}))
    assert (answer["classes"], answer["dropped"]) == (classes, y.count(None))


def test_unknown_is_a_label_only_on_request(client):
    data = table(x=[*X, 9, 8], y=[*Y, "unknown", "unknown"])
    assert "'unknown' counts as no label" in stored(put(client, LDA, data))["findings"][0]
    classes = ["sick", "unknown", "well"]
    assert stored(put(client, LDA | {"classes": classes}, data))["classes"] == classes


def test_default_inputs_leave_out_what_says_nothing_of_new_rows(client):
    rows, rng = np.arange(40), np.random.default_rng(0)
    useless = {"n": rows + 1, "patient_id": rng.permutation(40) * 7, "t": rows * 60}
    useless |= {"day": [f"2026-03-{k % 9 + 10}" for k in rows], "name": [f"p{k}" for k in rows]}
    useless |= {"empty": [None] * 40, "rare": np.where(rows < 5, 1.5, np.nan)}
    useful = {"Temp (°C)": rng.normal(size=40), "Site": np.where(rows < 18, "north", "south")}
    data = table(**useless, **useful, y=rows // 20)
    text = pl.DataFrame(data["columns"]).write_csv()
    for answer in map(stored, (put(client, LDA, data), put_file(client, LDA, text))):
        assert (answer["inputs"], answer["count"]) == (["temp", "Site"], 40)
        assert answer["ignored_columns"] == list(useless)
        assert all(repr(name) in str(answer["findings"]) for name in useless)
    found = classified(client, [{"temp": 0, "site": site} for site in ("North", "south", None)])
    assert column(found["rows"], "action") == ["0", "1", None]
    assert "none of the labels" in refused(client.post(CLASSIFY, json={"temp": 0, "site": "east"}))
    assert stored(put(client, LDA | {"inputs": ["n", "day"]}, data))["inputs"] == ["n", "day"]


def test_numbers_may_be_declared_categories(client):
    codes = np.arange(60) % 3
    spec = {"kind": "logistic", "categories": {"code": [0, 1, 2]}}
    assert stored(put(client, spec, table(code=codes, y=codes == 1)))["accuracy"] == 1


def test_a_csv_may_be_all_text(client):
    text = (
        "cap,smell,y\n" + "flat,none,safe\nbell,foul,toxic\nbell,none,safe\nflat,foul,toxic\n" * 5
    )
    answer = stored(put_file(client, {"kind": "naive_bayes"}, text))
    assert (answer["count"], answer["accuracy"]) == (20, 1)
    found = ok(upload(client, "smell,cap\nfoul,flat\nnone,flat\n", path=CLASSIFY))
    assert column(found["rows"], "action") == ["toxic", "safe"]


@on_both_stores
def test_a_session_gives_the_rows(client):
    rows = [{"t": t, "x": x, "y": float(t > 4)} for t, x in enumerate(X)]
    create(client, TREND | {"channels": ["x", "y"]}, rows)
    answer = stored(put(client, LDA, {"session": "s"}))
    assert (answer["classes"], answer["inputs"]) == (["0", "1"], ["x"])
    assert classified(client, {"session": "s"})["rows"] == classified(client, rows)["rows"]


@pytest.mark.parametrize(
    "text",
    [
        "Trial 4\n\n" + CSV.replace(",", ";").replace(".", ",").replace("x;y", "x (mm);Y"),
        "\ufeff" + CSV.replace(",", "\t").replace("\n", "\r\n"),
        pl.DataFrame({"y": [*Y, "Total"], "x": [*X, sum(X)]}).write_csv(),
    ],
)
def test_a_saved_file_gives_the_clean_files_classifier(client, text):
    clean, saved = (stored(put_file(client, LDA, own)) for own in (CSV, text))
    for key in ("classes", "inputs", "count", "dropped", "log_loss", "findings"):
        assert saved[key] == clean[key]


@pytest.mark.parametrize(
    ("keys", "data", "message"),
    [
        ({"target": "Why"}, DATA, "no column 'Why'"),
        ({"inputs": ["z"]}, DATA, "no column 'z'"),
        ({"inputs": ["x", "y"]}, DATA, "cannot explain itself"),
        ({"categories": {"z": [1]}}, DATA, "none of the inputs"),
        ({"loss": {"sick": {"a": 1}}}, DATA, "misses the class 'well'"),
        ({"folds": 1}, DATA, '"loo"'),
        ({}, [], "no rows"),
        ({}, table(y=Y), "no input"),
        ({}, table(x=X, y=["well"] * 10), "another class"),
        ({}, table(x=X, y=[None] * 10), "every cell of 'y' is empty"),
        ({}, table(x=["oops", *X[1:]], y=Y), "Row 1, column 'x'"),
        ({}, table(x=[f"{x} cm" for x in X], y=Y), "'0.5 cm' is not a number"),
        ({}, table(x=range(50), y=np.sin(range(50))), "use /v1/fits"),
    ],
)
def test_mistakes_are_explained(client, keys, data, message):
    assert message in refused(put(client, LDA | keys, data))


def test_the_rule_changes_with_no_refit(client):
    stored(put(client, LDA | {"loss": LOSS, "reject_loss": 0.75}, DATA))

    def decided(**keys):
        return classified(client, {"x": 2}, **keys)["rows"][0]

    p = decided()["p_sick"]
    assert 0.1 < p < 0.25
    wanted = {"p_sick": p, "p_well": 1 - p, "loss_treat": 1 - p, "loss_wait": 9 * p}
    assert decided() == pytest.approx({"action": "reject"} | wanted)
    assert decided(reject_loss=5)["action"] == decided(loss=LOSS)["action"] == "treat"
    matrix = {"loss": [[0, 1], [2, 0]], "classes": ["well", "sick"], "actions": ["go", "stay"]}
    assert decided(**matrix)["loss_go"] == pytest.approx(2 * p)
    shifted = decided(priors={"sick": 0.01, "well": 0.99})
    assert shifted["p_sick"] == pytest.approx(p / (p + 99 * (1 - p)))
    assert decided(priors={"sick": 0, "well": 1})["p_sick"] == 0
    for keys, message in [
        ({"reject_below": 0.9, "data": {"x": 2}}, "0-1 loss only"),
        ({"priors": {"sick": 1}, "data": {"x": 2}}, "misses the class"),
        ({"loss": LOSS, "x": 2}, 'under "data"'),
    ]:
        assert message in refused(client.post(CLASSIFY, json=keys))
    stored(put(client, LDA, DATA))
    assert (decided()["action"], decided(reject_below=0.95)["action"]) == ("well", "reject")


@pytest.mark.parametrize("count", [0, 3, 5000])
def test_rows_keep_their_places_in_every_format(client, count):
    odds = stored(put(client, LDA | {"calibrate": False}, DATA))["log_odds"]["well"]
    x = np.where(np.arange(count) == 1, np.nan, np.arange(count) % 7)
    wanted = pytest.approx(
        1 / (1 + np.exp(odds["intercept"] + odds["slopes"]["x"] * x)), nan_ok=True
    )
    frame, sent = pl.DataFrame({"x": x, "other": x}, nan_to_null=True), io.BytesIO()
    frame.write_parquet(sent)
    bodies = {"text/csv": frame.write_csv(), "application/parquet": sent.getvalue()}
    bodies["application/vnd.apache.arrow.stream"] = frame.write_ipc_stream(None).getvalue()
    bodies["application/x-ndjson"] = frame.write_ndjson() or "\n"
    readers = {"arrow": pl.read_ipc_stream, "csv": pl.read_csv, "parquet": pl.read_parquet}
    for place, (media, body) in enumerate(bodies.items()):
        name, read = list(readers.items())[place % 3]
        found = read(upload(client, body, media, CLASSIFY, format=name).content)
        assert found["p_sick"].cast(pl.Float64).to_numpy() == wanted
    parts = {"spec": (None, json.dumps({"loss": LOSS})), "data": ("a.csv", bodies["text/csv"])}
    page = ok(client.post(CLASSIFY, files=parts))
    assert page == classified(client, table(x=x, other=x), loss=LOSS)
    assert np.array(column(page["rows"], "p_sick"), float) == wanted
    assert ("1 row(s) lack an input" in str(page["findings"])) == (count > 1)


@pytest.mark.parametrize("cell", [2, 2.5, True, "2.5", None, 1e151, 10**400, [1], "x"])
def test_a_lone_row_is_read_as_any_table_is(client, cell):
    stored(put(client, LDA, DATA))
    lone, long = (
        client.post(CLASSIFY, json=own) for own in ({"x": cell}, {"columns": {"x": [cell]}})
    )
    assert lone.json() == long.json()


LIKELY = {
    "inputs": [["x"], ["x", "z"]],
    "penalty": [1e-12, 1e12],
    "shrinkage": [0, 1e-300, 1e12],
    "calibrate": [True, False],
    "folds": [2, "loo", 10**9],
    "split": ["blocks"],
    "components": [1, 5],
    "categories": [{"x": [0, 1]}, {"z": ["x"]}, {"z": [1, 1.0]}],
    "reject_loss": [-1e150, 0.1],
    "loss": [{"0": {"a": 1e150, "b": 0}, "1": {"a": -1e150, "b": 1e-300}}],
    "priors": [{"0": 0, "1": 1}, {"0": 1e-300, "1": 1}],
}


def odd_keys(rng, keys):
    chosen = rng.sample(sorted(keys), rng.choice([0, 1, 1, 2]))
    return {key: rng.choice(LIKELY.get(key, ODD) if rng.random() < 0.85 else ODD) for key in chosen}


def odd_rows(rng):
    columns = odd_table(rng)["columns"]
    rows, labels = len(columns["x"]), rng.choice([[0, 1], [0, 0, 0, 1], rng.sample(ODD, 3)])
    columns["y"] = [labels[row % len(labels)] for row in range(rows)]
    if rng.random() < 0.2:
        cells = rng.sample(ODD, 2)
        columns[rng.choice(["z", "id", "t", "", " x"])] = [rng.choice(cells) for _ in range(rows)]
    repeats = rng.choice([1, 1, 2])
    return {"columns": {name: own * repeats for name, own in columns.items()}}


@pytest.mark.parametrize("kind", KINDS)
def test_odd_requests_never_fail(client, kind):
    rng, fitted = random.Random(kind), 0
    fields = CLASSIFIER_KINDS[kind].model_fields
    for _ in range(50):
        spec, data = {"kind": kind, "folds": 2} | odd_keys(rng, fields), odd_rows(rng)
        if rng.random() < 0.15:
            key, by = rng.choice(sorted(fields)), rng.choice(["cv", "holdout"])
            spec["select"] = {"by": by, "over": {key: LIKELY.get(key, ODD)[:2]}}
        print(spec, data)
        if (response := put(client, spec, data)).status_code == 422:
            continue
        fitted += stored(response)["log_loss"] >= 0
        for rows in data, odd_rows(rng):
            body = odd_keys(rng, ["loss", "priors", "reject_loss", "classes"]) | {"data": rows}
            if (response := client.post(CLASSIFY, json=body)).status_code != 422:
                assert all(
                    row["action"] is None or None not in row.values()
                    for row in ok(response)["rows"]
                )
    assert fitted > 5
