"""Valid files of every format, damaged at random."""

import gzip
import io
import json
import random
import re
from collections import Counter
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from service.tables import formats, json_text
from service.tables.formats import ARROW, ARROW_FILE, CSV, JSON, NDJSON, PARQUET
from tests.calls import TREND, S, create, get, ok, upload
from tests.fuzzing import LIMITS, SEED, TIMES, assert_unspoiled, no_hang
from tests.test_binary_tables import TYPES, written

ROWS = [
    {"t": k / 2, "y": [k % 7 / 3, None, "on"][k % 11 % 3], "z": [k, 1], "reading_id": f"r{k}"}
    for k in range(40)
]
COLUMNS = {name: [row[name] for row in ROWS] for name in ROWS[0]}
TYPED = pa.table(COLUMNS | {"y": pa.array([str(y or 1) for y in COLUMNS["y"]]).dictionary_encode()})
DATED = pa.table(
    {"date": [date(2026, 3, k) for k in (1, 2)], "y": pa.array(["1", "2" * 20], pa.string_view())}
)
ODD = pa.table({"t": [1, 2], "y": [1.5, None], **TYPES})
WORDS = (
    b'" , ; \t \n \r \r\n [ ] { } : \\ \\u \\ud800 - . e999 null NaN # \0 \xff \xef\xbb\xbf'.split(
        b" "
    )
)
WORDS += [b" ", b"9" * 30, b"sep=", b"x^", b"Total", b"+25:00", "\u2212\u0663\u00b2".encode()]
NUMBERS = [bytes(4), b"\xff" * 8, b"\xff\xff\xff\x7f", b"\xfe\xff\xff\xff\x07", b"\0\0\0\x80"]


def parquet(table, **options):
    pq.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


def lines(head, row):
    return (head + "".join(row.format(k, k % 28 + 1) for k in range(40))).encode()


DELTA = {"t": "BYTE_STREAM_SPLIT", "reading_id": "DELTA_BYTE_ARRAY"}
FILES = {
    JSON: [json.dumps(own).encode() for own in (ROWS, ROWS[:2], ROWS[0], {"columns": COLUMNS})],
    NDJSON: ["\n".join(map(json.dumps, rows)).encode() for rows in (ROWS, ROWS[:2])],
    CSV: [
        b"t,y,session\n1,2,a\n2,3,b\n",
        b"y,z1\n1,2\n\n3,4\n",
        lines("t,y,y_std,reading_id\n", "2026-03-{1:02}T05:06:07.5+01:00,{0}.5,1,r{0}\n"),
        lines("\ufeffLog\r\nDate;Time;Y\r\n;;°C\r\n", "{1}.03.2026;5:{0:02};1.00{1},5\r\n"),
        lines('"time (ms)", "y"\n', '"{0}", "{1},000"\n') + b"Total,9\n",
        lines("timestamp\ty\n", "Mar {1}, 2026 5:06 PM\t{0}\n"),
    ],
    ARROW: [written(own, ARROW, how) for own in (TYPED, DATED, ODD) for how in (None, "lz4")],
    ARROW_FILE: [written(own, ARROW_FILE, how) for own in (TYPED, ODD) for how in (None, "zstd")],
    PARQUET: [
        *(parquet(own, compression=None) for own in (TYPED, DATED, ODD)),
        parquet(TYPED, row_group_size=15, data_page_version="2.0", store_schema=False),
        parquet(TYPED, compression=None, use_dictionary=False, column_encoding=DELTA),
    ],
}
QUERIES = [{}, {}, {"bad_values": "skip"}, {"timezone": "Europe/Paris", "date_order": "dmy"}]
MODEL = TREND | {"channels": ["y", "z0"]}
FLEET = "/v1/models/m"


def damaged(body, rng):
    body = bytearray(body)
    # In a binary file, moving the bytes that follow only ever breaks the first offset.
    in_place = b"\0" in body and rng.random() < 0.9
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, source = rng.randint(0, len(body)), rng.randint(0, len(body))
        new = rng.choice(
            [
                rng.randbytes(1),
                bytes(code ^ 1 << rng.randrange(8) for code in body[at : at + 1]),
                rng.choice(NUMBERS if in_place else WORDS),
                rng.choice(NUMBERS if in_place else WORDS),
                body[source : source + rng.choice([1, 4, 30])],
            ]
        )
        body[at : at + (len(new) if in_place else rng.choice([0, 0, 1, 1, 5, len(body)]))] = new
    return bytes(body)


def multipart(body, media):
    part = '--cut\r\nContent-Disposition: form-data; name="{}"; filename="a.b"\r\n'
    head = f"{part.format('spec')}\r\n{json.dumps(MODEL)}\r\n{part.format('data')}"
    return f"{head}Content-Type: {media}\r\n\r\n".encode() + body + b"\r\n--cut--\r\n"


def sent(client, rng, media, wrapping):
    body, query = rng.choice(FILES[media]), rng.choice(QUERIES)
    if wrapping == "gzip":
        packed = damaged(gzip.compress(body, mtime=0), rng), gzip.compress(damaged(body, rng))
        return upload(client, rng.choice(packed), media, **query)
    if wrapping is None and rng.random() < 0.2:
        return upload(client, damaged(body, rng), media, f"{FLEET}/measurements", **query)
    if wrapping is None and rng.random() < 0.6:
        return upload(client, damaged(body, rng), media, **query)
    form = (
        damaged(multipart(body, media), rng) if wrapping else multipart(damaged(body, rng), media)
    )
    query = query | {"format": rng.choice(list(formats.BY_NAME))}
    return upload(client, form, "multipart/form-data; boundary=cut", "/v1/filter", **query)


@pytest.mark.parametrize("kind", [*FILES, "long JSON", "gzip", "multipart"])
def test_a_damaged_file_is_read_or_refused_whole(serve, monkeypatch, kind):
    rng, statuses = random.Random(f"{SEED}{kind}"), Counter()
    choices = {"long JSON": [JSON, NDJSON], "gzip": [*FILES], "multipart": [*FILES]}
    if kind == "long JSON":
        monkeypatch.setattr(json_text, "_PIECE", 256)
        monkeypatch.setattr(json_text, "LONG", 0)
        monkeypatch.setattr(formats, "LONG", 0)
    with serve(**LIMITS, max_body_bytes=2**24) as client:
        create(client, MODEL)
        create(client, TREND | {"by": ["z1"]}, path=FLEET)
        for round_ in range(100 * TIMES):
            before, media = get(client, "state"), rng.choice(choices.get(kind, [kind]))
            with no_hang():
                answer = sent(client, rng, media, kind if kind in ("gzip", "multipart") else None)
            statuses[answer.status_code] += 1
            assert answer.status_code in (200, 413, 422), answer.text
            assert answer.is_success or not re.search("alloc", answer.text), answer.request.content
            assert answer.is_success or get(client, "state") == before
            if round_ % 20 == 19:
                assert_unspoiled(client, "s")
                # A session keeps to the form of its first time, which would shut other files out.
                client.delete(S)
                create(client, MODEL)
        for row in ok(client.get(f"{FLEET}/state"))["rows"]:
            assert_unspoiled(client, row["session"])
    assert statuses[200], statuses
    assert statuses[422], statuses
