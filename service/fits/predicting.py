"""What a stored fit expects at the rows of a table."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from estimators.arrays import Flags, Floats
from estimators.fits.curve import Curve
from estimators.fits.folds import CHUNK
from estimators.fits.sample import pieces
from service.errors import Invalid, listed
from service.fits.excerpt import Excerpt
from service.fits.packing import Fitted, unpack
from service.fits.samples import complete_rows, given_stds, std_columns
from service.fits.zones import read_beside
from service.schemas.fits.kinds import parse_fit
from service.schemas.queries import CostsQuery, FitPredictQuery
from service.sessions.budget import Budget
from service.tables.numbers import Forms, read_table
from service.tables.results import Results
from service.tables.table import Table

Columns = dict[str, NDArray[Any]]
_ENDS = ("_expected", "_expected_std", "_curve_std", "_low", "_high")
# Beyond a column's range by less than this share of it, a row counts as inside.
_SLACK = 1e-9


class Predictor:
    """A stored fit, opened."""

    def __init__(self, text: str, models: bytes) -> None:
        self.spec = spec = parse_fit(orjson.loads(text))
        self.fitted = unpack(Fitted, models, spec.stored, max(len(spec.targets), 1))
        self.size, self._columns, self._stds = len(models), spec.columns, std_columns(spec)
        spans = np.array([own.spans for own in self.fitted])
        low, high = spans[:, 0].max(axis=0), spans[:, 1].min(axis=0)
        slack = _SLACK * np.maximum(high - low, 0)
        self._low, self._high = low - slack, high + slack
        self._forms = Forms.of(self._columns, self.fitted[0].dated, self.fitted[0].spans)

    def _curve(self, own: Fitted, x: Floats) -> Curve:
        curve = self.spec.curve(own.model, x)
        if not len(own.held_out):
            return curve
        reading, share = own.held_out
        return Curve.single(curve.mean, np.full(len(x), share), reading - share)

    def _some(self, x: Floats, stds: list[Floats | None], query: CostsQuery) -> Columns:
        spec, columns = self.spec, Columns()
        if not spec.targets:
            if query.decision:
                raise Invalid("This fit has no target, so ?under= and ?over= decide nothing.")
            return spec.table(self.fitted[0].model, x)
        for target, own, given in zip(spec.targets, self.fitted, stds, strict=True):
            curve = self._curve(own, x)
            reading = curve.read(given)
            found = curve.mean, reading.std, curve.std, *reading.interval(query.level)
            columns |= {target + end: column for end, column in zip(_ENDS, found, strict=True)}
            if query.decision:
                level, end = query.decision
                columns[f"{target}_decision"] = reading.interval(level)[end]
        return columns

    def predict(self, table: Table, query: FitPredictQuery, budget: Budget) -> Results:
        spec, parts = self.spec, []
        read = partial(read_table, table, self._columns, self._stds)
        numbers = read_beside(self.fitted[0].zone, read, query)
        self._forms.check(numbers)
        values = numbers.select(self._columns)
        stds = [given_stds(spec, numbers, target) for target in spec.targets]
        outside = (values < self._low) | (values > self._high)
        with np.errstate(all="ignore"):
            complete = complete_rows(x := spec.features(values))
            if lacking := len(x) - np.count_nonzero(complete):
                x, outside = x[complete], outside[complete]
                stds = [own if own is None else own[complete] for own in stds]
            for some in pieces(len(x), CHUNK):
                given = [own if own is None else own[some] for own in stds]
                parts.append(self._some(x[some], given, query))
                budget.hold(len(x) * len(parts[0]))
                budget.afford()
            if not parts:
                # With no rows, a made-up one still tells the columns.
                made_up = self._some(np.zeros((1, x.shape[1])), [None] * len(stds), query)
                parts.append({name: column[:0] for name, column in made_up.items()})
        columns = parts[0]
        if len(parts) > 1:
            columns = {name: np.concatenate([part[name] for part in parts]) for name in columns}
        findings = self._findings(columns, outside, int(lacking))
        columns["extrapolated"] = outside.any(axis=1)
        return Results({**columns}, complete, numbers.remarks | {"findings": findings})

    def beside(self, packed: bytes, level: float) -> Results:
        """The rows of an excerpt, each with what the fit makes of it. A store may have none."""
        spec, columns = self.spec, Columns()
        ranges = dict(zip(self._columns, self._forms.spans.T.tolist(), strict=True))
        around = {"ranges": ranges, "dated": self._forms.dated}
        if not packed:
            empty = {name: np.empty(0) for name in (*self._columns, *spec.targets)}
            return Results({**empty}, np.empty(0, np.bool_), around)
        (own,) = unpack(Excerpt, packed, Excerpt, 1)
        columns |= zip(self._columns, own.values.T, strict=True)
        columns |= zip(spec.targets, own.measured.T, strict=True)
        stds = [None if np.isnan(given).all() else given for given in own.stds.T]
        found = Columns()
        # A correlation has nothing to predict.
        with np.errstate(all="ignore"), suppress(Invalid):
            found = self._some(own.x, stds, CostsQuery.model_construct(level=level))
        for target in spec.targets:
            found[f"{target}_residual"] = columns[target] - found[target + _ENDS[0]]
        # An input that has the name of one of these, such as another fit's answer, keeps it.
        columns |= {name: column for name, column in found.items() if name not in columns}
        return Results({**columns}, np.ones(len(own.x), np.bool_), around)

    def _findings(self, columns: Columns, outside: Flags, lacking: int) -> list[str]:
        found, depth = [], self.spec.depth
        if np.count_nonzero(outside):
            names = [self._columns[place] for place in np.flatnonzero(outside.any(axis=0))]
            found.append(
                f"The prediction extrapolates in {np.count_nonzero(outside.any(axis=1)):,} row(s), "
                f"which lie outside the fitted range of {listed(names)}. Its error bars there "
                "assume that the curve keeps its form."
            )
        if lacking:
            lags = f" Lags look back within this table, so begin it {depth:,} row(s) earlier."
            found.append(
                f"{lacking:,} row(s) lack an input or a term, and are null.{lags * (depth > 0)}"
            )
        for target in self.spec.targets:
            if unknown := np.count_nonzero(np.isnan(columns[target + _ENDS[0]])):
                found.append(
                    f"The fit does not determine {target!r} in {unknown:,} row(s), which are null: "
                    "inputs that were collinear differ there, or the formula has no value."
                )
        return found
