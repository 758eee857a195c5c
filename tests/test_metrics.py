"""The service's own metrics, as text and as a real Prometheus sees them."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager, suppress

import httpx
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from service.app import create_app
from service.errors import Unavailable
from service.settings import Settings
from service.store.view import View
from tests.calls import LEVEL, S, create, eventually, ok, post, refused, timed
from tests.server import ROOT, free_port, serving

POSTS = {"route": "/v1/sessions/{name}/measurements", "method": "POST"}


def samples(client):
    response = client.get("/metrics")
    assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
    return [s for family in text_string_to_metric_families(response.text) for s in family.samples]


def total(found, name, **labels):
    values = [s.value for s in found if s.name == name and labels.items() <= s.labels.items()]
    assert values, name
    return sum(values)


def test_requests_are_counted_and_timed_by_route_and_status(serve):
    with serve(api_key="secret") as client:
        refused(client.post(f"{S}/measurements", json={"y": 1}), 401)
        client.headers["Authorization"] = "Bearer secret"
        create(client, LEVEL, {"t": 1, "y": 1})
        post(client, {"t": 2, "y": 1})
        refused(client.post(f"{S}/measurements", json={"y": "high"}))
        refused(client.post(f"{S}/measurements?colour=red", json={"y": 1}))
        found = samples(client)
    for status, count in (("200", 2), ("401", 1), ("422", 2)):
        assert total(found, "estimand_requests_total", **POSTS, status=status) == count
    assert total(found, "estimand_request_seconds_count", **POSTS) == 5
    assert total(found, "estimand_request_seconds_bucket", **POSTS, le="120.0") == 5
    assert 0 < total(found, "estimand_request_seconds_sum", **POSTS) < 60
    assert total(found, "estimand_requests_in_progress") == 1


def test_rows_lines_commits_and_sessions_are_counted(client):
    create(client, LEVEL, timed([1, 1, 1], gap=10))
    post(client, [{"t": 0, "y": 1}, {"t": 5, "y": 1}, {"t": 30, "y": 1000}])
    ok(client.put("/v1/models/m", json=LEVEL), 201)
    lines = "m,id=a y=1\nm,id=b y=1\nm,id=c other=1\nbad\ncpu idle=1"
    ok(client.post("/write", content=lines), 400)
    found = samples(client)
    expected = {"rows_accepted": 7, "rows_duplicate": 1, "rows_late": 1, "rows_outlier": 1}
    expected |= {"lines_refused": 2, "lines_ignored": 1, "commits": 5, "store_failures": 0}
    assert {name: total(found, f"estimand_{name}_total") for name in expected} == expected
    assert total(found, "estimand_commit_seconds_total") > 0
    assert total(found, "estimand_sessions_in_memory") == 1
    assert total(found, "estimand_session_bytes") > 1000
    assert total(found, "estimand_fleet_learning_backlog") == 0


def test_metrics_outlast_the_store(client, monkeypatch):
    def fail(_):
        raise Unavailable("The store cannot be read.")

    monkeypatch.setattr(View, "lesson_count", fail)
    names = {sample.name for sample in samples(client)}
    assert "estimand_store_writable" in names
    assert "estimand_fleet_learning_backlog" not in names


def test_the_manual_names_every_metric(client):
    ok(client.get("/healthz"))
    manual = (ROOT / "docs" / "pipelines.md").read_text()
    for name in re.findall(r"# TYPE estimand_(\w+)", client.get("/metrics").text):
        assert f"`{name}`" in manual


def test_labels_are_templates_whatever_clients_send(client):
    templates = {path for path in ok(client.get("/openapi.json"))["paths"] if path != "/metrics"}
    for name in ("private", "private:a,b"):
        for path in (*templates, "/{name}", "/v1/{name}/s", "/v1/sessions/s/{name}"):
            client.request("PRIVATE", path.format(name=name))
    found = [s.labels for s in samples(client) if s.name == "estimand_requests_total"]
    assert {labels["route"] for labels in found} == templates | {"/openapi.json", "other"}
    assert {labels["method"] for labels in found} == {"GET", "other"}


def test_any_worker_answers_for_all(tmp_path, monkeypatch):
    monkeypatch.setattr("service.routes.siblings.parent_process", object)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    @contextmanager
    def worker(pid):
        settings = Settings(store=tmp_path / f"{pid}.db")
        monkeypatch.setattr("service.routes.siblings.getpid", lambda: pid)
        with TestClient(create_app(settings), base_url="http://localhost") as client:
            yield client

    def checks(client):
        found = [s for s in samples(client) if s.name == "estimand_requests_total"]
        return {s.labels["worker"]: s.value for s in found if s.labels["route"] == "/healthz"}

    with worker(1) as first:
        with worker(2) as second:
            for client in (first, second, second):
                ok(client.get("/healthz"))
            eventually(lambda: checks(first) == {"1": 1, "2": 2})
            ok(first.get("/healthz"))
            assert checks(first) == checks(second) == {"1": 2, "2": 2}
            (folder,) = tmp_path.glob("estimand-metrics-*")
            left_by_a_crash = shutil.copy(folder / "2.json", folder / "3.json")
            os.utime(left_by_a_crash, (0, 0))
        assert checks(first) == {"1": 2}
        with monkeypatch.context() as patch:
            patch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
            assert checks(first) == {"1": 2}
    assert not folder.exists()


@contextmanager
def prometheus(folder, target, key, paths):
    """Yields a function from a query to its values."""
    jobs = [
        {
            "job_name": path,
            "metrics_path": path,
            "authorization": {"credentials": key},
            "static_configs": [{"targets": [target]}],
        }
        for path in paths
    ]
    config = {"global": {"scrape_interval": "200ms"}, "scrape_configs": jobs}
    (folder / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=series"]
    process = subprocess.Popen([*command, f"--web.listen-address={address}"], cwd=folder)

    def values(query):
        with suppress(httpx.TransportError):
            response = client.get("/api/v1/query", params={"query": query})
            if response.is_success:
                return [float(own["value"][1]) for own in response.json()["data"]["result"]]
        return []

    try:
        with httpx.Client(base_url=f"http://{address}", trust_env=False) as client:
            yield values
    finally:
        process.kill()
        process.wait()


@pytest.mark.skipif(
    not (shutil.which("prometheus") or os.environ.get("CI")), reason="needs Prometheus"
)
def test_prometheus_scrapes_a_real_server_with_the_read_key(tmp_path, monkeypatch):
    monkeypatch.setenv("ESTIMAND_API_KEY", "secret")
    monkeypatch.setenv("ESTIMAND_READ_KEY", "reader")
    paths = ["/metrics", "/v1/models/tank/metrics"]
    with (
        serving(tmp_path / "s.db") as (_, client),
        prometheus(tmp_path, client.base_url.netloc.decode(), "reader", paths) as values,
    ):
        client.headers["Authorization"] = "Bearer secret"
        create(client, LEVEL, timed([1, 2, 3]))
        ok(client.put("/v1/models/tank", json=LEVEL), 201)
        ok(client.post("/write", content='tank,id=a"b y=4.5'), 204)
        text = client.get("/metrics").text
        subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
        eventually(lambda: values('rate(estimand_requests_total{route="/metrics"}[1m]) > 0'), 60)
        eventually(lambda: values("up") == [1, 1])
        eventually(lambda: 4.5 in values('{model="tank",session=~".*a\\"b"}'))
        assert values('sum(estimand_requests_total{method="POST"})') == [2]
        (median,) = values(
            'histogram_quantile(0.5, estimand_request_seconds_bucket{route="/write"})'
        )
        assert 0 < median < 30
        assert values("process_resident_memory_bytes")[0] > 10**7
        assert values("process_cpu_seconds_total")[0] > 0
