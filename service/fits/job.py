"""One fit, from a request's bytes to its answer. Each step may run in a thread or a worker."""

import hashlib
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson

from estimators.arrays import Floats
from estimators.fits.folds import held_out_variances
from estimators.fits.sample import NOTHING, Check, Sample, Unfittable
from service.errors import Invalid, listed, shown
from service.fits import selection
from service.fits.excerpt import Excerpt
from service.fits.packing import Fitted, pack
from service.fits.samples import Featured, featured, only, sampled, std_columns
from service.schemas.fits.plan import Plan
from service.schemas.fits.spec import FitSpec, Report
from service.schemas.queries import CellsQuery
from service.sessions.budget import Budget
from service.settings import Settings
from service.tables.formats import Upload, session_named, table_from_json, taken_data
from service.tables.labels import Choice
from service.tables.numbers import Numbers, read_table
from service.tables.table import Table


def _seconds(plan: Plan, rows: int) -> float:
    candidates, select = plan
    last = max(spec.seconds(rows) * (1 + spec.refits(rows)) for _, spec in candidates)
    scoring = 0.0 if select is None else selection.seconds(candidates, select, rows)
    return (last + scoring) * max(len(candidates[0].spec.targets), 1)


class Job(NamedTuple):
    plan: Plan
    numbers: Numbers
    seconds: float  # roughly
    findings: tuple[str, ...] = ()  # on how the table was read
    zone: str = ""  # the one that the request gave for its dates

    @staticmethod
    def of(
        plan: Plan, table: Table, query: CellsQuery, budget: Budget, choices: Sequence[Choice] = ()
    ) -> Job:
        specs = [spec for _, spec in plan.candidates]
        needed = dict.fromkeys(name for spec in specs for name in (*spec.columns, *spec.targets))
        stds = dict.fromkeys(name for spec in specs for name in std_columns(spec))
        budget.hold(max(spec.cells(table.rows) for spec in specs))
        optional = [name for name in stds if name not in needed]
        numbers = read_table(table, list(needed), optional, query, specs[0].if_missing, choices)
        return Job(plan, numbers, _seconds(plan, table.rows), zone=query.timezone or "")

    def digest(self) -> bytes:
        """The same for the same request, however its table was written."""
        candidates, select = self.plan
        specs = [spec for _, spec in candidates]
        asked = [own and own.model_dump(exclude_defaults=True) for own in (*specs, select)]
        names, values = self.numbers.names, self.numbers.values
        digest = hashlib.sha256(json.dumps(asked, sort_keys=True).encode())
        if self.numbers.labels:
            digest.update(json.dumps(self.numbers.labels, sort_keys=True).encode())
        for place in np.argsort(names):
            column = values[:, place]
            digest.update(names[place].encode())
            digest.update(np.where(np.isnan(column), np.inf, column + 0.0).astype("<f8").data)
        return digest.digest()


def _listed(value: Any) -> Any:
    """For arrays that are not laid out as orjson needs."""
    return value.tolist()


class Outcome(NamedTuple):
    rows: int
    spec: str
    answer: bytes
    models: bytes
    excerpt: bytes = b""

    @staticmethod
    def of(
        name: str | None, spec: FitSpec, rows: int, answer: Report, kept: Sequence[Any]
    ) -> Outcome:
        if unscored := sum("reason" in own for own in answer.get("candidates", ())):
            answer.setdefault("findings", []).append(
                f"{unscored:,} candidate(s) have no score, and so could not win. Each gives its "
                "reason."
            )
        text = spec.model_dump_json(exclude_unset=True, exclude_none=True)
        head = {} if name is None else {"name": name, "spec": orjson.Fragment(text)}
        body = orjson.dumps(head | answer, _listed, orjson.OPT_SERIALIZE_NUMPY)
        return Outcome(rows, text, body, pack(kept) if kept else b"")


class Task[Draft](NamedTuple):
    """The steps from a request to a model. A draft is all that can be told without the table."""

    noun: str
    draft: Callable[[Any, Settings, Check], Draft]
    job: Callable[[Draft, Table, CellsQuery, Budget], Job]
    perform: Callable[[Job, str | None, Budget], Outcome]


