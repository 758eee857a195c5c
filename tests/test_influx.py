"""InfluxDB's routes, as Telegraf and the official client use them."""

import gzip

import pytest
from influxdb_client import InfluxDBClient, Point, WritePrecision
from influxdb_client.client.write_api import SYNCHRONOUS
from influxdb_client.rest import ApiException

from service.errors import Unavailable
from service.fleets.registry import Fleets
from tests.calls import LEVEL, column, ok
from tests.server import serving

KEY, LINE = "s3cret+/=:", b"tank,host=a y=1 1700000000000000000\n"
FULL = {"Authorization": f"Bearer {KEY}"}


class Telegraf:
    """What its outputs `influxdb` and `influxdb_v2` send, and what they make of the answer."""

    def __init__(self, client, version):
        self.client, self.version = client, version

    def write(self, lines, key=KEY, pack=gzip.compress, query="", **headers):
        headers = {"Content-Type": "text/plain; charset=utf-8", "Content-Encoding": "gzip"} | {
            name.replace("_", "-").title(): value for name, value in headers.items()
        }
        if self.version == 1:
            url, auth = "/write?db=telegraf", ("telegraf", key)
        else:
            url, auth = "/api/v2/write?org=o&bucket=b", None
            headers["Authorization"] = f"Token {key}"
        body = iter([pack(lines)])
        response = self.client.post(url + query, content=body, headers=headers, auth=auth)
        if response.status_code == 204:
            return "sent"
        return self._first(response) if self.version == 1 else self._second(response)

    def _first(self, response):
        if response.headers["content-type"] != "application/json":
            self.message = response.text
            return "retried"
        self.message = response.json()["error"]
        if "database not found" in self.message:
            return "retried"
        hopeless = "partial write" in self.message or "unable to parse" in self.message
        return "dropped" if response.is_client_error or hopeless else "retried"

    def _second(self, response):
        assert response.json().keys() == {"code", "message"}
        self.message = response.json()["message"]
        if response.status_code == 413:
            return "halved"
        again = response.status_code in (401, 403, 429) or response.is_server_error
        return "retried" if again else "dropped"


@pytest.fixture(params=[1, 2])
def telegraf(request, serve):
    with serve(api_key=KEY, read_key="reader", max_body_bytes=2000) as client:
        ok(client.put("/v1/models/tank", json=LEVEL, headers=FULL), 201)
        yield Telegraf(client, request.param)


def test_what_can_later_succeed_is_retried(telegraf, monkeypatch):
    assert telegraf.write(LINE, "wrong") == telegraf.write(LINE, "reader") == "retried"

    load = telegraf.client.app_state["load"]
    for load.requests, load.bytes in ((10**6, 0), (0, 2**40)):
        assert telegraf.write(LINE) == "retried"
        assert "in progress" in telegraf.message
    load.bytes = 0

    async def fail(*_, **__):
        raise Unavailable("The disk reports a partial write, and was unable to parse a page.")

    with monkeypatch.context() as patch:
        patch.setattr(Fleets, "feed", fail)
        assert telegraf.write(LINE + b"bad") == "retried"

    assert telegraf.write(LINE) == telegraf.write(LINE) == telegraf.write(b"") == "sent"
    assert ok(telegraf.client.get("/v1/sessions/tank:a/state", headers=FULL))["count"] == 1


def test_what_cannot_succeed_is_dropped(telegraf):
    for lines in (b"cpu usage=1", b"database not found", LINE + b"tank y="):
        assert telegraf.write(lines) == "dropped"
    assert telegraf.write(LINE, pack=lambda text: gzip.compress(text)[:-9]) == "dropped"
    assert telegraf.write(LINE, content_encoding="zstd") == "dropped"
    assert telegraf.write(LINE, query="&precision=weeks") == "dropped"
    assert telegraf.write(LINE, query="&precison=s") == "dropped"
    assert "Did you mean 'precision'" in telegraf.message


def test_too_much_is_halved_where_telegraf_can(telegraf):
    for pack in (gzip.compress, bytes):
        outcome = telegraf.write(LINE * 100, pack=pack)
        assert outcome == ("dropped" if telegraf.version == 1 else "halved")
        assert "ESTIMAND_MAX_BODY_BYTES" in telegraf.message


