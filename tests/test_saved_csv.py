"""CSV and JSON as people and spreadsheets save them."""

import json

import polars as pl
import pytest

from service.tables.output import encode
from tests.calls import LEVEL, column, create, get, ok, refused, upload

ROWS = "1,1234.5\n2,-0.25\n3,7\n"
CLEAN = "t,y\n" + ROWS
SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": "t;y;\n1,0;1234,5;\n2,0;-0,25;\n3;7;\n",
    "quoted decimal commas": 't,y\n1,"1234,5"\n2,"-0,25"\n3,7\n',
    "thousands points": "t;y\n1;1.234,5\n2;-0,25\n3;7\n",
    "thousands commas": 't,y\n1,"1,234.5"\n2,-0.25\n3,7\n',
    "thousands spaces": "t\ty\n1\t1\xa0234,5\n2\t-2,5E-1\n3\t7\n",
    "thousands apostrophes": "t;y\n1;1'234.5\n2;-0.25\n3;7\n",
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "declared separator": "\ufeffsep=;\r\n" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
    "old line ends": CLEAN.replace("\n", "\r") + "\n",
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "mixed line ends": "t,y\r\n1,1234.5\r2,-0.25\n3,7",
    "title": "Tank, north side; 2026\n\n" + CLEAN,
    "padded title": "Tank,\n,\n" + CLEAN,
    "details": "Name,Tank\nSerial,123\nDate,2026-03-04\nRange:,0,100\n" + CLEAN,
    "long details": "".join(f"Setting {k},{k}\n" for k in range(100)) + CLEAN,
    "comments": "# a, b, c\n# d\n" + CLEAN.replace("\n2", "\n# re, st, art\n2"),
    "commented headings": "# by NumPy\n# t,y\n" + ROWS,
    "groups": "Clock,Tank\n" + CLEAN,
    "units": "t,y\ns,°C\n,Avg\n" + ROWS,
    "time's unit": "t,y\n[ms],V\n1000,1234.5\n2000,-0.25\n3000,7\n",
    "comma in heading": "t;y, °C\n1;1234,5\n2;-0,25\n3;7\n",
    "blank rows": "\n\nt,y\n\n1,1234.5\n  \n2,-0.25\n,\n3,7\n,\n,,,\n",
    "trailing separators": "t,y\n" + ROWS.replace("\n", ",\n"),
    "spaces before quotes": '"t", "y", "n"\n"1", "1234.5", "a, b"\n2, -0.25, c\n3, 7, d',
    "stray quotes": 't,y,n\n1,1234.5,5" pipe\n2,-0.25,\n3,7,6" pipe',
    "semicolons in text": "t,y,n;m\n1,1234.5,a;1;2;3\n2,-0.25,b;4;5;6\n3,7,c;7;8;9",
    "numbers as headings": "t,y,400,410\n1,1234.5,0,1\n2,-0.25,0,1\n3,7,0,1",
    "joined files": CLEAN.replace("\n3", "\nt,y\n3"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "totals": CLEAN + "\nTotal,1241.25\nAverage:,413.75\nEnd of data\n",
}


