"""The picture of a fit: curve and residuals for each target, or else what the kind finds."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from service.cli.local import UNLIMITED
from service.cli.pictures.panels import ESTIMATE, band, dots, finish, grid, label
from service.fits.job import Outcome
from service.fits.predicting import Predictor
from service.schemas.queries import FitPredictQuery
from service.sessions.budget import Budget
from service.tables.table import Table

_MOST_TARGETS, _MOST_NAMED, _CURVE_POINTS = 4, 20, 1000
_QUERY = FitPredictQuery.model_validate({})


def _dates(seconds: pl.Series) -> pl.Series:
    return (seconds * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us", "UTC"))


def _line(predictor: Predictor, place: int, dated: bool) -> tuple[pl.Series, pl.DataFrame]:
    """Points across the range of a target's one input, and what is expected there."""
    low, high = predictor.fitted[place].spans[:, 0]
    x = pl.Series(np.linspace(low, high, _CURVE_POINTS))
    table = Table({predictor.spec.columns[0]: (x := _dates(x) if dated else x)}, len(x))
    return x, predictor.predict(table, _QUERY, Budget(UNLIMITED)).frame()


def _target(above: Axes, below: Axes, predictor: Predictor, rows: pl.DataFrame, place: int) -> None:
    """Against the one input, or else against the fitted value."""
    spec, target = predictor.spec, predictor.spec.targets[place]
    if len(spec.columns) == 1 and not spec.depth:
        x = rows[across := spec.columns[0]]
        along, line = _line(predictor, place, x.dtype == pl.Datetime)
    else:
        line = rows = rows[rows[f"{target}_expected"].arg_sort()]
        along = x = rows[f"{target}_expected"]
        across = f"{target} (fitted)"
    mean, low, high = (line[f"{target}_{end}"].to_numpy() for end in ("expected", "low", "high"))
    dots(above, x.to_numpy(), rows[target].to_numpy())
    above.plot(along.to_numpy(), mean, color=ESTIMATE, label="fit", zorder=3)
    band(above, along.to_numpy(), low, high, "95% band for a reading")
    dots(below, x.to_numpy(), rows[f"{target}_residual"].to_numpy())
    below.axhline(0, color=ESTIMATE)
    above.set_ylabel(label(target))
    below.set(xlabel=label(across), ylabel="residual")


def _correlations(figure: Figure, answer: dict[str, Any]) -> None:
    names, matrix = answer["names"], np.array(answer["correlation"], np.float64)
    figure.set_size_inches(8, 7)
    axes = figure.subplots()
    figure.colorbar(axes.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1), label="r")
    axes.grid(False)
    if len(names) <= _MOST_NAMED:
        axes.set_xticks(range(len(names)), map(label, names), rotation=45, ha="right")
        axes.set_yticks(range(len(names)), map(label, names))
        for (row, column), r in np.ndenumerate(matrix):
            color = "white" if abs(r) > 0.6 else "black"
            axes.text(column, row, f"{r:.2f}" * bool(r == r), ha="center", va="center", color=color)


def _scatter(figure: Figure, columns: dict[str, pl.Series], groups: pl.Series | None) -> None:
    """The first two columns, or a histogram of the only one, coloured by group."""
    (axes,), (first, *others) = grid(figure, 1, 1, 5), columns
    owners = np.zeros(len(columns[first])) if groups is None else groups.to_numpy()
    x = columns[first].to_numpy()
    for place, owner in enumerate(np.unique(owners)):
        own, name = owners == owner, None if groups is None else f"component {owner:.0f}"
        if others:
            dots(axes, x[own], columns[others[0]].to_numpy()[own], name, f"C{place}")
        else:
            axes.hist(x[own], "sturges", alpha=0.6, color=f"C{place}", label=name)
    axes.set(xlabel=label(first), ylabel=label(others[0]) if others else "rows")


def draw(figure: Figure, outcome: Outcome, answer: dict[str, Any]) -> None:
    predictor = Predictor(outcome.spec, outcome.models)
    spec, title = predictor.spec, f"{predictor.spec.kind} fit of {outcome.rows:,} rows"
    if "correlation" in answer:
        _correlations(figure, answer)
        finish(figure, title)
        return
    found, targets = predictor.beside(outcome.excerpt, _QUERY.level), spec.targets[:_MOST_TARGETS]
    rows = found.frame()
    rows = rows.with_columns(_dates(rows[name]) for name in found.around["dated"])
    if targets:
        figure.set_size_inches(6 + 3 * len(targets), 6)
        cells = figure.subplots(2, len(targets), sharex="col", squeeze=False, height_ratios=(3, 1))
        for place, (above, below) in enumerate(cells.T):
            _target(above, below, predictor, rows, place)
    elif spec.kind == "mixture":
        _scatter(figure, {name: rows[name] for name in spec.columns}, rows["most_likely"])
    else:
        factors = [name for name in ("factor0", "factor1") if name in rows.columns]
        _scatter(figure, {name: rows[name] for name in factors}, None)
    if answer.get("r2") is not None:
        title += f", R² = {answer['r2']:.4g}"
    title += f"; showing a random {len(rows):,}" * (len(rows) < outcome.rows)
    title += f"; the first {len(targets)} targets" * (len(targets) < len(spec.targets))
    finish(figure, title)
