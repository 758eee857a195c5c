"""The real command, in a process of its own on a free loopback port."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

ROOT = Path(__file__).parents[1]
ESTIMAND = [sys.executable, "-c", "from service.cli import main; main()"]
SERVE = [*ESTIMAND, "serve"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running(command, port=None, **options):
    """Yields the process and a client, once /healthz answers."""
    port = port or free_port()
    process = subprocess.Popen([*command, "--port", str(port)], cwd=ROOT, **options)
    try:
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False
        ) as client:
            deadline = time.monotonic() + 600
            while not _ready(client):
                assert process.poll() is None, "the server stopped"
                assert time.monotonic() < deadline, "the server never became ready"
                time.sleep(0.02)
            yield process, client
    finally:
        process.terminate()
        process.wait(30)


def serving(store, **options):
    return running([*SERVE, "--store", str(store)], **{"stderr": subprocess.DEVNULL, **options})


def estimand(*arguments, **variables):
    """Run the command to its end."""
    command, env = [*ESTIMAND, *map(str, arguments)], os.environ | variables
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=120)


def failure(result):
    """The one line in which the command refused."""
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    (line,) = result.stderr.splitlines()
    return line


def _ready(client):
    try:
        return client.get("/healthz").status_code == 200
    except httpx.TransportError:
        return False
