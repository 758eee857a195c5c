"""Whether a session's model fits its newest readings, in figures and in plain words."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from estimators.arrays import Flags, Floats, Ints
from estimators.filters.adapter import outside
from estimators.innovations import LEAST, Fit, assess
from estimators.learning.series import stuck_for
from service.errors import listed, shown
from service.readings import DAY, SECOND
from service.schemas.queries import HistoryQuery
from service.schemas.spec import Remedies, Spec
from service.sessions import past
from service.sessions.budget import Budget
from service.sessions.columns import Run, z_scores
from service.sessions.snapshot import Snapshot
from service.store.view import View
from service.tables.times import time_text

ROWS = 2000
# A finding needs this p-value as well as a size that matters, so that sound data has none.
_CHANCE = 1e-4
_LATELY = 10  # readings


def waiting(snapshot: Snapshot) -> list[str]:
    """A finding if error bars are missing for want of readings to learn from."""
    names = snapshot.unlearned() if snapshot.session.count else sorted(snapshot.engine.learners)
    return [
        f"There is not enough to learn the noise of {listed(names)} from yet, and no error bars "
        "without it. Post more: it takes about eight readings, with three different values. Or "
        "give measurement_std and process_std. If there are more, POST to /learn to see why."
    ] * bool(names)


class _Channel(NamedTuple):
    """One channel's readings, without the rows in which it gave none."""

    name: str
    times: Ints
    values: Floats
    expected: Floats
    flagged: Flags
    wild: Flags  # outside its range
    fit: Fit

    @property
    def adrift(self) -> bool:
        return len(self.times) >= 3 and bool(self.flagged[-_LATELY:].mean() > 0.5)


def _channel(run: Run, times: Ints, place: int, bounds: Floats | None, spec: Spec) -> _Channel:
    name, given = run.names.channels[place], ~np.isnan(run.measured[:, place])
    values = run.measured[given, place]
    z = z_scores(values, run.expected[given, place], run.expected_std[given, place])
    wild = np.zeros(len(values), np.bool_) if bounds is None else outside(values, bounds[:, place])
    # Where misses are not normal, a large one is an outlier only if the filter says so.
    far = (abs(z) > spec.outlier_z) & (spec.normal or run.outlier[given])
    fit = assess(np.where(wild, np.nan, z), far, spec.normal)
    if len(np.unique(times[given])) < 0.9 * len(values):
        # Rows of one time go by value, which is a pattern of its own.
        fit = Fit(fit.size, used=fit.used)
    if not spec.normal and len(values) - np.unique_counts(values).counts.max(initial=0) < LEAST:
        # Between rare events, the misses are all alike, and show nothing.
        fit = Fit(fit.size)
    return _Channel(
        name,
        times[given],
        values,
        run.expected[given, place],
        wild | far,
        wild,
        fit,
    )


def _is_silent(channel: _Channel, snapshot: Snapshot, spec: Spec, rows: int, now: int) -> bool:
    if len(channel.times) < 3:
        return not len(channel.times) and rows >= _LATELY
    gaps = np.diff(channel.times.astype(np.float64))
    patience = max(10 * np.median(gaps), 2 * np.quantile(gaps, 0.99), spec.quiet_for)
    # An old file is no silent sensor, and a count of seconds may not be a date at all.
    live = snapshot.session.stamped or 0 < now - snapshot.newest < 30 * DAY
    until = max(now - 60 * SECOND, snapshot.newest) if live else snapshot.newest
    return bool(until - channel.times.item(-1) > patience > 0)


def _misfits(channel: _Channel, learns: bool, spec: Spec) -> Iterator[str]:
    fit, name, remedies = channel.fit, shown(channel.name), spec.remedies()
    remedy = (
        "POST to this session's /learn, with ?from= if the sensor has changed."
        if learns
        else remedies.spread
    )
    if fit.size > 1.4 and fit.size_chance < _CHANCE:
        yield (
            f"The readings of {name} miss by {fit.size:.2g} times as much as expected, so the "
            f"error bars are too narrow. {remedy}"
        )
    # Error bars that allow for something rare look too wide until it happens.
    telling = spec.normal and len(np.unique(channel.values)) > _LATELY
    if fit.size < 0.5 and fit.size_chance < _CHANCE and telling:
        yield (
            f"The readings of {name} miss by only {fit.size:.2g} of what is expected, so the error "
            f"bars are too wide. {remedy}"
        )
    if abs(fit.bias) > 0.3 and fit.bias_chance < _CHANCE:
        yield (
            f"The readings of {name} are biased: they keep coming in "
            f"{'above' if fit.bias > 0 else 'below'} what is expected. {remedies.bias}"
        )
    if fit.strongest > 0.2 and fit.whiteness < _CHANCE:
        yield (
            f"The misses of {name} follow a pattern that the model lacks, so the error bars may be "
            f"too narrow. {remedies.pattern}" + ("" if learns else f" {remedy}")
        )


