"""One line of the comparison, and how things are timed."""

import time
from typing import NamedTuple


class Result(NamedTuple):
    """`ratio` is how many times better than the reference Estimand is."""

    what: str
    ours: str
    reference: str
    ratio: float
    target: float

    def line(self):
        verdict = "met" if self.ratio >= self.target else "SHORT"
        cells = self.what, self.ours, self.reference, f"{self.ratio:.2f}", f"{self.target:g}"
        return f"| {' | '.join(cells)} | {verdict} |"


HEADING = "| What | Estimand | Reference | Ratio | Target | |\n|---|---|---|---|---|---|"


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
