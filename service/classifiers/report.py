"""A classifier's answer. Its figures are of rows that no step of the fitting has seen."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats, Ints
from estimators.classifiers.assessment import EDGES, Reliability, confusion, surprises
from estimators.classifiers.copies import Copies
from estimators.classifiers.scorers import Linear
from estimators.classifiers.training import Classifier
from estimators.decisions.risk import Rule, decide
from estimators.fits.sample import NOTHING, Check, Sample
from service.errors import listed
from service.schemas.classifiers.kinds import MixtureClassifierSpec
from service.schemas.classifiers.spec import ClassifierSpec
from service.schemas.decisions import Policy
from service.schemas.fits.reports import by_name
from service.schemas.fits.spec import Report
from service.tables.numbers import Numbers

_FEW_ROWS = 10
_MANY_DROPPED = 0.1


class _HeldOut(NamedTuple):
    labels: Ints  # places among the classes
    probabilities: Floats
    uncalibrated: float  # the log loss without calibration
    copies: Copies

    @property
    def counts(self) -> Ints:
        """By class, its rows without their copies."""
        return np.bincount(self.labels[self.copies.originals])


def _held_out(spec: ClassifierSpec, model: Classifier, sample: Sample, check: Check) -> _HeldOut:
    """Each fold is fitted as a request with only its rows would be, with all its choices anew."""
    labels, raw = np.searchsorted(model.seen, sample.y), 0.0
    probabilities = np.empty((len(model.seen), sample.rows)).T
    copies = Copies.among(sample.x, labels)
    for kept, held in copies.folds(labels, spec.refits(sample.rows), spec.split, spec.seed):
        check()
        own, x = spec.fit(sample.at(kept), check), sample.x[held]
        probabilities[held] = found = own.among(model.seen, x)
        if len(own.calibration):
            found = own._replace(calibration=NOTHING).among(model.seen, x)
        raw += float(surprises(found, labels[held]).sum())
    return _HeldOut(labels, probabilities, raw / sample.rows, copies)


def _named(counts: Ints, classes: Sequence[str], choices: Sequence[str]) -> dict[str, Report]:
    rows = (dict(zip(choices, own, strict=False)) for own in counts.tolist())
    return dict(zip(classes, rows, strict=True))


def _decisions(held: _HeldOut, policy: Policy, plain: bool) -> Report:
    """Without `reject_loss`, rejecting has no stated cost, and counts as the best action."""
    (classes, choices, rule), labels = policy, held.labels
    actions, expected = decide(held.probabilities, rule)
    rejected = actions == len(policy.actions)
    losses = rule.loss[labels, np.where(rejected, expected.argmin(axis=1), actions)]
    if rule.reject_loss < np.inf:
        losses[rejected] = rule.reject_loss
    rejects = rule.reject_loss < np.inf or rule.reject_below > 0
    counts = confusion(labels, actions, (len(classes), len(choices)))
    likeliest = held.probabilities.argmax(axis=1)
    report: Report = {
        "confusion": _named(counts, classes, choices if rejects else policy.actions),
        "expected_loss": losses.mean(),
    }
    if rejects or not plain:
        if_certain = decide(np.eye(len(classes)), Rule(rule.loss))[0]
        counts = confusion(labels, likeliest, (len(classes), len(classes)))
        report["most_probable"] = {
            "confusion": _named(counts, classes, classes),
            "expected_loss": rule.loss[labels, if_certain[likeliest]].mean(),
        }
    return report | {"accuracy": np.mean(likeliest == labels)}


def _calibration(held: _HeldOut, model: Classifier, classes: Sequence[str]) -> Report:
    counts, expected, observed = found = Reliability.of(held.probabilities, held.labels)
    rows = [
        {"class": classes[k], "low": EDGES[band], "high": EDGES[band + 1], "count": counts[k, band]}
        | {"predicted": expected[k, band] / counts[k, band]}
        | {"observed": observed[k, band] / counts[k, band]}
        for k, band in np.argwhere(counts).tolist()
    ]
    applied = bool(len(model.calibration))
    return {
        "applied": applied,
        "error": found.error,
        "log_loss_without": held.uncalibrated,
        "rows": rows,
    }


def _parameters(spec: ClassifierSpec, model: Classifier, classes: Sequence[str]) -> Report:
    scorer, (centre, unit) = model.scorer, model.scaling
    if isinstance(spec, MixtureClassifierSpec):
        sizes = np.diff(scorer.firsts, append=len(scorer.mixture.weights))
        return {"components": dict(zip(classes, sizes.tolist(), strict=True))}
    if not isinstance(scorer, Linear):
        return {}
    slopes, terms = (scorer.weights - scorer.weights[0]) / unit, spec.terms
    intercepts = scorer.offsets - scorer.offsets[0] - slopes @ centre
    return {
        "log_odds": {
            name: {"intercept": intercepts[k], "slopes": by_name(terms, slopes[k])}
            for k, name in enumerate(classes)
            if k
        }
    }


def _on_rows(
    spec: ClassifierSpec,
    model: Classifier,
    held: _HeldOut,
    classes: Sequence[str],
    numbers: Numbers,
) -> Iterator[str]:
    rows = len(numbers.values)
    if (dropped := rows - int(model.counts.sum())) > _MANY_DROPPED * rows:
        gaps = np.isnan(numbers.select(names := (*spec.columns, spec.target))).sum(axis=0)
        worst = [names[place] for place in np.argsort(-gaps)[:3] if gaps[place]]
        yield (
            f"{dropped:,} of {rows:,} rows are dropped for their gaps, most of them in "
            f"{listed(worst)}. Fill those, or leave such inputs out."
        )
    if dropped and (lost := [n for n in numbers.labels[spec.target] if n not in classes]):
        yield f"No complete row has the label {listed(lost)}, so it is no class. Fill in its rows."
    if idle := [spec.terms[place] for place in np.flatnonzero(np.isinf(model.scaling.unit))[:13]]:
        yield f"{listed(idle)} never vary in these rows, and have no effect. Leave them out."
    counts = held.counts
    if few := [name for name, count in zip(classes, counts, strict=True) if count < _FEW_ROWS]:
        alone = " A class's only row is always missed when it is held out." * (1 in counts)
        yield (
            f"There are under {_FEW_ROWS} rows of {listed(few)}, so the probabilities and figures "
            f"are rough.{alone} Add rows, or merge classes."
        )


def _on_figures(
    spec: ClassifierSpec, model: Classifier, held: _HeldOut, rule: Rule, report: Report
) -> Iterator[str]:
    shares, calibration = model.counts / model.counts.sum(), report["calibration"]
    log_loss, without = report["log_loss"], calibration["log_loss_without"]
    gains = -np.log(shares)[held.labels] - surprises(held.probabilities, held.labels)
    if held.copies.surplus:
        yield (
            f"{held.copies.surplus:,} row(s) are copies of others, and are held out with them. "
            "They still count in priors. If a class was oversampled, give classify its true share, "
            "or send each row once: a loss needs no balanced classes."
        )
    if gains.mean() <= 2 * gains.std() / np.sqrt(len(held.copies.originals)):
        yield (
            "On held-out rows, the probabilities are not clearly better than the classes' shares "
            "alone. Try another kind, other inputs, or more rows."
        )
    elif spec.calibrate == "auto" and calibration["applied"] and log_loss > 1.1 * without:
        yield (
            "Calibration tempers the model's confidence at some cost in log loss, since held-out "
            'errors are too few to bear it out. To trust the model, give "calibrate":false.'
        )
    regrets = np.ptp(rule.loss, axis=1)
    if (regrets > 0).any():
        ratios = regrets / regrets[regrets > 0].min()
        if ratios[worst := int((ratios / held.counts).argmax())] > held.counts[worst]:
            yield (
                f"One miss of {report['classes'][worst]!r} costs {ratios[worst]:.4g} times the "
                f"mildest error, but it has only {held.counts[worst]:,} row(s). They cannot show "
                "that misses are so rare, and expected_loss turns on single rows. Add rows of it."
            )


def reported(
    spec: ClassifierSpec,
    model: Classifier,
    sample: Sample,
    policy: Policy,
    numbers: Numbers,
    check: Check,
) -> Report:
    classes, held = policy.classes, _held_out(spec, model, sample, check)
    report: Report = {
        "classes": classes,
        "inputs": spec.inputs,
        "count": sample.rows,
        "dropped": len(numbers.values) - sample.rows,
        "priors": by_name(classes, model.counts / sample.rows),
        "folds": spec.refits(len(held.copies.originals)),
        **_decisions(held, policy, spec.loss is None),
        "log_loss": surprises(held.probabilities, held.labels).mean(),
        "calibration": _calibration(held, model, classes),
        **spec.report(model, sample),
        **_parameters(spec, model, classes),
    }
    findings = (
        *_on_rows(spec, model, held, classes, numbers),
        *_on_figures(spec, model, held, policy.rule, report),
    )
    return report | {"findings": findings}
