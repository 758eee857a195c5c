"""The log of a real server: one line an event, and never a secret."""

import base64
import json
import subprocess
import sys

import pytest

from tests.calls import LEVEL, S, create, ok, refused
from tests.server import ROOT, SERVE, running

KEY, READ_KEY = "9f86d081884c7d65" * 4 + "+/=", "r3ader"
# The service, with a route that fails as a bug would.
FAULTY = """
from service.cli import main
from service.sessions.registry import Sessions

async def fail(self, name):
    raise RuntimeError(f"cannot read {name}\\nfrom postgresql://ada:l0velace@db/estimand")

Sessions.snapshot = fail
main()
"""


def logged(text):
    """Every line is JSON, wherever a reader thinks that lines end."""
    return [json.loads(line) for line in text.splitlines()]


def test_a_server_logs_refusals_and_failures_but_no_key(tmp_path, monkeypatch):
    monkeypatch.setenv("ESTIMAND_API_KEY", KEY)
    monkeypatch.setenv("ESTIMAND_READ_KEY", READ_KEY)
    command = [sys.executable, "-c", FAULTY, "serve", "--store", str(tmp_path / "s.db")]
    forged = '\n{"level":"info","message":"forged"}\u2028\r'
    with (
        (file := tmp_path / "log").open("w") as log,
        running(command, stderr=log, stdout=log) as (_, client),
    ):
        refused(client.get("/v1/sessions", headers={"Authorization": "Bearer an-old-key"}), 401)
        ok(client.get("/ping", params={"u": "ada", "p": "an-old-key"}), 401)
        ok(client.get("/ping", auth=("ada", "an-old-key")), 401)
        refused(client.get(f"/v1/sessions/{KEY}"), 401)
        client.headers["Authorization"] = f"Bearer {KEY}"
        create(client, LEVEL, {"y": 1})
        refused(client.get(f"/{KEY}"), 404)
        refused(client.get("/v1/sessions", params={KEY: "", "limit": READ_KEY}))
        refused(client.get("/v1/sessions", params={"limit": READ_KEY}))
        refused(client.get(client.base_url.copy_with(path="/a%0A%E2%80%A8%0Db")), 404)
        refused(client.put(S, json={**LEVEL, forged: 1}))
        assert client.get(f"/v1/sessions/{KEY[:64]}/state").status_code == 500
    text = file.read_text()
    basic = base64.b64encode(b"ada:an-old-key").decode()
    for secret in (KEY[:12], KEY[5:17], READ_KEY, "an-old-key", basic, "l0velace"):
        assert secret not in text
    lines = logged(text)
    answers = [line for line in lines if "status" in line]
    assert [line["status"] for line in answers] == [401] * 4 + [404, 422, 422, 404, 422, 500]
    assert [line["level"] for line in answers] == ["warning"] * 9 + ["error"]
    assert answers[0]["message"].startswith("The key is missing or wrong")
    assert answers[3]["path"] == "/v1/sessions/***"
    assert answers[7]["path"] == "/a\n\u2028\rb"
    (failure,) = [line for line in lines if "traceback" in line]
    assert failure["traceback"].endswith("cannot read ***\nfrom postgresql://ada:***@db/estimand")
    assert any(line["logger"] == "uvicorn" and "running on" in line["message"] for line in lines)


SCRIPT = """
import logging, pathlib, sys, threading, warnings
from service import logs
from service.routes.access import full_key
from service.settings import Settings

folder, store = sys.argv[1:]
logs.start(Settings(store=store))
key = full_key(Settings(store=pathlib.Path(folder, "s.db"), read_key="reader"))
logging.getLogger("library").info("chatter")
logging.getLogger("library").warning("%s", key)
warnings.warn("two\\nlines")
thread = threading.Thread(target=int, args=("p@ss/word",))
thread.start()
thread.join()
raise OSError(f"{store}: bad port 'word'")
"""


@pytest.mark.parametrize(
    "store", ["postgresql://ada:p@ss/word@db/e", "postgresql://db/e?password=p%40ss/word"]
)
def test_warnings_and_uncaught_errors_are_lines_without_secrets(tmp_path, store):
    command = [sys.executable, "-c", SCRIPT, tmp_path, store]
    text = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stderr
    kept, key, warning, in_thread, uncaught = logged(text)
    assert "s.db.key" in kept["message"]
    assert key["message"] == "***"
    assert "two\nlines" in warning["message"]
    assert in_thread["traceback"].endswith("'***'")
    assert uncaught["traceback"].endswith("bad port '***'")
    assert "ss/" not in text


def test_a_message_that_repeats_is_written_once_a_second():
    script = "import logging; from service import logs; logs.start(logs.Settings())\n"
    script += "for k in range(200): logging.error('Fault %d', k % 2)"
    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True)
    said = [(line["time"][:19], line["message"]) for line in logged(result.stderr)]
    assert len(said) == len(set(said)) >= 2


def test_a_bad_setting_is_one_plain_line(monkeypatch):
    monkeypatch.setenv("ESTIMAND_LOG_LEVEL", "loud")
    result = subprocess.run(SERVE, cwd=ROOT, capture_output=True, text=True, timeout=60)
    (line,) = result.stderr.splitlines()
    assert line.startswith("estimand: setting log_level")


def test_debug_logs_every_request(serve, caplog):
    caplog.set_level("DEBUG", "estimand")
    with serve() as client:
        for _ in range(30):
            ok(client.get("/v1/sessions"))
    assert [record.fields["status"] for record in caplog.records if record.name == "estimand"] == [
        200
    ] * 30


def test_a_flood_of_refusals_is_counted_and_not_written(client, caplog, monkeypatch):
    for module in ("access", "traffic"):
        monkeypatch.setattr(f"service.routes.{module}.perf_counter", lambda: second)
    for second in [1.0] * 50 + [2.0]:  # noqa: B007
        refused(client.get(S), 404)
    lines = [record.fields for record in caplog.records if record.name == "estimand"]
    assert [line.get("unlogged") for line in lines] == [None] * 20 + [30]
