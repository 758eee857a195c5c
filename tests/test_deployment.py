"""The files under deploy/, with the programs that need no container."""

import json
import os
import re
import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from string import Template

import httpx
import pytest
import yaml

from tests.calls import LEVEL, TREND, S, create, eventually, get, ok, paged, post, refused, upload
from tests.server import ROOT, free_port, serving
from tests.stores import on_postgres

DEPLOY = ROOT / "deploy"
PROMETHEUS = DEPLOY / "prometheus" / "prometheus.yml"
NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
needs_nginx = pytest.mark.skipif(not NGINX, reason="needs nginx")


def answers(client, path):
    try:
        return client.get(path).status_code == 200
    except httpx.TransportError:
        return False


@contextmanager
def program(command, port, ready, log, **options):
    """Yields a client, once the path `ready` answers."""
    with (
        log.open("a") as file,
        subprocess.Popen(command, stdout=file, stderr=file, **options) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):
        try:
            eventually(lambda: process.poll() is not None or answers(client, ready))
            assert process.poll() is None, log.read_text()
            yield client
        finally:
            process.terminate()


def proxy(folder, ports):
    """The proxy as it is deployed, but with addresses on loopback in place of Docker's DNS."""
    own, (server, replicas) = free_port(), map(read, ("nginx/proxy.conf", "nginx/replicas.conf"))
    servers = "".join(rf"server 127.0.0.1:{port}\1" for port in ports)
    replicas = re.sub("server replica:8000 resolve(.*;)", servers, replicas)
    replicas = re.sub("resolver .*;", "", replicas)
    server = server.replace("listen 8080", f"listen 127.0.0.1:{own}")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (file := folder / "nginx.conf").write_text(
        f"daemon off; pid pid; events {{}} http {{ {paths}\n{replicas}\n{server} }}"
    )
    command = [NGINX, "-p", folder, "-c", file, "-e", "stderr"]
    return program(command, own, "/healthz", folder / "nginx.log")


def read(name):
    return (DEPLOY / name).read_text()


@needs_nginx
@on_postgres
def test_the_proxy_serves_from_whichever_replica_is_up(store, tmp_path):
    env = os.environ | {"ESTIMAND_API_KEY": "hunter2"}
    with ExitStack() as stack:
        replicas = [stack.enter_context(serving(store, env=env)) for _ in range(2)]
        client = stack.enter_context(proxy(tmp_path, [own.base_url.port for _, own in replicas]))
        refused(client.get("/v1/sessions"), 401)
        client.headers["authorization"] = "Bearer hunter2"
        create(client, TREND)
        # Over nginx's own limit of 1 MiB.
        text = "t,y\n" + "".join(f"{t},{t % 9}.0625\n" for t in range(100_000))
        assert ok(upload(client, text))["accepted"] == 100_000
        assert len(paged(client, "history", to=9, limit=3)) == 10
        with client.stream("GET", f"{S}/events") as events:
            states = (json.loads(line[5:]) for line in events.iter_lines() if line[:5] == "data:")
            assert next(states)["count"] == 100_000
            post(client, {"y": 1})
            assert next(states)["count"] == 100_001

        (first, _), (second, _) = replicas
        first.kill()
        first.wait()
        for y in range(4):
            ok(client.post(f"{S}/measurements", json={"y": y}))
        assert get(client, "state")["count"] == 100_005
        second.kill()
        second.wait()
        response = client.post("/write?p=hunter2", content="m y=1")
        assert "No replica" in refused(response, 503)
        assert response.headers["retry-after"]
    assert '"path":"/write"' in (log := (tmp_path / "nginx.log").read_text())
    assert "hunter2" not in log


class Unanswering(BaseHTTPRequestHandler):
    """A replica that dies after it has taken a request, or that sends an event and then waits."""

    def do_GET(self):
        if self.path == "/drop":
            self.do_POST()
            return
        self.send_response(200)
        self.end_headers()
        if self.path == "/events":
            self.wfile.write(b"data: 1\n\n")
            self.server.seen.wait(60)

    def do_POST(self):
        self.server.taken.append(self.command)
        self.connection.shutdown(socket.SHUT_RDWR)


@needs_nginx
def test_the_proxy_never_repeats_a_post_or_holds_back_an_event(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Unanswering) as server, ExitStack() as stack:
        server.taken, server.seen = [], threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        stack.callback(server.shutdown)
        client = stack.enter_context(proxy(tmp_path, [server.server_port] * 2))
        stack.callback(server.seen.set)
        for method in ("POST", "GET"):
            refused(client.request(method, "/drop"), 503)
        assert server.taken == ["POST", "GET", "GET"]
        with client.stream("GET", "/events", timeout=10) as events:
            assert next(events.iter_lines()) == "data: 1"


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus")
def test_prometheus_has_an_answer_to_every_query_of_the_dashboard(store, tmp_path):
    subprocess.run(["promtool", "check", "config", "--syntax-only", PROMETHEUS], check=True)
    dashboard = json.loads(read("grafana/dashboards/fleet.json"))
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    chosen = {"model": "b", "state": "y", "session": "b:one"}
    env = os.environ | {"ESTIMAND_API_KEY": "writer", "ESTIMAND_READ_KEY": "reader"}
    env |= {"MONITORED_SERVICE": "127.0.0.1", "MONITORED_MODELS": "a,b", "TMPDIR": str(tmp_path)}

    with serving(store, env=env) as (_, client):
        client.headers["authorization"] = "Bearer writer"
        for model in "ab":
            create(client, LEVEL, {"session": "one", "y": 1}, f"/v1/models/{model}")
        # A fixed address takes the place of Docker's DNS.
        fixed = 'static_configs: [{targets: ["MONITORED_SERVICE:8000"]}]'
        text = re.sub("dns_sd_configs.*", fixed, PROMETHEUS.read_text())
        text = text.replace(":8000", f":{client.base_url.port}").replace("15s", "1s")
        (tmp_path / "prometheus.yml").write_text(text)
        start, port = shutil.copy(PROMETHEUS.with_name("start.sh"), tmp_path), free_port()
        command = ["sh", start, f"--web.listen-address=127.0.0.1:{port}"]
        command.append(f"--storage.tsdb.path={tmp_path / 'series'}")
        with program(command, port, "/-/ready", tmp_path / "log", env=env) as prometheus:

            def found(query):
                own = {"query": Template(query).substitute(chosen)}
                return ok(prometheus.get("/api/v1/query", params=own))["data"]["result"]

            eventually(lambda: found("sum(up) == 3"), 60)
            for query in queries:
                eventually(lambda query=query: found(query))


def test_compose_publishes_only_on_loopback_and_has_no_secret_of_its_own():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    assert [name for name, own in services.items() if "profiles" not in own] == ["estimand"]
    for own in services.values():
        assert all(port.startswith("127.0.0.1:") for port in own.get("ports", []))
        for name, value in own.get("environment", {}).items():
            assert not re.search("KEY|PASSWORD", name) or re.fullmatch(r"\$\{\w+:-}", value)
        files = [volume.split(":")[0] for volume in own["volumes"] if volume.startswith(".")]
        assert all((ROOT / file).exists() for file in files)
