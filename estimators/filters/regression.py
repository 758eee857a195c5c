"""Recursive linear regression: the states are coefficients, and each row's terms are its H."""

import numpy as np

from estimators.arrays import Flags, Floats
from estimators.filters.adapter import Adapter, Prepared
from estimators.filters.protocol import Block, Carry, Filter, Trace
from estimators.fits.design import Design


class Terms:
    """Makes each row's terms from a block whose inputs are the design's other columns."""

    def __init__(self, design: Design, target: str, time: str) -> None:
        """The column `time` is the row's time in seconds."""
        self.design = design
        self.inputs = tuple(name for name in design.columns if name not in (target, time))
        offered = (*self.inputs, target, time)
        self._places = np.array([offered.index(name) for name in design.columns], np.int64)
        self._zeros = np.zeros(len(design.names))
        # Lags look back over stored rows. An imagined row also looks back over those since.
        self.notes = {
            f"{kind} {name}": design.depth
            for kind in ("earlier", "imagined")
            for name in design.columns * (design.depth > 0)
        }

    def _columns(self, block: Block) -> Floats:
        if self.inputs == self.design.columns:
            return block.inputs
        return np.column_stack((block.inputs, block.values, block.times / 1e9))[:, self._places]

    def observed(self, block: Block, notes: Floats) -> tuple[Block, Floats, Flags]:
        """The block with its terms, the notes after it, and the rows that lack a term."""
        design, columns = self.design, self._columns(block)
        earlier, supposed = notes.reshape(2, len(design.columns), design.depth).swapaxes(1, 2)
        terms = design.matrix(columns, supposed)
        if design.depth and len(columns):
            stored = ~block.imagined if len(block.imagined) else np.ones(len(columns), np.bool_)
            terms[stored] = design.matrix(columns[stored], earlier)
            earlier = np.concatenate((earlier, columns[stored]))[-design.depth :]
            supposed = np.concatenate((supposed, columns))[-design.depth :]
            notes = np.array([earlier.T, (earlier if stored[-1] else supposed).T]).ravel()
        values, lacking = block.values, np.isnan(terms @ self._zeros)
        if lacking.any():
            values, terms[lacking] = np.where(lacking[:, None], np.nan, values), 0.0
        no_inputs = np.empty((len(values), 0))
        return block._replace(values=values, inputs=no_inputs, observations=terms), notes, lacking


class Regression(Adapter):
    """The extra is the error of the curve alone. `recent` are rows from before the first."""

    def __init__(self, inner: Filter, terms: Terms, recent: Floats | None = None) -> None:
        super().__init__(inner, terms.notes)
        self._terms, self._recent = terms, recent

    def start(self) -> Carry:
        if self._recent is None:
            return super().start()
        return self._joined(self.inner.start(), np.tile(self._recent.T.ravel(), 2))

    def prepare(self, block: Block, notes: Floats, before: int) -> Prepared:
        block, notes, lacking = self._terms.observed(block, notes)

        def finish(trace: Trace) -> Trace:
            if len(trace.mean):
                trace.expected[lacking] = trace.expected_std[lacking] = np.nan
                trace.extra[lacking] = np.nan
            return trace

        return Prepared(block, notes, finish)
