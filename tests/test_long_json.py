"""JSON that is read in pieces means what it would if it were read whole."""

import json
import pickle
import random

import numpy as np
import pytest

from service.errors import Invalid
from service.settings import Settings
from service.tables import formats, json_tables, json_text
from service.tables.cells import read_identifiers, read_numbers
from service.tables.formats import JSON, NDJSON, Upload
from tests.calls import LEVEL, S, create, ok, refused, timed

SETTINGS = Settings()
KINDS = [
    [None],
    [1, -7, 0],
    [0.1, 7.0, 1e-7, float("nan")],
    [2**53 + 1, 2**64, float("inf"), 1e300],
    [True, False],
    ["on", "", "1.5", 'a\\"],[{,', "\\", "é\n"],
    [[1, 2.5], [], [None, "x", 3]],
    [{"a": [1, {"b": ","}]}],
]


def in_pieces(monkeypatch, size):
    monkeypatch.setattr(json_text, "_PIECE", size)
    monkeypatch.setattr(json_tables, "_FEWEST", 3)
    for module in (json_text, formats):
        monkeypatch.setattr(module, "LONG", 0)


def text_of(rng):
    names, count = (
        rng.sample(["t", "y", "y0", "columns", 'q"['], rng.randint(1, 3)),
        rng.randint(1, 30),
    )
    columns = {}
    for name in names:
        kinds = rng.choices(KINDS, k=rng.randint(1, 3))
        columns[name] = [rng.choice(kinds[row * len(kinds) // count]) for row in range(count)]
    rows = [{n: columns[n][row] for n in names if rng.random() < 0.8} for row in range(count)]
    if rng.random() < 0.3:
        return "\n".join(map(json.dumps, rows)).encode(), NDJSON
    document = rng.choice([rows, rows, {"columns": columns}, rows[0]])
    return json.dumps(document, indent=rng.choice([None, 1])).encode(), JSON


def meaning(upload):
    try:
        table = upload.table(SETTINGS)
    except Invalid as error:
        return str(error)
    found = {}
    for name, column in table.columns.items():
        bad = read_numbers(values := np.empty(table.rows), column, name, -np.inf, True)
        identifiers = read_identifiers(column)[abs(values) < 2**53]
        found[name] = bad, str(values.tolist()), identifiers.tolist()
    return table.rows, found


@pytest.mark.parametrize("size", [1, 7, 64])
def test_pieces_give_the_same_table(monkeypatch, size):
    rng = random.Random(size)
    uploads = [Upload(*text_of(rng)) for _ in range(10 * min(size, 15))]
    whole = list(map(meaning, uploads))
    in_pieces(monkeypatch, size)
    for upload, expected in zip(uploads, whole, strict=True):
        assert meaning(upload) == expected, upload


def test_pieces_find_the_same_fault_at_the_same_place(monkeypatch):
    uploads = []
    for document in (timed([1, 2.5, None]), {"columns": {"t": [1, 2, 3], "y": [4, 5, 6]}}):
        text = json.dumps(document, indent=1).encode()
        for at in range(len(text)):
            for new in (b"", b",", b'"', b"]", b"{"):
                uploads.append(Upload(text[:at] + new + text[at + 1 :], JSON))
            uploads.append(Upload(text[: at + 1], JSON))
    whole = list(map(meaning, uploads))
    in_pieces(monkeypatch, 16)
    for upload, expected in zip(uploads, whole, strict=True):
        assert meaning(upload) == expected, upload


def test_every_route_takes_its_json_in_pieces(client, monkeypatch, no_workers):
    create(client, LEVEL, path=f"{S}0")
    rows = [{"t": k, "y": k % 5 + k / 9, "c": "ab"[k > 9]} for k in range(20)]
    columns = {"columns": {name: [row[name] for row in rows] for name in rows[0]}}
    calls = [("PUT", "/v1/classifiers/c", {"kind": "lda", "target": "c", "data": rows})]
    for data in (rows, columns):
        calls += [
            ("POST", "/v1/filter", LEVEL | {"data": data}),
            ("POST", "/v1/fits", {"kind": "linear", "target": "y", "inputs": ["t"], "data": data}),
            ("POST", "/v1/classifiers/c/classify", data),
            ("POST", "/v1/classifiers/c/classify", {"data": data}),
        ]

    def answers():
        return [client.request(method, path, json=body).json() for method, path, body in calls]

    whole = answers()
    assert not any("detail" in answer for answer in whole)
    in_pieces(monkeypatch, 64)
    # A small body takes a way of its own, and is never long.
    monkeypatch.setattr(Upload, "small", False)
    assert answers() == whole
    assert ok(client.post("/v1/decide", json={"data": [{"a": 0.2, "b": 0.8}]}))["rows"]
    for body in (rows, columns, LEVEL | {"data": rows}, {"kind": "level", "data": {"y": [1]}}):
        refused(client.put(S, json=body))
        refused(client.post(f"{S}0/decide", json=body))


def test_a_body_that_is_read_in_place_can_go_to_a_worker():
    upload = Upload.of([b"a", b"b"], formats.ARROW)
    assert pickle.loads(pickle.dumps(upload)) == (b"ab", formats.ARROW)
