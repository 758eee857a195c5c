"""`estimand serve --workers`."""

import json
import os
import re
import signal
import socket
import subprocess
from contextlib import ExitStack

import httpx
import pytest

from service.settings import Settings
from tests.calls import LEVEL, S, create, eventually, filtered, get, ok, timed
from tests.server import SERVE, estimand, failure, running
from tests.stores import execute, on_postgres


def children(process):
    """Their command lines, by id."""
    table = subprocess.check_output(["ps", "-A", "-ww", "-o", "ppid=,pid=,args="], text=True)
    rows = (line.split(None, 2) for line in table.splitlines())
    return {int(pid): command for parent, pid, command in rows if int(parent) == process.pid}


def workers_of(process):
    return [pid for pid, command in children(process).items() if "spawn_main" in command]


def reporting(client):
    return set(map(int, re.findall(r'worker="(\d+)"', client.get("/metrics").text)))


def is_listening(client):
    with socket.socket() as probe:
        return probe.connect_ex((client.base_url.host, client.base_url.port)) == 0


@pytest.fixture
def service(store, tmp_path):
    """Two workers, once both are ready."""
    log, command = tmp_path / "log", [*SERVE, "--store", store, "--workers", "2"]
    with log.open("w") as file, running(command, stderr=file) as (process, client):
        eventually(lambda: log.read_text().count("Application startup complete") == 2, 120)
        yield process, client, log


@on_postgres
def test_workers_share_sessions_and_finish_their_requests_when_told_to_stop(service, store):
    process, client, log = service
    workers = workers_of(process)
    assert len(workers) == 2
    assert "postgres" not in "".join(children(process).values())
    create(client, LEVEL)
    rows, begun = timed([1, 3, 2, 5]), []
    with ExitStack() as stack:
        for idle, row in zip(workers * 2, rows, strict=True):
            # The other worker must then take the connection.
            os.kill(idle, signal.SIGSTOP)
            try:
                ok(httpx.post(f"{client.base_url}{S}/measurements", json=row, trust_env=False))
                address = client.base_url.host, client.base_url.port
                begun.append(own := stack.enter_context(socket.create_connection(address, 60)))
                own.sendall(
                    f"POST {S}/measurements HTTP/1.1\r\nHost: localhost\r\nContent-Length: 7\r\n"
                    "Content-Type: application/json\r\nExpect: 100-continue\r\n\r\n".encode()
                )
                assert own.recv(4096).startswith(b"HTTP/1.1 100")
            finally:
                os.kill(idle, signal.SIGCONT)
        assert get(client, "state") == filtered(client, LEVEL, rows)["state"]
        eventually(lambda: reporting(client) == set(workers))

        process.terminate()
        eventually(lambda: log.read_text().count("Waiting for connections to close") == 2)
        for own in begun:
            own.sendall(b'{"y":1}')
            assert own.recv(4096).startswith(b"HTTP/1.1 200")
    assert process.wait(30) == 0
    assert execute(store, "SELECT count FROM sessions") == [(8,)]
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert {line["pid"] for line in lines} == {process.pid, *workers}
    assert "error" not in {line["level"] for line in lines}


@on_postgres
def test_workers_do_not_outlive_a_supervisor_that_is_killed(service):
    process, client, _ = service
    process.kill()
    eventually(lambda: not is_listening(client))


@on_postgres
def test_a_dead_worker_whose_replacement_cannot_start_fails_the_service(service, store):
    process, client, log = service
    execute(store, "UPDATE estimand SET format = 999")
    os.kill(workers_of(process)[0], signal.SIGKILL)
    assert process.wait(120) == 3
    assert "newer release" in log.read_text()
    assert not is_listening(client)


def test_workers_are_refused_on_sqlite(store):
    assert "postgresql://" in failure(estimand("serve", "--store", store, ESTIMAND_WORKERS="2"))
    assert not store.exists()


def test_workers_share_the_cores_for_long_fits():
    cores = os.cpu_count()
    assert [Settings(workers=n).max_workers for n in (1, cores, 2 * cores)] == [cores, 1, 1]
    assert Settings(workers=2, max_workers=5).max_workers == 5
