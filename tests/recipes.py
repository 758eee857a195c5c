"""The manual's blocks that are meant for other programs, each used as its program would use it."""

import ast
import csv
import json
import os
import shutil
import subprocess
import sys
import tomllib
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from string import Template
from types import SimpleNamespace
from typing import NamedTuple
from urllib.parse import quote

import httpx
import jinja2
import pytest
import yaml

from tests.calls import eventually, ok
from tests.server import ROOT, free_port

KEY = "hunter2"
# The pages whose server needs the key.
KEYED = {"python.md", "microcontrollers.md", "home-assistant.md", "monitoring.md"}


class Stage(NamedTuple):
    client: httpx.Client
    folder: Path  # the server's, with its store and its log

    def localised(self, text):
        address = self.client.base_url.netloc.decode()
        return text.replace("localhost:8000", address).replace("YOUR_KEY", KEY)

    def count(self, session):
        return ok(self.client.get(f"/v1/sessions/{session}/state"))["count"]


def output_of(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def installed(program):
    return shutil.which(program) or pytest.skip(f"needs {program}")


def python_client(texts, stage):
    exec("".join(texts), names := {})
    before, answers = stage.count("tank"), []

    def lose_the_first(response):
        answers.append(response.status_code)
        if len(answers) == 1:
            raise httpx.ReadError("lost")

    with closing(names["client"]) as client:
        client.event_hooks = {"response": [lose_the_first]}
        names["post"]("tank", '{"depth": 1.5}')
        assert (answers, stage.count("tank")) == ([200, 200], before + 1)
        with pytest.raises(RuntimeError, match="no session 'absent'"):
            next(names["states"]("absent"))


def board(texts, stage):
    # MicroPython lacks most newer syntax, into which a formatter may rewrite the page.
    ast.parse("".join(texts), feature_version=(3, 7))
    outage = f"""
working, URL = URL, "http://127.0.0.1:{free_port()}/"
for place in range(25):
    record({{"temp": 18 + place / 100}})
assert len(waiting) == 25
URL = working
record({{"temp": None}})
assert not waiting
waiting.append({{"t": "2026-03-04T05:06:07Z", "temp": "garbled"}})
record({{"temp": 17}})
waiting.append({{"t": "broken", "temp": 17}})
record({{"temp": None}})
assert not waiting
"""
    Path("main.py").write_text("".join(texts) + outage)
    assert "broken" in output_of(shutil.which("micropython") or sys.executable, "main.py")
    assert stage.count("shed") == 2 + 25 + 1 + 2


def home_assistant(texts, stage):
    secrets, *parts = texts

    class Loader(yaml.SafeLoader):
        pass

    Loader.add_constructor("!secret", lambda _, node: yaml.safe_load(secrets)[node.value])
    config = yaml.load("".join(parts), Loader)
    (automation,), (sensor,) = config["automation estimand"], config["sensor"]
    (action,), (entity,) = automation["actions"], automation["triggers"][0]["entity_id"]
    command = config["rest_command"][action["action"].removeprefix("rest_command.")]

    def filled(template, **names):
        return jinja2.Template(template, undefined=jinja2.StrictUndefined).render(names)

    def change(state, time):
        trigger = {"entity_id": entity, "to_state": SimpleNamespace(state=state, last_changed=time)}
        assert filled(automation["conditions"], trigger=trigger) == "True"
        data = {name: filled(value, trigger=trigger) for name, value in action["data"].items()}
        headers = command["headers"] | {"Content-Type": command["content_type"]}
        body = filled(command["payload"], **data)
        ok(httpx.request(command["method"], command["url"], content=body, headers=headers))

    def estimate():
        answer = httpx.get(sensor["resource"], headers=sensor["headers"]).json()
        if filled(sensor["availability"], value_json=answer) == "False":
            return None
        assert set(sensor["json_attributes"]) <= answer.keys()
        return float(filled(sensor["value_template"], value_json=answer))

    start = datetime.now(UTC) - timedelta(minutes=20)
    assert estimate() is None
    change("unknown", start)
    assert estimate() is None
    for minute, state in enumerate(["11.9", "12.1", "12.0"] * 5 + ["unavailable"], 1):
        change(state, start + timedelta(minutes=minute))
    assert estimate() == pytest.approx(12, abs=0.11)


def telegraf(texts, stage):
    outputs = tomllib.loads(Template("".join(texts)).substitute(os.environ))["outputs"]
    (new,), (old,) = outputs["influxdb_v2"], outputs["influxdb"]

    def write(output, path, depth, **options):
        line = f"{output['namepass'][0]},host=pi,site=north,id=7 depth={depth}"
        ok(httpx.post(output["urls"][0] + path, content=line, **options), 204)

    query = {"org": new["organization"], "bucket": new["bucket"]}
    write(new, "/api/v2/write", 1, params=query, headers={"Authorization": f"Token {new['token']}"})
    write(old, "/write?db=telegraf", 2, auth=(old["username"], old["password"]))
    assert stage.count("tank:north,7") == 2


def prometheus(texts, stage):
    Path("prometheus.yml").write_text(text := "".join(texts))
    output_of(installed("promtool"), "check", "config", "--syntax-only", "prometheus.yml")
    own, fleet = (
        stage.client.get(
            f"http://{job['static_configs'][0]['targets'][0]}{job.get('metrics_path', '/metrics')}"
        ).text
        for job in yaml.safe_load(text)["scrape_configs"]
    )
    assert "estimand_requests_total{" in own
    assert "estimand_estimate{" in fleet


def infinity(texts, stage):
    def table(url):
        return list(csv.DictReader(stage.client.get(url.strip()).text.splitlines()))

    devices, history = texts
    (device,), now = table(devices), int(datetime.now(UTC).timestamp() * 1000)
    for name, value in {
        "device:percentencode": quote(device["session"]),
        "__timeFrom": now - 600_000,
        "__timeTo": now + 1000,
    }.items():
        history = history.replace(f"${{{name}}}", str(value))
    rows = table(history)
    assert [float(row["depth_measured"]) for row in rows] == [1, 2]
    assert {"t", "depth", "depth_std"} <= rows[0].keys()


def event_reader(texts, stage):
    url = f"{stage.client.base_url}/v1/sessions/room"
    use = f"""
await follow("{url}/events", "any", (type, data) => {{
  console.log(type, data.count ?? data.session);
  if (type === "message") fetch("{url}", {{ method: "DELETE" }});
}});
"""
    Path("follow.mjs").write_text("".join(texts) + use)
    expected = f"message {stage.count('room')}\ndeleted room\n"
    assert output_of(installed("node"), "follow.mjs") == expected


def log_line(texts, stage):
    (shown,), log = map(json.loads, texts), stage.folder / "log"
    stage.client.request(shown["method"], shown["path"])
    eventually(lambda: shown["path"] in log.read_text())
    logged = json.loads(
        next(line for line in log.read_text().splitlines() if shown["path"] in line)
    )
    assert logged | {name: shown[name] for name in ("time", "pid", "seconds", "client")} == shown


def source_files(texts, _):
    """`test_new_kinds` puts them where they belong, and uses them."""
    for text in texts:
        assert (ROOT / text.splitlines()[0].removeprefix("# ")).parent.is_dir()


# By page and language, in the order in which they run.
RECIPES = {
    "extending.md": {"py": source_files},
    "python.md": {"python": python_client},
    "microcontrollers.md": {"python": board},
    "home-assistant.md": {"yaml": home_assistant},
    "monitoring.md": {"toml": telegraf, "yaml": prometheus, "url": infinity},
    "sessions.md": {"js": event_reader},
    "pipelines.md": {"jsonl": log_line},
}
