"""The picture of a fit: curve and residuals for each target, or else what the kind finds."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from estimators.arrays import Floats
from service.cli.local import UNLIMITED
from service.cli.pictures import Picture
from service.cli.pictures.panels import ESTIMATE, band, dots, finish, grid, label
from service.fits.predicting import Predictor
from service.schemas.queries import FitPredictQuery
from service.sessions.budget import Budget
from service.tables.numbers import Numbers
from service.tables.table import Table

_MOST_TARGETS, _MOST_NAMED, _CURVE_POINTS = 4, 20, 1000


def _column(numbers: Numbers, name: str) -> pl.Series:
    """As it was in the table: numbers or dates."""
    column = pl.Series(numbers.select((name,))[:, 0], nan_to_null=True)
    if name not in numbers.dated:
        return column
    return (column * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us", "UTC"))


def _predicted(predictor: Predictor, numbers: Numbers) -> pl.DataFrame:
    table = Table({name: _column(numbers, name) for name in numbers.names}, len(numbers.values))
    query = FitPredictQuery.model_validate({})
    return predictor.predict(table, query, Budget(UNLIMITED)).frame()


def _sample(numbers: Numbers, lagged: bool) -> Numbers:
    """Lags look at the rows before, so those must stay together."""
    if (count := len(numbers.values)) <= Picture.POINTS:
        return numbers
    if lagged:
        return numbers._replace(values=numbers.values[-Picture.POINTS :])
    picks = np.random.default_rng(0).choice(count, Picture.POINTS, replace=False)
    return numbers._replace(values=numbers.values[np.sort(picks)])


def _curve(axes: Axes, x: Any, found: pl.DataFrame, target: str) -> None:
    mean, low, high = (found[f"{target}_{end}"].to_numpy() for end in ("expected", "low", "high"))
    axes.plot(x, mean, color=ESTIMATE, label="fit", zorder=3)
    band(axes, x, low, high, "95% band for a reading")


def _target(
    above: Axes, below: Axes, predictor: Predictor, some: Numbers, found: pl.DataFrame, target: str
) -> None:
    """Against the one input; with lags, against the row; and otherwise against the fit."""
    spec, measured = predictor.spec, some.select((target,))[:, 0]
    fitted: Floats = found[f"{target}_expected"].to_numpy()
    x: Any
    if spec.depth or not spec.columns:
        x, across = np.arange(1, len(measured) + 1), "row"
    elif len(spec.columns) == 1:
        x, across = _column(some, spec.columns[0]).to_numpy(), spec.columns[0]
    else:
        x, across = fitted, f"{target} (fitted)"
    dots(above, x, measured)
    if len(spec.columns) == 1 and not spec.depth:
        low, high = predictor.fitted[spec.targets.index(target)].spans
        line = some._replace(names=spec.columns, values=np.linspace(low, high, _CURVE_POINTS))
        _curve(above, _column(line, across).to_numpy(), _predicted(predictor, line), target)
    else:
        order = np.argsort(x)
        _curve(above, x[order], found[order], target)
    dots(below, x, measured - fitted)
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
    for place, owner in enumerate(np.unique(owners[owners == owners])):
        own, name = owners == owner, None if groups is None else f"component {owner:.0f}"
        if others:
            dots(axes, x[own], columns[others[0]].to_numpy()[own], name, f"C{place}")
        else:
            axes.hist(x[own & (x == x)], "sturges", alpha=0.6, color=f"C{place}", label=name)
    axes.set(xlabel=label(first), ylabel=label(others[0]) if others else "rows")


def draw(figure: Figure, predictor: Predictor, numbers: Numbers, answer: dict[str, Any]) -> None:
    spec, rows = predictor.spec, len(numbers.values)
    title = f"{spec.kind} fit of {answer.get('count', rows):,} rows"
    if "correlation" in answer:
        _correlations(figure, answer)
        finish(figure, title)
        return
    some = _sample(numbers, spec.depth > 0)
    found, targets = _predicted(predictor, some), spec.targets[:_MOST_TARGETS]
    if targets:
        figure.set_size_inches(6 + 3 * len(targets), 6)
        cells = figure.subplots(2, len(targets), sharex="col", squeeze=False, height_ratios=(3, 1))
        for target, (above, below) in zip(targets, cells.T, strict=True):
            _target(above, below, predictor, some, found, target)
    elif "most_likely" in found.columns:
        _scatter(figure, {name: _column(some, name) for name in spec.columns}, found["most_likely"])
    else:
        _scatter(figure, {name: found[name] for name in found.columns[:-1]}, None)
    if answer.get("r2") is not None:
        title += f", R² = {answer['r2']:.4g}"
    if len(found) < rows:
        title += f"; showing {'the last' if spec.depth else 'a random'} {len(found):,}"
    title += f"; the first {len(targets)} targets" * (len(targets) < len(spec.targets))
    finish(figure, title)
