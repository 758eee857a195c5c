"""What a classifier's spec leaves to the table: its classes, its inputs and their categories."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from service.errors import Invalid, listed, shown, suggestion
from service.schemas.classifiers.spec import ClassifierSpec
from service.schemas.decisions import MOST_CLASSES, names_of
from service.schemas.queries import CellsQuery
from service.schemas.values import check_column
from service.tables import survey
from service.tables.cells import is_blank
from service.tables.headings import Headings
from service.tables.labels import label_key
from service.tables.names import short_names
from service.tables.numbers import no_column
from service.tables.table import Column, Table

_UNASKED_LABELS = 32  # a column of text with more is an input only on request
_JUDGED_FROM = 20  # rows
_NAMES_ROWS = "identifiers or times, which say nothing of new rows"
_REASONS = {"nothing": "empty", "dates": _NAMES_ROWS}


class Columns(NamedTuple):
    classes: tuple[str, ...]
    inputs: list[str]
    categories: dict[str, list[str]]  # of the inputs whose labels were not given
    findings: tuple[str, ...]


def _printable(name: str) -> bool:
    try:
        check_column(name)
    except ValueError:
        return False
    return True


def _labels(heading: str, counts: Counter[str], named: Iterable[str] = ()) -> tuple[str, ...]:
    # A label seldom has so many spellings, and naming millions would take long.
    labels = survey.labels_among(counts, named) if len(counts) <= 10 * MOST_CLASSES else None
    if labels is None or len(labels) > MOST_CLASSES:
        raise Invalid(
            f"Column {shown(heading)} has {len(labels or counts):,} different values, but may have "
            f"{MOST_CLASSES:,} labels at most. Group them; or to predict an amount, use /v1/fits."
        )
    if twins := survey.twins(counts):
        raise Invalid(
            f"Column {shown(heading)} has {listed(twins)}, which are the same number. If they are "
            "one label, spell it one way; if they are two, put a letter before each."
        )
    for label in labels:
        if not _printable(label):
            raise Invalid(
                f"Column {shown(heading)} has the label {shown(label)}, but a label is 1 to 200 "
                "printable characters. Correct it."
            )
    return labels


def _classes(
    spec: ClassifierSpec, heading: str, column: Column
) -> tuple[tuple[str, ...], list[str]]:
    named = [*(spec.loss if isinstance(spec.loss, dict) else ())]
    named += names_of("classes", spec.classes) if spec.classes else ()
    counts = survey.spellings(column)
    classes = _labels(heading, counts, named)
    rows = sum(count for text, count in counts.items() if not is_blank(text))
    if rows >= _JUDGED_FROM and 3 * len(classes) > 2 * rows:
        raise Invalid(
            f"Column {shown(heading)} has {len(classes):,} different values in {rows:,} rows, so "
            "they are no classes. Give a column of labels as target; or to predict an amount, "
            "use /v1/fits."
        )
    keys = {label_key(name) for name in classes} | {"", "nan", "null"}
    words = sorted(text.strip() for text in counts if label_key(text) not in keys)
    finding = (
        f"In {shown(heading)}, {listed(words)} counts as no label, so those rows are dropped. If "
        "it is a class, list it in classes with the others."
    )
    return classes, [finding] if words else []


def _objection(heading: str, column: Column, content: survey.Content) -> str | None:
    """Why a column is no input unless it is asked for."""
    if content in _REASONS:
        return _REASONS[content]
    if 2 * survey.blanks(column) > len(column):
        return "empty in most rows, which would all be dropped"
    if content == "numbers":
        return _NAMES_ROWS if survey.names_rows(heading, column) else None
    counts = survey.spellings(column)
    labels = survey.labels_among(counts) if len(counts) <= 10 * _UNASKED_LABELS else ()
    if 1 < len(labels) <= min(_UNASKED_LABELS, len(column) / 2) and all(map(_printable, labels)):
        return None
    return "text that does not sort the rows into a few groups"


def _sensible(
    headings: Headings, spec: ClassifierSpec
) -> tuple[dict[str, tuple[str, Column]], list[str], list[str]]:
    """The other columns that make inputs, those of them with text, and findings on the rest."""
    found = headings.take(list(spec.categories), "")
    names = short_names([*headings.unused, *found, spec.target])
    counters, texts, left_out = [], [], dict[str, list[str]]()
    for heading, (_, column) in headings.take(list(headings.unused), "").items():
        name, content = names[heading], survey.content(column)
        reason = _objection(heading, column, content)
        if reason or not _printable(name):
            left_out.setdefault(reason or "headed by no usable name", []).append(heading)
            continue
        found[name] = heading, column
        texts += [name] if content == "text" else []
        counters += [name] if content == "numbers" and survey.counts_rows(column) else []
    for name in counters if len(counters) < len(found) else ():
        left_out.setdefault(_NAMES_ROWS, []).append(found.pop(name)[0])
    return (
        found,
        texts,
        [
            f"Left out as {reason}: {listed(own)}. To choose the columns yourself, give inputs."
            for reason, own in left_out.items()
        ],
    )


def surveyed(
    table: Table, query: CellsQuery, spec: ClassifierSpec, inputs: Sequence[str] | None
) -> Columns:
    """With no `inputs`, all columns that make sense are taken."""
    if not table.rows:
        raise Invalid("The table has no rows to fit.")
    headings = Headings(table, query.rename, query.decimal)
    found = headings.take([spec.target, *(inputs or ())], "")
    if spec.target not in found:
        raise no_column(spec.target, table, headings)
    classes, findings = _classes(spec, *found.pop(spec.target))
    if inputs is not None:
        texts = [name for name, (_, column) in found.items() if survey.content(column) == "text"]
    else:
        found, texts, left_out = _sensible(headings, spec)
        inputs, findings = list(found), findings + left_out
        if not inputs:
            cause = " ".join(left_out) or "Add columns to learn from."
            raise Invalid(f"The table has no input beside {shown(spec.target)}. {cause}")
    for name in spec.categories.keys() - set(inputs):
        raise Invalid(
            f"categories has {shown(name)}, which is none of the inputs {listed(inputs)}."
            f"{suggestion(name, inputs)}"
        )
    categories = {
        name: list(_labels(heading, survey.spellings(column)))
        for name, (heading, column) in found.items()
        if name not in spec.categories and name in texts
    }
    if categories:
        findings.append(
            f"Taken as categories, since they hold text: {listed(categories)}. The labels that "
            "classify accepts are under spec.categories."
        )
    return Columns(classes, list(inputs), categories, tuple(findings))