def test_a_write_past_its_time_is_halved(serve):
    with serve(max_seconds=1e-9) as client:
        assert Telegraf(client, 2).write(LINE) == "halved"


@pytest.mark.parametrize("version", [1, 2])
def test_without_a_key_any_credentials_do_but_no_web_page(client, version):
    ok(client.put("/v1/models/tank", json=LEVEL), 201)
    telegraf = Telegraf(client, version)
    assert telegraf.write(LINE, "anything") == "sent"
    assert telegraf.write(LINE, origin="https://other.example") == "retried"


def test_every_form_of_credentials_works_on_these_routes_alone(serve):
    def forms(key):
        yield {"headers": {"Authorization": f"Token {key}"}}
        yield {"headers": {"Authorization": f"Token ada:{key}"}}
        yield {"auth": ("ada", key)}
        yield {"params": {"u": "ada", "p": key}}

    with serve(api_key=KEY) as client:
        for path in ("/write", "/api/v2/write"):
            for right, wrong in zip(forms(KEY), forms(KEY[:-1]), strict=True):
                assert client.post(path, **right).status_code == 204
                assert client.post(path, **wrong).status_code == 401
                assert client.get("/v1/sessions", **right).status_code == 401
            ok(client.post(f"{path}?p={KEY}&rp=autogen&consistency=all&orgID=1"), 204)
            ok(client.post(path, headers=FULL), 204)
            assert client.post(path, headers={"Authorization": "Basic a"}).status_code == 401


def test_the_references_examples_work(client):
    ok(client.put("/v1/models/tank", json={**LEVEL, "channels": ["temp"]}), 201)
    paths = ok(client.get("/openapi.json"))["paths"]
    for path, sent_as in (("/write", "content"), ("/api/v2/write", "content"), ("/query", "data")):
        (body,) = paths[path]["post"]["requestBody"]["content"].values()
        assert client.post(path, **{sent_as: body["example"]}).is_success


def test_only_create_database_is_understood(client):
    statement = {"q": 'CREATE DATABASE "telegraf"'}
    for sent in ({"data": statement}, {"params": statement}):
        assert ok(client.post("/query", **sent)) == {"results": [{}]}
    assert "CREATE DATABASE" in ok(client.post("/query", data={"q": "SELECT 1"}), 400)["error"]
    assert "GET '/write'" in ok(client.get("/write"), 405)["error"]
    ok(client.head("/ping"), 204)


def test_the_official_client_writes_to_a_real_server(tmp_path, monkeypatch):
    monkeypatch.setenv("ESTIMAND_API_KEY", KEY)
    with serving(tmp_path / "s.db") as (_, client):
        client.headers.update(FULL)
        ok(client.put("/v1/models/tank", json={**LEVEL, "by": ["site"]}), 201)
        url = str(client.base_url)
        points = [
            Point("tank").tag("site", "a b,c=d").field("y", y).field("note", 'x\n"y"\\').time(t)
            for t, y in enumerate([1.5, 2, True], 1_700_000_000_000_000_001)
        ]
        with InfluxDBClient(url, KEY, org="any", enable_gzip=True) as influx:
            assert influx.ping()
            assert influx.version() == ok(client.get("/openapi.json"))["info"]["version"]
            writer = influx.write_api(SYNCHRONOUS)
            writer.write("any", record=points)
            lines = ["cpu usage=1", r"tank,site=a\ b\,c\=d y=4 1700000001"]
            with pytest.raises(ApiException) as error:
                writer.write("any", record=lines, write_precision=WritePrecision.S)
            assert error.value.message.startswith("partial write: Line 1 ('cpu usage=1'): ")
        with InfluxDBClient(url, "wrong", org="any") as influx:
            assert not influx.ping()
        rows = ok(client.get("/v1/sessions/tank:a b%252Cc=d/measurements"))["rows"]
    assert column(rows, "y") == [1.5, 2, 1, 4]
    assert column(rows, "t")[2:] == ["2023-11-14T22:13:20.000000003Z", "2023-11-14T22:13:21Z"]