def stored(client):
    return [(row["t"], row["y"]) for row in get(client, "measurements")["rows"]]


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_saved_file_gives_the_clean_files_readings(client, text):
    create(client, LEVEL)
    ok(upload(client, text))
    assert stored(client) == [(1, 1234.5), (2, -0.25), (3, 7)]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("t,y\n1,1.234\n2,2.345", [1.234, 2.345]),
        ("t\ty\n1\t1.234\n2\t2.345", [1.234, 2.345]),
        ("t;y\n1;1,234", [1.234]),
        ("t;y\n1;1,234\n2;0,345", [1.234, 0.345]),
        ("t;y;z\n1;1,234;0,5", [1.234]),
        ("t;y;z\n1;1.234;0,5", [1234]),
        ("t;y;z\n1;1.234;0.5", [1.234]),
        ('t,y,z\n1,"1,234",0.5', [1234]),
        ('t,y\n1,"1,234"\n2,"1,234,567"', [1234, 1234567]),
        ("t;y\n" + "".join(f"{k};1\n" for k in range(999)) + "999;1,5", [1] * 999 + [1.5]),
        ("y,z\n1,1\n\n,\n2,1\n", [1, None, 2]),
        ("y\n1\n\n2\n", [1, None, 2]),
        ("y\nNA\n2\n", [None, 2]),
        ("y,z\nm/s,°C\n1,1\n2,1", [1, 2]),
        ("kind,t,y\n# 1,1,1\ntotal,2,2", [1, 2]),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_the_rest_of_the_file_settles_a_cell(client, text, values):
    create(client, {**LEVEL, "step": 1})
    ok(upload(client, text))
    assert column(get(client, "measurements")["rows"], "y") == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('t,y\n1,5\n2,"1,234"', "Row 2, column 'y': '1,234' has a mark that could"),
        ("t;y\n1;1.234", "decimals or thousands"),
        ("t;y;z\n1;1,234;0.5", "decimals or thousands"),
        ('t,y\n1,1.234\n2,"1,5"', "decimals or thousands"),
        ("t;y\n1;1.5\n2;2,5", "'2,5' is not a number"),
        ("t;y\n1;1,5\n2;2,5,1", "'2,5,1' is not a number"),
        ("Tank\nt,y\n1,2\n2,1,5", "line 4 has 3 cells"),
        ('t,y,n\n1,2,"a\n2,3,b', "from line 2"),
        ("y\nwarm\n1", "Row 1, column 'y'"),
        ("t,y\n1,2\n#N/A,3\n4,5", "Row 2, column 't'"),
        ("t,y\n1,2\nt,y,z\n3,4,5", "line 3 has 3 cells"),
        ("t,y °C\n1,2".encode("cp1252"), "line 1 is not UTF-8. Save"),
        (CLEAN.encode("utf-16"), "line 1 is not UTF-8. Save"),
        (b"t,y,n\n" + b"1,2,a\n" * 999 + b"1,2,\xe9", "line 1001 is not UTF-8"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_doubtful_file_is_explained(client, text, message):
    create(client, LEVEL)
    assert message in refused(upload(client, text))


@pytest.mark.parametrize(("decimal", "value"), [("comma", 1.234), ("point", 1234)])
def test_the_decimal_mark_can_be_given(client, decimal, value):
    create(client, LEVEL)
    assert f"?decimal={decimal}" in refused(upload(client, "t\ty\n1\t1,234"))
    ok(upload(client, "t\ty\n1\t1,234", decimal=decimal))
    assert stored(client) == [(1, value)]


DAYS = [f"2026-03-0{day}" for day in range(1, 8)]
DAILY = "date,y\n" + "".join(f"{day},{k + 1}\n" for k, day in enumerate(DAYS))
PERIODS = "date,to,y\n" + "".join(f"{DAYS[k]},{DAYS[k + 1]},{k}\n" for k in range(6))


@pytest.mark.parametrize(
    ("text", "accepted", "ignored"),
    [
        (DAILY + "Total,28", 7, 1),
        (DAILY + f"{DAYS[0]},28", 7, 1),
        (DAILY + f"{DAYS[0]},27", 8, None),
        (PERIODS + f"{DAYS[0]},{DAYS[6]},2.5", 6, 1),
        (PERIODS + f"{DAYS[0]},{DAYS[1]},2.5", 7, None),
        (f"site,date,y\na,{DAYS[0]},1\nTotal,,1", 1, 1),
    ],
    ids=range(6),
)
def test_a_total_is_left_out_and_counted_but_a_late_row_is_kept(client, text, accepted, ignored):
    create(client, LEVEL)
    answer = ok(upload(client, text))
    assert (answer["accepted"], answer.get("ignored_rows")) == (accepted, ignored)


def test_unused_columns_pass_through_as_in_the_clean_file(client):
    def run(text):
        spec = {"spec": json.dumps(LEVEL)}
        return ok(client.post("/v1/filter", data=spec, files={"data": text.encode()}))

    clean = run('t,y,z,n\n1,0.5,1234.5,"a,b"\n2,1,2,c')
    assert column(clean["rows"], "z") == [1234.5, 2]
    assert run("t;y;z;n;\n1;0,5;1.234,5;a,b;\n2;1;2;c;\n") == clean


def test_identifiers_are_not_respelled(client):
    create(client, LEVEL)
    ok(upload(client, "t;y;reading_id\n1;0,5;1.000\n1;0,5;1000", "text/tab-separated-values"))
    assert column(get(client, "measurements")["rows"], "reading_id") == ["1.000", "1000"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('{"y": 1}\n{"y": 2}', "application/x-ndjson"),
        ('// tank\n{"y": 1}', "comment"),
        ("{'y': 1}", "double quotes"),
        ('{"y": 1,}', "trailing comma"),
        ('{"y": "1,5"}', "not a number"),
        ('{"y": 1}'.encode("utf-16"), "not UTF-8"),
    ],
)
def test_mistyped_json_is_explained(client, body, message):
    create(client, LEVEL)
    assert message in refused(upload(client, body, "application/json"))


def test_an_array_may_come_as_ndjson(client):
    create(client, LEVEL)
    ok(upload(client, '[\n{"t": 1, "y": 2}\n]', "application/x-ndjson"))
    assert stored(client) == [(1, 2)]


@pytest.mark.parametrize("text", ["=1", "+a", "-a", "@a", "\t=1", "\r=1", " =1", "\n=1", "'=1"])
@pytest.mark.parametrize("kind", [pl.String, pl.Categorical])
def test_no_text_or_heading_starts_a_formula(text, kind):
    frame = pl.DataFrame({text: pl.Series([text], dtype=kind)})
    written = pl.read_csv(b"".join(encode(frame, "text/csv", {})), has_header=False)
    assert written.to_series().to_list() == ["'" + text] * 2


@pytest.mark.parametrize("text", ["x^2,t,y\n1,1,5\n", 'note, "t", "y"\nx^2, "1", "5"\n'])
def test_text_that_starts_as_zlib_does_is_still_text(client, text):
    create(client, LEVEL)
    assert ok(upload(client, text))["state"]["mean"] == {"y": 5}
