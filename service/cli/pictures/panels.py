"""What the pictures share: their grid, marks and legend."""

import textwrap
from statistics import NormalDist
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from estimators.arrays import Floats

READING, ESTIMATE, OUTLIER = "#8a8f98", "#1565c0", "#d32f2f"
REACH = NormalDist().inv_cdf(0.975)
MOST_PANELS = 12


def label(name: object) -> str:
    """A user's name, short enough to leave room for the panel."""
    return "\n".join(textwrap.wrap(str(name), 28, max_lines=2, placeholder="…"))


def grid(
    figure: Figure, count: int, columns: int, height: float, shared: bool = False
) -> list[Axes]:
    """Panels row by row. `height` is that of each, in inches."""
    rows = -(-count // columns)
    figure.set_size_inches(8 + 2 * columns, max(4.5, 1 + height * rows))
    panels: list[Axes] = list(figure.subplots(rows, columns, squeeze=False, sharex=shared).flat)
    for spare in panels[count:]:
        spare.remove()
    return panels[:count]


def dots(axes: Axes, x: Any, y: Any, name: str | None = "readings", color: str = READING) -> None:
    size = 5 if len(y) < 200 else 3 if len(y) < 2000 else 2
    axes.plot(x, y, "o", markersize=size, markeredgewidth=0, color=color, label=name, zorder=1.5)


def band(axes: Axes, x: Any, low: Floats, high: Floats, name: str) -> None:
    """Add it last. Where little is known it is vast, and there it may leave the panel."""
    seen = axes.dataLim.intervaly.copy()
    axes.fill_between(x, low, high, color=ESTIMATE, alpha=0.18, linewidth=0, label=name)
    known = np.isfinite(low) & np.isfinite(high)
    if known.any() and np.isfinite(seen).all():
        room = 2 * np.median(high[known] - low[known]) + (seen[1] - seen[0]) / 4
        axes.dataLim.intervaly = axes.dataLim.intervaly.clip(seen[0] - room, seen[1] + room)


def finish(figure: Figure, title: str) -> None:
    """Add the title, and one legend for all the panels."""
    figure.suptitle(title)
    marks = {
        name: mark
        for axes in figure.axes
        for mark, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if marks:
        figure.legend(marks.values(), marks.keys(), loc="outside lower center", ncols=6)
