"""The real command, in a process of its own on a free loopback port."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

ROOT = Path(__file__).parents[1]
SERVE = [sys.executable, "-c", "from service.cli import main; main()", "serve"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running(command, **options):
    """Yields the process and a client, once /healthz answers."""
    port = free_port()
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


def _ready(client):
    try:
        return client.get("/healthz").status_code == 200
    except httpx.TransportError:
        return False
