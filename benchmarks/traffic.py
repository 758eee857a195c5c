"""Many small requests: Estimand beside the hand-made service, each loaded by wrk on loopback."""

import subprocess
import sys
from pathlib import Path

from benchmarks.handmade import MEASUREMENT_STD, PROCESS_STD
from benchmarks.report import Result
from tests.server import running, serving

TREND = {"kind": "trend", "channels": ["y"]}
TREND |= {"measurement_std": MEASUREMENT_STD, "process_std": PROCESS_STD}
SESSIONS, CONNECTIONS = 1000, 64
# Long enough for each session to fill several blocks of the log.
SECONDS = {"POST": 20, "GET": 5}


def wrk(client, seconds, *arguments):
    """Requests a second, and the 99th percentile of latency in milliseconds."""
    script = Path(__file__).with_name("load.lua")
    options = ["-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "--timeout", "30s", "-s", script]
    command = ["wrk", *options, str(client.base_url), "--", *arguments]
    rate, p99, failed = subprocess.check_output(command, text=True).split()[-3:]
    if int(failed):
        raise RuntimeError(f"{failed} requests failed")
    return float(rate), float(p99)


def load(client, method, seconds=None):
    return wrk(client, seconds or SECONDS[method], method, str(SESSIONS))


def create(client, model):
    for number in range(SESSIONS):
        client.put(f"/v1/sessions/s{number}", json=model).raise_for_status()


def exercise(server):
    with server as (_, client):
        create(client, TREND)
        return *load(client, "POST"), load(client, "GET")[0]


def measure(folder):
    rate, p99, polls = exercise(serving(folder / "traffic.db"))
    handmade = [sys.executable, "-m", "benchmarks.handmade"]
    its_rate, its_p99, its_polls = exercise(running([*handmade, str(folder / "handmade.db")]))
    bare = exercise(running(handmade))[0]
    ours = f"{rate:,.0f}/s"
    yield Result("Durable POSTs", ours, f"hand-made {its_rate:,.0f}/s", rate / its_rate, 3)
    yield Result("Durable POSTs", ours, f"the same with no storage {bare:,.0f}/s", rate / bare, 2)
    yield Result("Their p99", f"{p99:.1f} ms", f"hand-made {its_p99:.1f} ms", its_p99 / p99, 4)
    yield Result(
        "Polling `state`",
        f"{polls:,.0f}/s",
        f"hand-made {its_polls:,.0f}/s",
        polls / its_polls,
        1.5,
    )