def opened[Draft](
    task: Task[Draft], spec: Upload, file: Upload | None, query: CellsQuery, budget: Budget
) -> Job | tuple[Draft, Upload | str]:
    """The job; or its draft, with the file or the name of the session that has yet to be read."""
    settings = budget.settings
    document = spec.json(settings)
    data = taken_data(document, task.noun) if file is None else None
    draft = task.draft(document, settings, budget.afford)
    if file is not None:
        return task.job(draft, file.table(settings), query, budget) if file.heavy else (draft, file)
    if (name := session_named(data)) is not None:
        return draft, name
    return task.job(draft, table_from_json(data, settings), query, budget)


def no_rows(spec: FitSpec, numbers: Numbers, target: str | None) -> Invalid:
    if not len(numbers.values):
        return Invalid("The table has no rows to fit.")
    read = [name for name in (*spec.columns, target) if name is not None]
    empty = [name for name in read if np.isnan(numbers.select((name,))).all()]
    cause = f"every cell of {listed(empty)} is empty" if empty else "each lacks a value or a term"
    return Invalid(f"There is no complete row to fit: {cause}.")


def _fit(
    spec: FitSpec,
    numbers: Numbers,
    features: Featured,
    target: str | None,
    budget: Budget,
    keep: bool,
) -> tuple[Report, Fitted | None]:
    sample, complete = sampled(spec, numbers, target, features)
    if not (sample := only(sample, complete)).rows:
        raise no_rows(spec, numbers, target)

    def trained(part: Sample) -> Callable[[Floats], Floats]:
        budget.afford()
        own = spec.settled(model).fit(part, budget.afford)
        return lambda x: spec.curve(own, x).mean

    model = spec.fit(sample, budget.afford)
    report: Report = spec.report(model, sample) | spec.criteria(model, sample)
    findings, held_out = report.pop("findings", []), NOTHING
    if target is not None and not spec.has_variance:
        held_out = held_out_variances(sample, trained)
        report["held_out_std"] = float(np.sqrt(held_out[0]))
        if np.isnan(held_out[0]):
            findings.append("The rows are too few to hold any out, so predictions have no errors.")
    report |= {"count": sample.rows, "dropped": len(complete) - sample.rows, "findings": findings}
    if not keep:
        return report, None
    values = numbers.select(spec.columns)
    used = True if spec.depth else complete[:, None]
    ends = (np.fmin, np.inf), (np.fmax, -np.inf)
    spans = np.array([pick.reduce(values, where=used, initial=start) for pick, start in ends])
    recent = values[max(len(values) - spec.depth, 0) :]
    dated = np.array([name in numbers.dated for name in spec.columns], np.float64)
    return report, Fitted(model, spans, held_out, recent, dated, numbers.t_is_seconds)


def chosen(job: Job, budget: Budget) -> tuple[FitSpec, Report]:
    """The spec to fit, and the keys that selection adds to its answer."""
    candidates, select = job.plan
    if select is None:
        return candidates[0].spec, {}
    return selection.choose(candidates, select, job.numbers, budget.afford)


def perform(job: Job, name: str | None, budget: Budget) -> Outcome:
    """Only a fit that has a name keeps its models."""
    keep, numbers, reports, fitted = name is not None, job.numbers, {}, []
    with np.errstate(all="ignore"):
        spec, selected = chosen(job, budget)
        features = featured(spec, numbers)
        for target in spec.targets or [None]:
            budget.afford()
            try:
                reports[target], own = _fit(spec, numbers, features, target, budget, keep)
            except Unfittable as error:
                which = f"For {shown(target)}: " * (len(spec.targets) > 1)
                raise Invalid(f"{which}{error}") from None
            fitted += [own._replace(zone=job.zone)] if own else []
    several = isinstance(getattr(spec, "target", None), list)
    answer = ({"targets": reports} if several else reports[target]) | selected | numbers.remarks
    rows = max(report["count"] for report in reports.values())
    outcome = Outcome.of(name, spec, rows, answer, fitted)
    return outcome._replace(excerpt=pack([Excerpt.of(spec, numbers, features)]) if keep else b"")
