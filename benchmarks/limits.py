"""How soon a server with 2 GiB of memory and default settings refuses what is past each limit."""

from benchmarks.report import Result
from tests.calls import post
from tests.oversized import CAP, GROUPS, MIB, capped, peak_bytes


def measure(folder):
    for number, (group, cases) in enumerate(GROUPS.items()):
        with capped(folder / f"limits{number}.db") as (process, client):
            for case in cases():
                taken = case.refuse(client)
                yield Result(f"Refusing {case.what}", f"{taken:.2f} s", "1 s", 1 / taken, 1)
                post(client, {"y": 1})
            peak = peak_bytes(process)
        ours = f"{peak / MIB:,.0f} MiB"
        yield Result(f"Peak memory, refusing {group}", ours, "2,048 MiB", CAP / peak, 1)
