"""Each limit at its default, and the memory that bodies take."""

import gzip
import json
import sys

import numpy as np
import pyarrow as pa
import pytest

from service import memory
from service.settings import Settings
from service.tables.formats import ARROW, PARQUET
from tests.calls import LEVEL, create, get, ok, post, refused, upload

if sys.platform != "linux":
    pytest.skip("the memory cap is Linux's", allow_module_level=True)

from tests.oversized import CAP, FORM, GROUPS, as_arrow, as_parquet, capped, form, peak_bytes


def test_a_server_with_2_gib_refuses_each_limit_by_name_and_goes_on(tmp_path):
    with capped(tmp_path / "estimand.db") as (process, client):
        cases = (case for group in GROUPS.values() for case in group())
        for count, case in enumerate(cases, 4):
            case.refuse(client)
            assert post(client, {"t": count, "y": 1})["state"]["count"] == count
        assert ok(upload(client, gzip.compress(b"t,y\n" + b"0,1\n" * 10**5)))["accepted"]
        assert peak_bytes(process) < CAP


@pytest.mark.parametrize(
    ("body", "media"),
    [
        (gzip.compress(b"y\n" + b"1\n" * 4000), "text/csv"),
        (gzip.compress(json.dumps([{"y": 1}] * 4000).encode()), "application/json"),
        (as_arrow(np.ones(4000)), ARROW),
        (as_parquet(np.ones(4000)), PARQUET),
    ],
    ids=["csv", "json", "arrow", "parquet"],
)
def test_what_a_small_body_grows_to_counts_as_buffered(serve, body, media):
    with serve(max_buffered_bytes=10**6) as client:
        create(client, LEVEL | {"step": 1})
        load = client.app_state["load"]
        load.bytes = 990_000
        assert "ESTIMAND_MAX_BUFFERED_BYTES" in refused(upload(client, body, media), 503)
        load.bytes -= 990_000
        assert ok(upload(client, body, media))["accepted"] == 4000
        assert load.bytes == 0
    with serve(max_buffered_bytes=10**5) as client:
        assert "ESTIMAND_MAX_BUFFERED_BYTES" in refused(upload(client, body, media), 413)
        assert get(client, "state")["count"] == 4000


def test_multipart_may_be_gzipped_whole_or_in_its_parts_but_nothing_twice(client):
    spec, data, packed = json.dumps(LEVEL).encode(), b"t,y\n1,2\n", gzip.compress
    for body in (packed(form(spec, data)), form(packed(spec), packed(data))):
        assert ok(upload(client, body, FORM, "/v1/filter"))["state"]["count"] == 1
    assert "twice" in refused(upload(client, form(spec, packed(packed(data))), FORM, "/v1/filter"))
    assert client.app_state["load"].bytes == 0


def test_parquet_is_measured_by_what_its_values_come_to(serve):
    delta = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    with serve(max_body_bytes=10**6) as client:
        create(client, LEVEL | {"step": 1})
        assert ok(upload(client, as_parquet(["1.5", "1.55"], **delta), PARQUET))["accepted"] == 2
        for body in (
            as_parquet(["1" * 2000] * 1000, **delta),
            as_parquet(pa.nulls(1000, pa.binary(2000))),
        ):
            assert "ESTIMAND_MAX_BODY_BYTES" in refused(upload(client, body, PARQUET), 413)


def test_a_huge_search_is_refused_before_all_its_candidates_are_listed(client, no_workers):
    select = {"by": "cv", "over": {"degree": [4000] * 5000}}
    fit = {"kind": "linear", "target": "y", "inputs": ["x"], "select": select}
    detail = refused(client.post("/v1/fits", json=fit | {"data": {"x": 1, "y": 1}}))
    assert "ESTIMAND_MAX_SECONDS" in detail


@pytest.mark.parametrize("file", ["memory.max", "memory/memory.limit_in_bytes"])
def test_default_limits_follow_a_containers_memory(tmp_path, monkeypatch, file):
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(f"{2**30}\n")
    assert (Settings().max_buffered_bytes, Settings().max_cells) == (2**28, 2**24)
