"""Feeding fleets on the PostgreSQL that TEST_POSTGRES names, if it is set."""

import os

from benchmarks.fleets import rates
from benchmarks.report import Result
from tests.server import serving
from tests.stores import new_database


def measure(_):
    if os.environ.get("TEST_POSTGRES"):
        with new_database() as url, serving(url) as (_, client):
            for what, (rate, target) in rates(client).items():
                ours, wanted = f"{rate:,.0f} rows/s", f"{target:,} rows/s"
                yield Result(f"{what}, on PostgreSQL", ours, wanted, rate / target, 1)
