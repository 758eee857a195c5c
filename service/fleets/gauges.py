"""A fleet's estimates in Prometheus's text format, a column at a time."""

import io
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from estimators.arrays import Floats
from service.fleets.states import States

_ESCAPES = {"\\": r"\\", '"': r"\"", "\n": r"\n"}
_LINES_A_PIECE = 2**16


def _escaped(texts: Sequence[str] | pl.Series) -> pl.Series:
    return pl.Series(texts, dtype=pl.String).str.replace_many(_ESCAPES)


def gauges(states: States, now: int) -> Iterator[bytes]:
    """The text in pieces. What is undetermined is left out."""
    names, numbers = states.fleet.engine.names, states.numbers.view(np.float64)
    end, sessions = 2 * len(names.states), _escaped(states.names)
    model = _escaped([states.fleet.name]).item()

    def family(name: str, meaning: str, labels: list[str], values: Floats) -> Iterator[bytes]:
        if not np.isfinite(values).any():
            return
        yield f"# HELP estimand_{name} {meaning}\n# TYPE estimand_{name} gauge\n".encode()
        start, size = f'estimand_{name}{{model="{model}",session="', _LINES_A_PIECE // len(labels)
        ends = pl.Series([f'"{label}}}' for label in labels])
        for first in range(0, len(values), size):
            piece, buffer = values[first : first + size], io.BytesIO()
            rows, columns = np.nonzero(np.isfinite(piece))
            series = start + sessions.gather(first + rows) + ends.gather(columns)
            pl.DataFrame({"series": series, "value": piece[rows, columns]}).write_csv(
                buffer, include_header=False, separator=" ", quote_style="never"
            )
            yield buffer.getvalue()

    by_state = [f',state="{name}"' for name in _escaped(names.states)]
    by_class = [f',class="{name}"' for name in _escaped(names.classes)]
    yield from family("estimate", "The mean of a state.", by_state, numbers[:, :end:2])
    yield from family("estimate_std", "Its standard deviation.", by_state, numbers[:, 1:end:2])
    probabilities = numbers[:, end : end + len(by_class)]
    yield from family("probability", "Of a hidden state or mode.", by_class, probabilities)
    yield from family("age_seconds", "Since the newest reading.", [""], states.ages(now)[:, None])
