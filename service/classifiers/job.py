"""One classifier, from a request's spec and table to its answer and what is stored."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from estimators.arrays import Floats
from estimators.classifiers.copies import Copies
from estimators.classifiers.strays import strays
from estimators.classifiers.training import Classifier
from estimators.fits.sample import Check, Sample
from service.classifiers.columns import surveyed
from service.classifiers.report import reported
from service.errors import Invalid, listed, shown
from service.fits.job import Job, Outcome, chosen, no_rows
from service.fits.samples import only, sampled
from service.schemas.classifiers.kinds import parse_among_kinds, parse_classifier
from service.schemas.classifiers.spec import ClassifierSpec
from service.schemas.decisions import Policy, in_order, names_of
from service.schemas.fits.plan import Plan, Select, planned, taken_select
from service.schemas.fits.spec import FitSpec
from service.schemas.queries import CellsQuery
from service.sessions.budget import Budget
from service.settings import Settings
from service.tables.labels import Choice
from service.tables.numbers import Numbers
from service.tables.table import Table

# These do not change a probability, so no score could tell their values apart.
_UNSCORED = ("loss", "classes", "actions", "reject_loss", "reject_below", "folds")
_STAND_IN = ["(all other columns)"]


class Kept(NamedTuple):
    """All that is stored of a classifier, beside its spec."""

    model: Classifier
    classes: NDArray[np.str_]
    spans: Floats  # the lowest and the highest of each input
    dated: Floats  # by input, 1 if it held dates
    zone: str = ""  # as in `Job`


class Draft(NamedTuple):
    document: dict[str, Any]
    select: Select | None
    spec: ClassifierSpec  # one of the candidates, perhaps with a stand-in for its inputs
    inputs: list[str] | None  # of all the candidates, if they are given


def _own(spec: FitSpec) -> ClassifierSpec:
    assert isinstance(spec, ClassifierSpec)
    return spec


def _plan(document: Any, select: Select | None, settings: Settings, check: Check) -> Plan:
    parse = parse_among_kinds if select and "kind" in select.over else parse_classifier
    return planned(document, select, parse, settings, check)


def _widest(plan: Plan) -> ClassifierSpec:
    """A candidate with the inputs of them all."""
    inputs = dict.fromkeys(name for _, spec in plan.candidates for name in spec.columns)
    return _own(plan.candidates[0].spec).model_copy(update={"inputs": list(inputs)})


def drafted(document: Any, settings: Settings, check: Check) -> Draft:
    """Whatever is wrong with the spec itself is refused before the table is read."""
    select = taken_select(document)
    over = select.over if select else {}
    for key in over:
        if key.partition(".")[0] in (*_UNSCORED, "categories", "strays"):
            raise Invalid(
                f"Candidates are scored by their probabilities on the same rows, so {shown(key)} "
                "cannot vary. Take it out of select. To try another loss, give it to classify."
            )
    if select and not select.holds_out:
        raise Invalid(f"A classifier has no {select.by}. Select by cv, loo or holdout.")
    unstated = isinstance(document, dict) and document.get("inputs") is None
    stated = document | {"inputs": _STAND_IN} if unstated else document
    spec = _widest(_plan(stated, select, settings, check))
    return Draft(document, select, spec, None if spec.inputs == _STAND_IN else spec.inputs)


def prepared(draft: Draft, table: Table, query: CellsQuery, budget: Budget) -> Job:
    found = surveyed(table, query, draft.spec, draft.inputs)
    document = draft.document | {"inputs": found.inputs}
    if found.categories:
        document["categories"] = draft.spec.categories | found.categories
    plan = _plan(document, draft.select, budget.settings, budget.afford)
    specs = [_own(spec) for _, spec in plan.candidates]
    budget.hold(len(found.classes) * max(spec.cells_by_class(table.rows) for spec in specs))
    whole = specs[0].model_copy(update={"inputs": found.inputs})
    job = Job.of(plan, table, query, budget, [Choice(whole.target, found.classes), *whole.choices])
    # The kinds' estimates are for two classes.
    return job._replace(seconds=job.seconds * len(found.classes) / 2, findings=found.findings)


def _complete(spec: ClassifierSpec, numbers: Numbers) -> tuple[Sample, Floats, Policy]:
    """The complete rows, their inputs as they were read, and the rule for their classes."""
    sample, complete = sampled(spec, numbers, spec.target)
    if not (sample := only(sample, complete)).rows:
        raise no_rows(spec, numbers, spec.target)
    classes = [numbers.labels[spec.target][place] for place in np.unique(sample.y).astype(int)]
    if len(classes) < 2:
        raise Invalid(
            f"Every complete row has the label {listed(classes)} in {shown(spec.target)}. Add rows "
            "of another class."
        )
    if spec.classes:
        in_order("classes", dict.fromkeys(names_of("classes", spec.classes)), classes)
    values = numbers.select(spec.columns)
    return (
        sample,
        values if complete.all() else values[complete],
        spec.policy(classes, spec.classes),
    )


def _without_strays(spec: ClassifierSpec, numbers: Numbers) -> tuple[Numbers, list[str]]:
    """With gaps in their place, and a finding."""
    values, examples = numbers.values, []
    target = numbers.select((spec.target,))[:, 0]
    for name in spec.columns if spec.strays == "drop" else ():
        column = values[:, place := numbers.names.index(name)]
        rows = np.flatnonzero(~np.isnan(column + target))
        if len(rows := rows[strays(column[rows], target[rows].astype(np.int64))]):
            first = f"{column[rows[0]]:g} in row {rows[0] + 1:,}"
            examples.append(f"{shown(name)} has {len(rows):,}, such as {first}")
            values = values.copy("K") if values is numbers.values else values
            values[rows, place] = np.nan
    finding = (
        f"Rows are dropped for lone values far from all the others: {'; '.join(examples[:5])}. "
        'Correct them, or if they are real, give "strays":"keep".'
    )
    return numbers._replace(values=values), [finding] if examples else []


def _without_copies(spec: ClassifierSpec, numbers: Numbers) -> Numbers:
    """For selection, where the candidate that recalls its rows best would otherwise win."""
    sample, complete = sampled(spec, numbers, spec.target)
    if not (sample := only(sample, complete)).rows:
        return numbers
    if not (copies := Copies.among(sample.x, sample.y.astype(np.int64))).surplus:
        return numbers
    return numbers._replace(values=numbers.values[np.flatnonzero(complete)[copies.originals]])


def perform(job: Job, name: str | None, budget: Budget) -> Outcome:
    numbers, on_strays = _without_strays(widest := _widest(job.plan), job.numbers)
    with np.errstate(all="ignore"):
        if job.plan.select:
            # A loss that misses a class is refused now, and not after all the candidates.
            _complete(_own(job.plan.candidates[0].spec), numbers)
            job = job._replace(numbers=_without_copies(widest, numbers))
        winner, selected = chosen(job, budget)
        sample, values, policy = _complete(spec := _own(winner), numbers)
        model = spec.fit(sample, budget.afford)
        answer = reported(spec, model, sample, policy, numbers, budget.afford)
    answer["findings"] = [*job.findings, *on_strays, *answer["findings"]]
    spans = np.array([values.min(axis=0), values.max(axis=0)])
    dated = np.isin(spec.columns, numbers.dated).astype(np.float64)
    kept = Kept(model, np.array(policy.classes), spans, dated, job.zone)
    return Outcome.of(name, spec, sample.rows, answer | selected | numbers.remarks, [kept])
