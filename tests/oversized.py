"""A request past each default limit, and a server with 2 GiB of memory to send them to."""

import gzip
import http.client
import io
import json
import re
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from zlib_ng import gzip_ng

from service.tables.formats import ARROW, CSV, JSON, NDJSON, PARQUET
from tests.calls import LEVEL, S, create, timed
from tests.server import serving

MIB = 2**20
CAP, BODY = 2048 * MIB, 512 * MIB
POST = f"POST {S}/measurements"
FORM = "multipart/form-data; boundary=cut"
SWARM = {
    "kind": "nonlinear",
    "states": ["x"],
    "transition": {"x": "x"},
    "observation": {"y": "x"},
    "prior": {"mean": 0, "std": 1},
    "process_std": 1,
    "measurement_std": 1,
    "method": "particle",
    "particles": 1_000_000,
}


@contextmanager
def capped(store):
    """The cap is on writable memory. One on address space would count what is only reserved."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))

    with serving(store, preexec_fn=cap) as (process, client):
        create(client, LEVEL, timed([1, 2, 3]))
        create(client, SWARM, path="/v1/sessions/swarm")
        create(client, LEVEL, path="/v1/models/m")
        create(client, SWARM, path="/v1/models/swarm")
        yield process, client


def peak_bytes(process):
    return 1024 * int(
        re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    )


class Case(NamedTuple):
    what: str
    limit: str  # a pattern for the setting that the refusal names
    call: str
    body: bytes | list = b""  # a list is sent in chunks
    media: str = JSON
    copies: int = 1  # sent at once
    declared: int | None = None

    def _once(self, port):
        headers = {"content-type": self.media}
        headers |= {"content-length": self.declared} if self.declared else {}
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            connection.request(*self.call.split(), self.body, headers)
            sent, response = time.perf_counter(), connection.getresponse()
            return response.status, response.read().decode()[:500], time.perf_counter() - sent

    def refuse(self, client):
        """Raises unless every copy is refused by name. Gives the longest wait, once sent."""
        with ThreadPoolExecutor(self.copies) as threads:
            answers = list(threads.map(self._once, [client.base_url.port] * self.copies))
        for status, text, _ in answers:
            # Copies may crowd each other out before they reach the limit.
            crowded = self.copies > 1 and status == 503 and "MAX_BUFFERED_BYTES" in text
            named = status in (413, 422) and re.search(f"ESTIMAND_MAX_({self.limit})", text)
            assert named or crowded, (self.what, status, text)
        return max(seconds for *_, seconds in answers)


def bomb(unit, size, head=b"", tail=b""):
    """One gzip stream, of about this size unpacked."""
    with gzip_ng.GzipFile(fileobj=(packed := io.BytesIO()), mode="wb", compresslevel=6) as file:
        file.write(head)
        block = unit * (MIB // len(unit))
        for _ in range(size // MIB):
            file.write(block)
        file.write(tail)
    return packed.getvalue()


def form(spec, data):
    part = b'--cut\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b\r\n'
    return part % (b"spec", spec) + part % (b"data", data) + b"--cut--\r\n"


def as_arrow(column, batches=1):
    table, options = pa.table({"y": column}), pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(file := io.BytesIO(), table.schema, options=options) as writer:
        for _ in range(batches):
            writer.write_table(table)
    return file.getvalue()


def as_parquet(column, groups=1, **options):
    table, file = pa.table({"y": column}), io.BytesIO()
    with pq.ParquetWriter(file, table.schema, compression="zstd", **options) as writer:
        for _ in range(groups):
            writer.write_table(table)
    return file.getvalue()


def bodies():
    size, level = "BODY_BYTES", json.dumps(LEVEL).encode()
    yield Case("a declared length", size, POST, declared=BODY + 1)
    yield Case("a body in chunks", size, POST, [bytes(MIB)] * 513, CSV)
    zeros = bomb(b"\0", 2 * BODY)
    yield Case("a gzip bomb", size, POST, zeros, CSV)
    yield Case("eight gzip bombs at once", size, POST, zeros, CSV, copies=8)
    yield Case("a gzip bomb of many members", size, POST, gzip.compress(bytes(MIB)) * 4096)
    yield Case("a gzip bomb for a fleet", size, "POST /v1/models/m/measurements", zeros, CSV)
    yield Case("a gzip bomb as lines", size, "POST /api/v2/write", zeros, "text/plain")
    yield Case("a gzip bomb as a model", size, f"PUT {S}", zeros)
    yield Case("a gzip bomb as multipart", size, "POST /v1/filter", zeros, FORM)
    yield Case("a gzip bomb as a file", size, "POST /v1/filter", form(level, zeros), FORM)
    yield Case("a gzip bomb as a spec", size, "POST /v1/fits", form(zeros, b"y\n1"), FORM)


def files():
    size, cells, text = "BODY_BYTES", "CELLS", "1" * MIB
    yield Case("compressed Arrow", size, POST, as_arrow(np.zeros(MIB), 65), ARROW)
    long = as_parquet([text], 513, use_dictionary=False, write_statistics=False)
    yield Case("compressed Parquet", size, POST, long, PARQUET)
    repeated = pa.DictionaryArray.from_arrays(np.zeros(5000, np.int8), [text])
    yield Case("Arrow that repeats a text", size, POST, as_arrow(repeated), ARROW)
    yield Case("Parquet that repeats a text", size, POST, as_parquet(repeated), PARQUET)
    nothing = pa.ListArray.from_arrays([0, 4 * MIB], pa.nulls(4 * MIB))
    yield Case("Arrow with lists of nothing", cells, POST, as_arrow(nothing, 64), ARROW)
    bare = pa.table({"y": pa.Array.from_buffers(pa.null(), 2**40, [None])}).select([])
    with pa.ipc.new_stream(file := io.BytesIO(), bare.schema) as writer:
        writer.write_table(bare)
    yield Case("Arrow with rows of nothing", cells, f"POST {S}/predict", file.getvalue(), ARROW)
    flags = pa.ListArray.from_arrays([0, 4 * MIB], pa.nulls(4 * MIB, pa.float64()))
    yield Case("Parquet with lists of nothing", cells, POST, as_parquet(flags, 10), PARQUET)


def just_under():
    """These are within the limit on a body, but their tables would not fit under the cap."""
    room, size = "BUFFERED_BYTES|CELLS", BODY - MIB
    rows = bomb(b"1,1\n", size, b"t,y\n")
    yield Case("511 MiB of CSV", room, POST, rows, CSV)
    yield Case("511 MiB of CSV, eight at once", room, POST, rows, CSV, copies=8)
    yield Case("511 MiB of JSON", room, POST, bomb(b"{},", size, b"[", b"{}]"))
    lines = bomb(b"m,a=b y=1\n", size)
    yield Case("511 MiB of lines", room, "POST /write", lines, "text/plain")
    yield Case("511 MiB of Arrow", room, POST, as_arrow(np.zeros(MIB), 63), ARROW)
    yield Case("60 MiB of short CSV rows", room, POST, bomb(b"1\n", 60 * MIB, b"y\n"), CSV)
    yield Case("60 MiB of empty NDJSON rows", room, POST, bomb(b"{}\n", 60 * MIB), NDJSON)
    spaces = bomb(b" ", 160 * MIB, b"[", b"]")
    yield Case("160 MiB of spaces, four at once", room, POST, spaces, copies=4)
    yield Case("30,000,000 rows of Parquet", room, POST, as_parquet(np.zeros(MIB), 30), PARQUET)


def specs():
    def case(what, limit, call, document):
        return Case(what, limit, call, json.dumps(document).encode())

    put, fit = "PUT /v1/sessions/new", "POST /v1/fits"
    yield Case("33 levels of JSON", "JSON_DEPTH", POST, b"[" * 33 + b"]" * 33)
    yield Case("1,000,000 levels of JSON", "JSON_DEPTH", put, b'{"a":' * 10**6)
    yield Case("1,000,000 levels of NDJSON", "JSON_DEPTH", POST, b"{}\n" + b"[" * 10**6, NDJSON)
    for count in (257, 100_000):
        names = [f"c{k}" for k in range(count)]
        yield case(f"{count:,} channels", "STATES", put, LEVEL | {"channels": names})
        model = SWARM | {"states": names, "transition": {name: name for name in names}}
        yield case(f"{count:,} states", "STATES", put, model)
    yield case("a fleet's 100,000 states", "STATES", "PUT /v1/models/new", model)
    wide = {"kind": "linear", "transition": np.eye(1000).tolist(), "observation": [[1] * 1000]}
    yield case("a matrix of 1,000 states", "STATES", put, wide)
    seasons = [{"period": 10**7, "harmonics": 1000}]
    yield case("1,000 harmonics", "STATES", put, LEVEL | {"seasons": seasons})
    yield case("1,000,001 particles", "PARTICLES", put, SWARM | {"particles": 1_000_001})
    for count in (1000, 10**6):
        model = SWARM | {"transition": {"x": "x" + "+x" * count}}
        yield case(f"a formula of {2 * count + 1:,} characters", "FORMULA_CHARACTERS", put, model)
    line = {"kind": "linear", "target": "y", "data": {"x": 1, "y": 1}, "inputs": ["x"]}
    terms = [f"x+{k}" for k in range(5001)]
    yield case("5,001 terms", "TERMS", fit, line | {"terms": terms})
    yield case(
        "degree 30 in 100 inputs", "TERMS", fit, line | {"inputs": names[:100], "degree": 30}
    )
    yield Case("a forecast", "GENERATED_ROWS", f"GET {S}/forecast?steps=10000001")
    yield Case("a grid", "GENERATED_ROWS", f"GET {S}/history?every=1ns")
    yield Case("a forecast too large for the cap", "CELLS", f"GET {S}/forecast?steps=10000000")
    rows = timed([1] * 100_000)
    yield case("a long upload", "SECONDS", "POST /v1/sessions/swarm/measurements", rows)
    fed = [row | {"session": row["t"]} for row in rows]
    yield case("a long upload to a fleet", "SECONDS", "POST /v1/models/swarm/measurements", fed)
    yield case("a long filter", "SECONDS", "POST /v1/filter", SWARM | {"data": rows})
    yield Case("a long forecast", "SECONDS", "GET /v1/sessions/swarm/forecast?steps=100000")
    search = {"by": "cv", "folds": 1000, "over": {"degree": [3000, 4000]}}
    data = [{"x": k, "y": k % 7} for k in range(5000)]
    yield case("a long fit", "SECONDS", fit, line | {"select": search, "data": data})


GROUPS = {"bodies": bodies, "files": files, "just under": just_under, "specs": specs}
