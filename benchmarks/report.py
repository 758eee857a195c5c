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
        """A ratio that is short of its target is in bold."""
        ratio = f"{self.ratio:.2f}" if self.ratio < 100 else f"{self.ratio:,.0f}"
        ratio = ratio if self.ratio >= self.target else f"**{ratio}**"
        return f"| {self.what} | {self.ours} | {self.reference} | {ratio} | {self.target:g} |"


HEADING = "| What | Estimand | Reference | Ratio | Target |\n|---|---|---|---|---|"


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
