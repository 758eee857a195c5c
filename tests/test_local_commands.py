"""`estimand filter` and `estimand fit`, against the routes."""

import gzip
import io
import json
import os
import signal
import stat
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

from service.cli import filtering
from service.errors import Invalid
from service.sessions import batch
from tests.calls import CART, LEVEL, filtered, ok
from tests.commands import run
from tests.server import ESTIMAND, ROOT

LEARNS = {"kind": "trend", "channels": ["y"]}
LINE = {"kind": "linear", "target": "y", "inputs": ["x"]}
SMALL = b"t,y\n1,2\n2,3\n3,5\n"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def readings(count=90):
    rng = np.random.default_rng(3)
    x = rng.random(count)
    y = 2 * x + rng.normal(size=count) / 5 + 30 * (np.arange(count) == 70)
    columns = {"t": rng.permutation(count), "device": np.arange(count) % 3, "x": x, "y": y}
    return pl.DataFrame(columns).with_columns(
        u=pl.col("x") ** 2, device=pl.format("${}$", "device")
    )


def route(client, path, spec, file, **params):
    parts = {"spec": (None, json.dumps(spec)), "data": (file, Path(file).read_bytes())}
    response = client.post(path, files=parts, params=params)
    assert response.is_success, response.text
    return response


@pytest.mark.parametrize(
    ("options", "params"),
    [
        ([], {}),
        (["--by", "device", "--smoothed"], {"by": "device", "smoothed": True}),
        (["--max-points", 12, "--by", "device"], {"max_points": 12, "by": "device"}),
        (
            ["--precision=ms", "--rename=x:a", "--rename=u:b"],
            {"precision": "ms", "rename": ["x:a", "u:b"]},
        ),
    ],
)
@pytest.mark.usefixtures("small_chunks")
def test_filter_gives_the_routes_bytes(client, monkeypatch, options, params):
    monkeypatch.setattr(batch, "_THREAD_COST", 0)
    readings().write_csv("in.csv")

    table = run("filter", LEARNS, *options, "in.csv", "--summary", "s.json").ok()

    assert table == route(client, "/v1/filter", LEARNS, "in.csv", format="csv", **params).content
    summary = route(client, "/v1/filter", LEARNS, "in.csv", rows=False, **params).json()
    assert json.loads(Path("s.json").read_text()) == summary
    assert run("filter", LEARNS, "in.csv", "--no-rows", *options).json() == summary


def test_groups_equal_their_own_runs_among_blank_and_untimed_rows(client):
    frame = readings()
    for data in ([{}, *frame.to_dicts()], frame.drop("t").to_dicts()):
        rows = filtered(client, LEARNS, data, by="device")["rows"]
        own = [row for row in data if row.get("device") == "$1$"]
        expected = filtered(client, LEARNS, own)["rows"]
        assert [row for row in rows if row["device"] == "$1$"] == expected


@pytest.mark.parametrize(
    ("suffix", "write", "read"),
    [
        ("json", "write_json", lambda file: pl.DataFrame(json.load(file)["rows"])),
        ("jsonl", "write_ndjson", pl.read_ndjson),
        ("arrow", "write_ipc", pl.read_ipc),
        ("arrows", "write_ipc_stream", pl.read_ipc_stream),
        ("PARQUET", "write_parquet", pl.read_parquet),
    ],
)
def test_suffixes_choose_the_formats(suffix, write, read):
    getattr(frame := readings(), write)(buffer := io.BytesIO())
    Path(f"in.{suffix}.gz").write_bytes(gzip.compress(buffer.getvalue()))
    Path("model.json").write_text(json.dumps(LEVEL))

    run("filter", "model.json", f"in.{suffix}.gz", "-o", f"out.{suffix}.gz").ok()

    found = read(io.BytesIO(gzip.decompress(Path(f"out.{suffix}.gz").read_bytes())))
    expected = pl.read_csv(run("filter", LEVEL, stdin=frame.write_csv().encode()).ok())
    assert found["y"].equals(expected["y"])


