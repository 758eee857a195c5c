"""How soon a server with 2 GiB of memory and default settings refuses what is past each limit."""

from benchmarks.report import Result
from tests.calls import post
from tests.oversized import CAP, GROUPS, MIB, capped, peak_bytes


def measure(folder):
    for number, (group, cases) in enumerate(GROUPS.items()):
        with capped(folder / f"limits{number}.db") as (process, client):
            taken = {}
            for case in cases():
                taken[case.what] = case.refuse(client)
                post(client, {"y": 1})
            peak = peak_bytes(process)
        slowest = max(taken, key=taken.get)
        what = f"The slowest of {len(taken)} refusals of {group}: {slowest}"
        yield Result(what, f"{taken[slowest]:.2f} s", "1 s", 1 / taken[slowest], 1)
        ours = f"{peak / MIB:,.0f} MiB"
        yield Result(f"Peak memory, refusing {group}", ours, "2,048 MiB", CAP / peak, 1)
