"""What a stored classifier makes of the rows of a table."""

from functools import partial
from typing import Any

import numpy as np
import orjson

from estimators.arrays import Floats
from estimators.fits.folds import CHUNK
from estimators.fits.sample import pieces
from service.classifiers.job import Kept
from service.errors import Invalid, listed
from service.fits.packing import unpack
from service.fits.samples import complete_rows
from service.fits.zones import read_beside
from service.schemas.classifiers.kinds import parse_classifier
from service.schemas.classifiers.spec import ClassifySpec
from service.schemas.decisions import Policy, shares
from service.schemas.models import validated
from service.schemas.queries import CellsQuery
from service.sessions.budget import Budget
from service.tables.json_text import LongArray
from service.tables.names import caseless
from service.tables.numbers import Forms, plain_rows, read_table
from service.tables.results import Results
from service.tables.table import SHORT, Table

_KEYS = frozenset((*ClassifySpec.model_fields, "data"))
_ALL = np.ones(SHORT, np.bool_)


class Decider:
    """A stored classifier, opened."""

    def __init__(self, text: str, models: bytes) -> None:
        self._spec = spec = parse_classifier(orjson.loads(text))
        self._model, classes, spans, dated, self._zone = unpack(Kept, models, spec.stored, 1)[0]
        self._forms, (low, high) = Forms.of(spec.columns, dated, spans), spans
        self.size, self._columns, self._choices = len(models), spec.columns, spec.choices
        self._keys = _KEYS.difference(map(caseless, spec.columns))
        self._policy = spec.policy(classes.tolist(), spec.classes)
        # A row is far out once it is the fitted range's own width beyond that range.
        reach = np.where(high > low, high - low, np.inf)
        reach[[name in spec.categories for name in spec.columns]] = np.inf
        self._low, self._high = low - reach, high + reach

    def parts(self, document: Any) -> tuple[dict[str, Any], Any]:
        """The keys of a JSON body, and its table. A body with no `data` is a table itself."""
        if isinstance(document, dict):
            if "data" in document and ("data" in self._keys or _is_table(document["data"])):
                return document, document.pop("data")
            if keys := sorted(self._keys.intersection(document)):
                raise Invalid(f'With {listed(keys)}, put the rows to classify under "data".')
        return {}, document

    def _rule(self, keys: Any) -> tuple[Policy, Floats | None]:
        """The policy and any priors. A new loss comes without the stored one's reject keys."""
        if keys == {}:
            return self._policy, None
        asked, stored = validated(ClassifySpec, keys, "request"), self._spec
        classes, policy = self._policy.classes, self._policy
        rejects = {"reject_loss": asked.reject_loss, "reject_below": asked.reject_below}
        if asked.loss is not None or asked.actions is not None:
            policy = asked.policy(classes, asked.classes)
        elif any(value is not None for value in rejects.values()):
            policy = stored.model_copy(update=rejects).policy(classes, stored.classes)
        if asked.priors is None:
            return policy, None
        return policy, shares("priors", asked.priors, classes, asked.classes)

    def at_once(self, keys: Any, data: Any, query: CellsQuery) -> Results | None:
        """For a few JSON rows that hold the inputs as numbers, and nothing else."""
        if self._choices or (numbers := plain_rows(data, self._columns, query)) is None:
            return None
        self._forms.check(numbers)
        policy, priors = self._rule(keys)
        with np.errstate(all="ignore"):
            probabilities = self._model.probabilities(values := numbers.values, priors)
        around = numbers.remarks | {"findings": self._findings(values, values)}
        return Results(policy.table(probabilities), _ALL[: len(values)], around)

    def classify(self, keys: Any, table: Table, query: CellsQuery, budget: Budget) -> Results:
        policy, priors = self._rule(keys)
        budget.hold(table.rows * max(len(policy.classes) + len(policy.choices), self._spec.width))
        read = partial(read_table, table, self._columns, (), choices=self._choices)
        numbers = read_beside(self._zone, read, query)
        self._forms.check(numbers)
        complete = complete_rows(values := numbers.values)
        rows = values if complete.all() else values[complete]
        probabilities = np.empty((len(policy.classes), len(rows))).T
        with np.errstate(all="ignore"):
            for some in pieces(len(rows), CHUNK):
                budget.afford()
                x = self._spec.features(rows[some])
                probabilities[some] = self._model.probabilities(x, priors)
        findings = self._findings(values, rows)
        return Results(
            policy.table(probabilities), complete, numbers.remarks | {"findings": findings}
        )

    def _findings(self, values: Floats, rows: Floats) -> list[str]:
        found = []
        if lacking := len(values) - len(rows):
            names = [self._columns[place] for place in np.flatnonzero(np.isnan(values).any(axis=0))]
            found.append(
                f"{lacking:,} row(s) lack an input, and are null. Fill in {listed(names)}."
            )
        if np.count_nonzero(far := (rows < self._low) | (rows > self._high)):
            names = [self._columns[place] for place in np.flatnonzero(far.any(axis=0))]
            found.append(
                f"{np.count_nonzero(far.any(axis=1)):,} row(s) lie far outside the fitted range of "
                f"{listed(names)}, so their probabilities are untested. Check the units."
            )
        return found


def _is_table(data: Any) -> bool:
    return isinstance(data, dict | list | LongArray)