@pytest.mark.usefixtures("no_workers")
@pytest.mark.parametrize("spec", [LINE, LINE | {"select": {"over": {"degree": [1, 2]}}}])
def test_fit_gives_the_routes_answer(client, spec):
    readings().write_parquet("in.parquet")
    expected = ok(route(client, "/v1/fits", spec, "in.parquet"))

    piped = Path("in.parquet").read_bytes()
    assert run("fit", spec, "--input-format", "parquet", stdin=piped).json() == expected
    assert run("fit", spec, "in.parquet", "--plot", "fit.pdf").json() == expected


def test_no_setting_of_the_service_applies(monkeypatch):
    for name in ("CELLS", "COLUMNS", "STATES", "TERMS", "BODY_BYTES", "JSON_DEPTH", "SECONDS"):
        monkeypatch.setenv(f"ESTIMAND_MAX_{name}", "1")
    monkeypatch.setenv("ESTIMAND_PORT", "tcp://somewhere")
    wide = LEARNS | {"channels": [f"y{place}" for place in range(300)]}

    run("filter", wide, stdin=gzip.compress(b"t,y0\n1,2\n")).ok()
    run("fit", LINE, stdin=readings().write_csv().encode()).ok()


@pytest.mark.parametrize(
    ("arguments", "table", "words"),
    [
        ([LEVEL], b"date,y\n01/02/2026,1\n03/02/2026,2\n", "--date-order dmy"),
        ([LEVEL], b"t,y\n1,2\n2,x\n", "Row 2, column 'y'"),
        ([LEVEL], b"t,y\n1,2\n2,x\n", "add --bad-values skip to"),
        ([LEVEL], b"t,Y (a),Y (b)\n1,2,3\n", "--rename 'Y (b):other'."),
        ([LEVEL, "--by", "room"], SMALL, "--by names 'room'"),
        ([LEVEL], b"", "estimand: Standard input is empty."),
        ([LEVEL, "--input-format", "parquet"], SMALL, "Standard input cannot be read as Parquet"),
        ([LEVEL, "none.csv"], SMALL, "Cannot read none.csv: No such file"),
        (["{kind"], SMALL, "SPEC is not valid JSON"),
        ([LEVEL | {"data": []}], SMALL, "give the table as IN"),
        ([LEVEL, "none.csv", "-o", "no/out.csv"], SMALL, "Cannot write no/out.csv"),
        ([LEVEL, "-o", "."], SMALL, "is a folder"),
    ],
)
def test_a_failure_speaks_of_options_and_files(arguments, table, words):
    message = run("filter", *arguments, stdin=table).refused()
    assert words in message
    assert not any(word in message for word in ("?", "body", "Send", "curl"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--plot", "a.gif"], ".png, .svg or .pdf"),
        (["-o", "a.xlsx"], "--format"),
        (["--no-rows", "-o", "a.csv"], "--no-rows"),
        (["--timezone", "Mars"], "--timezone: 'Mars' is no time zone"),
        (["--max-points", "1"], "--max-points"),
        (["--summary", "-"], "both standard output"),
        (["--max-points", "9", "-o", "./in.csv"], "OUT and IN"),
    ],
)
def test_wrong_arguments_are_refused_before_anything_is_read(options, words):
    assert words in run("filter", LEVEL, "in.csv", *options).refused(2)


def test_what_was_skipped_is_said():
    table = b"t,x,y\n1,1,2\n2,2,oops\n3,3,5\n4,4,6\nTotal,10,13\n"
    for command, spec in (("filter", LEVEL), ("fit", LINE)):
        said = run(command, spec, "--bad-values", "skip", stdin=table).err
        assert "1 row(s) of totals" in said
        assert "1 bad value(s)" in said
    assert "1 incomplete row(s)" in said
    assert "no column for 'z'" in run("filter", LEARNS | {"channels": ["y", "z"]}, stdin=SMALL).err


def test_a_file_is_replaced_through_its_link_and_keeps_its_mode():
    (real := Path("real.csv")).write_bytes(SMALL)
    real.chmod(0o640)
    Path("link.csv").symlink_to(real)

    run("filter", LEVEL, "link.csv", "-o", "link.csv").ok()

    assert real.read_bytes() == run("filter", LEVEL, stdin=SMALL).ok()
    assert Path("link.csv").is_symlink()
    assert stat.S_IMODE(real.stat().st_mode) == 0o640


