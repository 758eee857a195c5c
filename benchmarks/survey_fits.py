"""The survey's jobs on fits, classifiers and decisions."""

from functools import partial

import numpy as np
import polars as pl

from benchmarks.report import seconds
from benchmarks.survey_timing import (
    LARGE,
    best,
    label,
    methods,
    with_file,
)
from benchmarks.volume import arrow
from estimators.fits.sample import Sample
from service.schemas.classifiers.kinds import CLASSIFIER_KINDS, parse_classifier
from service.schemas.fits.kinds import FIT_KINDS, POSTERIORS, parse_fit
from service.schemas.fits.spec import FitSpec
from service.tables.formats import ARROW

# The large size is at most what a fit is estimated to get through in these seconds.
FIT_SECONDS = 0.3
KEPT_ROWS = 1000
F, C = "/v1/fits/survey", "/v1/classifiers/survey"


def _points(rows):
    rng = np.random.default_rng(rows)
    x, z = rng.uniform(0, 5, rows), rng.normal(size=rows) + 4 * (rng.random(rows) < 0.4)
    return pl.DataFrame({"x": x, "z": z, "y": 2 * np.exp(0.2 * x) + rng.normal(0, 0.2, rows)})


def _fitting(spec, frame, target):
    """The seconds of all the fits that an answer takes, the model, and its features."""
    x, models = spec.features(frame.select(spec.columns).to_numpy(order="c")), []
    sample = Sample(x, frame[target].to_numpy(writable=True))
    with np.errstate(all="ignore"):
        once = best(lambda: models.append(spec.fit(sample, lambda: None)))
    return once * (1 + spec.refits(len(frame))), models[0], x


def _in_blocks(function, x):
    return best(lambda: [function(x[k : k + 4096]) for k in range(0, len(x), 4096)])


def fit_jobs(servers, document, rows):
    spec, frame, what = parse_fit(document), _points(rows), label(document)
    fitting, model, x = _fitting(spec, frame, "y")
    request = with_file(document, arrow(frame))
    yield f"a fit, {what}", servers[0].timed(rows, fitting, rows, "POST", "/v1/fits", *request)
    for server in servers:
        timed = partial(server.timed, rows)
        jobs = {"a stored fit": timed(fitting, rows, "PUT", F, *request, repeat=seconds)}
        jobs["`GET` a fit"] = timed(0, 1, "GET", F)
        if server is servers[0] and (spec.targets or type(spec).table is not FitSpec.table):
            predict = partial(spec.curve if spec.targets else spec.table, model)
            kept = min(rows, KEPT_ROWS)
            least = _in_blocks(predict, x[:kept])
            some = min(rows, int(FIT_SECONDS / least * kept))
            asking = "POST", f"{F}/predict?format=arrow", arrow(frame[:some]), ARROW
            jobs["a fit's `predict`"] = server.timed(
                some, _in_blocks(predict, x[:some]), some, *asking
            )
            jobs["a fit's `rows`"] = timed(least, kept, "GET", f"{F}/rows")
        if document.get("method") in ("bayes", "hierarchical", "mcmc"):
            jobs["`draws`"] = timed(0, 1, "GET", f"{F}/draws?format=arrow")
        jobs["deleting a fit"] = timed(0, 1, "DELETE", F, repeat=seconds)
        yield from ((f"{job}, {what}, {server.name}", timing) for job, timing in jobs.items())


def classifier_jobs(servers, document, rows):
    frame = _points(rows).with_columns(state=(pl.col("y") + pl.col("z") > 5).cast(float))
    spec, body, what = parse_classifier(document), arrow(frame), label(document)
    fitting, model, x = _fitting(spec, frame, "state")
    classifying = _in_blocks(partial(model.among, model.seen), x)
    path, once = f"{C}/classify?format=arrow", {"repeat": seconds}
    for server in servers:
        timed = partial(server.timed, rows)
        jobs = {
            "a classifier": timed(fitting, rows, "PUT", C, *with_file(document, body), **once),
            "`GET` a classifier": timed(0, 1, "GET", C),
            "`classify`": timed(classifying, rows, "POST", path, *with_file({}, body)),
            "deleting a classifier": timed(0, 1, "DELETE", C, **once),
        }
        yield from ((f"{job}, {what}, {server.name}", timing) for job, timing in jobs.items())


def decision_jobs(servers, rows):
    chances, loss = np.random.default_rng(rows).dirichlet([1, 1, 1], rows), 1 - np.eye(3)
    frame = pl.DataFrame(chances, ["a", "b", "c"])
    floor = best(lambda: (chances @ loss).argmin(axis=1)) + 3 * best(partial(arrow, frame))
    request = "POST", "/v1/decide?format=arrow", *with_file({}, arrow(frame))
    yield "`/v1/decide`", servers[0].timed(rows, floor, rows, *request)


def _size(spec):
    rows = LARGE
    while rows > 500 and spec.seconds(rows) * (1 + spec.refits(rows)) > FIT_SECONDS:
        rows //= 2
    return rows


def every(servers):
    """Each group's name, its jobs, and its large size."""
    # The process for long fits takes seconds to start, which no one kind should be charged with.
    for server in servers:
        slow = {"kind": "mlp", "target": "y", "inputs": ["x"]}
        server.call("POST", "/v1/fits", *with_file(slow, arrow(_points(2000))))
    for spec in [*FIT_KINDS.values(), *POSTERIORS.values()]:
        for place, document in enumerate(methods(spec)):
            if document.get("method") == "total":
                document.pop("degree")
            if document.get("method") in ("annealing", "genetic"):
                document["parameters"] = {name: {"min": 0, "max": 3} for name in "ab"}
            # How a fit is stored does not depend on its method.
            jobs = partial(fit_jobs, servers[:1] if place else servers, document)
            yield "fits", jobs, _size(parse_fit(document))
    for kind in CLASSIFIER_KINDS:
        document = {"kind": kind, "target": "state", "inputs": ["x", "z"]}
        jobs = partial(classifier_jobs, servers, document)
        yield "classifiers", jobs, _size(parse_classifier(document))
    yield "decisions", partial(decision_jobs, servers), LARGE