def _faults(
    channel: _Channel, verdicts: dict[str, bool], dates: bool, remedies: Remedies
) -> Iterator[str]:
    name, count = shown(channel.name), len(channel.times)
    if verdicts["disagrees"]:
        yield (
            f"The sensor {name} disagrees with the other sensors of its quantity. Check it, or "
            "take it out of the model's channels."
        )
    if verdicts["stuck"]:
        yield (
            f"The sensor {name} looks stuck: its last {stuck_for(channel.values):,} readings are "
            f"all {channel.values[-1]:g}. Check it, and delete those readings if it was."
        )
    if verdicts["silent"]:
        since = (
            f"since {time_text(channel.times.item(-1), dates)}" if count else "in the newest rows"
        )
        yield (
            f"The sensor {name} is silent: it has given no reading {since}. Check the device, and "
            f"that its column has this name. {remedies.silence}"
        ).rstrip()
    if wild := np.count_nonzero(channel.wild):
        yield (
            f"{wild:,} of the newest {count:,} readings of {name} are outside its range, and are "
            "not used. Check the sensor, or widen the range."
        )
    flagged = channel.flagged & ~channel.wild
    if verdicts["disagrees"]:
        return
    # A jump ends a run of flagged readings with one that the next stays close to.
    steps = abs(np.diff(channel.values))
    reach = abs(channel.values - channel.expected)[:-1]
    jumps = np.count_nonzero(flagged[:-1] & ~channel.flagged[1:] & (steps < reach / 2))
    if jumps >= 3:
        yield (
            f"{name} has jumped {jumps:,} times in its newest {count:,} readings. The estimate "
            f"follows jumps, but forecasts and crossings do not foresee them. {remedies.jumps}"
        )
    if (spikes := np.count_nonzero(flagged)) > max(0.02 * count, 3) + 3 * jumps:
        yield (
            f"{spikes:,} of the newest {count:,} readings of {name} are outliers. Check the "
            "wiring. If they are error codes, give a range that leaves them out. "
            f"{remedies.spikes}"
        )


def diagnose(snapshot: Snapshot, now: int, view: View, budget: Budget) -> Any:
    engine, spec = snapshot.engine, snapshot.engine.spec
    replay = past.recall(
        snapshot,
        past.newest_span(snapshot, view, ROWS),
        HistoryQuery.model_construct(),
        view,
        budget,
    )[0]
    times = np.concatenate([np.empty(0, np.int64), *(rows.times for rows, _ in replay.kept)])
    run = snapshot.run(replay)
    bounds, remedies = spec.limits(), spec.remedies()
    channels = {
        name: _channel(run, times, j, bounds, spec) for j, name in enumerate(run.names.channels)
    }
    report, findings = {}, waiting(snapshot)
    explained = bool(findings)
    restless = not (spec.quiet_for or spec.may_rest)
    stuck = {name: restless and stuck_for(own.values) > 0 for name, own in channels.items()}
    for name, channel in channels.items():
        peers = [channels[other] for other in spec.peers(name) if not stuck[other]]
        verdicts = {
            "stuck": stuck[name],
            "silent": name not in spec.optional
            and _is_silent(channel, snapshot, spec, len(times), now),
            "disagrees": channel.adrift and any(len(p.times) and not p.adrift for p in peers),
        }
        fit, count = channel.fit, len(channel.times)
        report[name] = {
            "readings": count,
            "innovation_size": fit.size,
            "bias": fit.bias,
            "autocorrelation": fit.autocorrelation,
            "whiteness": fit.whiteness,
            "outlier_share": float(channel.flagged.mean()) if count else math.nan,
            **verdicts,
        }
        findings += _faults(channel, verdicts, snapshot.dates, remedies)
        if not (verdicts["stuck"] or verdicts["disagrees"]):
            findings += _misfits(channel, name in engine.learners, spec)
    findings += spec.findings(run.extra)
    means = engine.filter.describe(snapshot.carry).mean.tolist()
    open_states = [n for n, mean in zip(run.names.states, means, strict=False) if math.isnan(mean)]
    if hidden := spec.unobservable():
        findings.append(
            f"No reading can determine {listed(hidden)}: the model is not observable. Add a sensor "
            "that depends on those states, or take them out of the model."
        )
    if (lacking := [name for name in open_states if name not in hidden]) and not explained:
        findings.append(
            f"The readings so far do not determine {listed(lacking)}. {remedies.undetermined}"
        )
    answer = {"channels": report, "observable": not hidden, "undetermined": open_states}
    return {**answer, "findings": findings}