@pytest.mark.parametrize(
    ("model", "text", "options"),
    [
        (CART, "t,y,u\n1,2,3\n", ()),
        (CART | {"step": 1}, "t,y\n1.2,2\n", ()),
        (LEVEL, "t,y,y_std\n1,2,3\n", ()),
        (LEVEL, "t,y\n1,2\n2,3 cm\n", ("--bad-values", "skip")),
        (LEVEL, "t,y\n1,2\n", ("--no-rows",)),
        (LEVEL, "t,y,note\n1,2,\n,,probe swapped\n2,3,\n", ()),
    ],
)
def test_a_result_that_lacks_some_of_its_table_does_not_replace_it(model, text, options):
    (file := Path("in")).write_text(text)
    assert "are both in" in run("filter", model, file, "-o", file, *options).refused(2)
    assert file.read_text() == text


def test_a_failure_while_writing_leaves_every_file_as_it_was(tmp_path, monkeypatch):
    def failing(*_):
        yield b"t,y\n"
        raise Invalid("No more.")

    monkeypatch.setattr(filtering, "encode", failing)
    Path("out.csv").write_text("earlier")

    run("filter", LEVEL, "-o", "out.csv", "--summary", "s.json", stdin=SMALL).refused()

    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [
        ("out.csv", "earlier")
    ]


def test_a_pipe_and_an_open_file_are_written_in_place():
    os.mkfifo("pipe")
    expected, end = run("filter", LEVEL, stdin=SMALL).ok(), os.open("pipe", os.O_NONBLOCK)
    with os.fdopen(end, "rb") as pipe, Path("log").open("ab", buffering=0) as log:
        log.write(b"before\n")
        for out in ("pipe", f"/dev/fd/{log.fileno()}"):
            run("filter", LEVEL, "-o", out, stdin=SMALL).ok()
        assert pipe.read() == expected
    assert Path("log").read_bytes() == b"before\n" + expected


def started(*arguments):
    command = [*ESTIMAND, "filter", json.dumps(LEVEL), *map(str, arguments)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, cwd=ROOT, **pipes)


def test_a_reader_that_stops_early_is_no_failure(tmp_path):
    with started("--summary", tmp_path / "s.json") as process:
        process.stdout.close()
        assert process.communicate(SMALL, 60)[1] == b""
    assert process.returncode == 0
    assert json.loads(Path("s.json").read_text())["state"]["count"] == 3


def test_an_interrupt_leaves_the_earlier_file(tmp_path):
    (out := tmp_path / "out.csv").write_text("earlier")
    # A test run in a shell's background has it ignored, which the command would inherit.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with started("-o", out) as process:
        signal.signal(signal.SIGINT, before)
        while len(list(tmp_path.iterdir())) < 2 and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert (process.wait(30), process.stderr.read()) == (130, b"")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


HMM = {"kind": "hmm", "states": ["on", "off"], "transition": [[0.9, 0.1], [0.1, 0.9]]}
HMM |= {"emissions": {"y": {"mean": [0, 2], "std": 1}}}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["filter", LEARNS, "--by", "device"], {"$0$", "$2$", "outliers", "95% band"}),
        (["filter", CART, "--no-rows", "--rename", "x:a"], {"y (expected)", "x", "v"}),
        (["filter", HMM], {"p_on", "probability"}),
        (["filter", {"kind": "gps"}, "--rename=x:lat", "--rename=u:lon"], {"lon", "east_speed"}),
        (["fit", LINE | {"target": ["y", "u"]}], {"x", "y", "u", "residual"}),
        (["fit", LINE | {"inputs": ["x", "u"]}], {"y (fitted)"}),
        (["fit", LINE | {"lags": {"y": [1]}}], {"y (fitted)"}),
        (["fit", {"kind": "pca", "inputs": ["x", "y"], "components": 2}], {"factor1"}),
        (["fit", {"kind": "mixture", "inputs": ["x"], "components": 2}], {"component 1"}),
        (["fit", {"kind": "correlation", "inputs": ["x", "u"]}], {"1.00"}),
    ],
)
def test_a_picture_names_what_it_shows(monkeypatch, arguments, words):
    monkeypatch.setattr(filtering.Picture, "POINTS", 40)
    readings().write_csv("in.csv")

    run(*arguments, "in.csv", "--plot", "a.svg").ok()

    assert words <= set(ElementTree.parse("a.svg").getroot().itertext())
