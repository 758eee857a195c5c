"""Nonlinear fits, against NIST, SciPy, statsmodels and closed forms."""

import pickle
import tracemalloc
from typing import get_args

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats

from estimators.fits.nonlinear.fit import Method
from estimators.fits.sample import Sample, Unfittable
from service.schemas.fits.kinds import parse_fit
from service.schemas.fits.nonlinear import NonlinearFitSpec
from service.settings import Settings
from tests import nist
from tests.calls import numbers, ok, refused

METHODS = get_args(Method)
X = np.linspace(0, 10, 40)
NOISE = np.random.default_rng(1).normal(0, 0.05, len(X))
DECAY = 3 * np.exp(-0.5 * X) + NOISE
FIT = "/v1/fits/f"


def decay(x, a, b):
    return a * np.exp(-b * x)


def decay_slopes(x, a, b):
    return np.column_stack((np.exp(-b * x), -a * x * np.exp(-b * x)))


def by_scipy(x=X, y=DECAY, **options):
    tight = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
    return optimize.curve_fit(decay, x, y, [1, 0.2], jac=decay_slopes, **tight, **options)


def spec(formula="a*exp(-b*x)", parameters=None, **keys):
    parameters = {"a": 1, "b": 1} if parameters is None else parameters
    return {"kind": "nonlinear", "target": "y", "formula": formula, "parameters": parameters} | keys


def data(y=DECAY, x=X, **others):
    columns = {"x": x, "y": y, **others}
    return {"data": {"columns": {name: np.asarray(own).tolist() for name, own in columns.items()}}}


def fitted(client, document, *columns, **others):
    return ok(client.post("/v1/fits", json=document | data(*columns, **others)))


def direct(document, y=DECAY, x=X, check=lambda: None):
    """Without a server, whose slower methods would each start a process."""
    own = parse_fit(document)
    own.check(Settings())
    sample = Sample(np.asarray(x, float)[:, None][:, : len(own.columns)], np.asarray(y, float))
    with np.errstate(all="ignore"):
        return own.report(own.fit(sample, check), sample)


def values(answer, key="mean"):
    return np.array(list(answer[key].values()), float)


def test_every_nist_set_from_both_starts(client, public_data):
    short = {}
    for name in nist.NONLINEAR.split():
        problem = nist.certified(public_data / "nist" / "nonlinear" / f"{name}.dat")
        for start in (0, 1):
            answer = ok(client.post("/v1/fits", json=nist.nonlinear_spec(problem, start)))
            mean = nist.digits(values(answer), problem.numbers[:, 2])
            std = nist.digits(values(answer, "std"), problem.numbers[:, 3])
            if mean < 6 or (std < 4 and name != "Lanczos1") or answer["findings"]:
                short[name, start] = mean, std, answer["findings"]
    assert not short
    assert len(set(nist.NONLINEAR.split())) == 27


@pytest.mark.parametrize(
    ("known", "stds"),
    [({}, [0.0516398, 0.0365148]), ({"measurement_std": 0.5}, [0.2236068, 0.1581139])],
)
def test_a_parameter_at_zero_keeps_its_error_bars(client, known, stds):
    answer = fitted(client, spec("a + b*x", **known), [3.1, 2.9, 3.0, 2.9, 3.1], range(-2, 3))
    assert_allclose(values(answer), [3, 0], atol=1e-12)
    assert_allclose(values(answer, "std"), stds, atol=1e-7)
    assert answer["converged"] is True
    assert answer["evaluations"] > 0
    assert answer["findings"] == []


def test_a_line_with_each_rows_error_equals_weighted_least_squares(client):
    stds, y = np.linspace(0.03, 0.1, len(X)), 1 + 2 * X + NOISE
    answer = fitted(client, spec("a + b*x"), y, y_std=stds)
    wanted = sm.WLS(y, sm.add_constant(X), weights=stds**-2).fit(cov_type="fixed scale")
    assert_allclose(values(answer), wanted.params, rtol=1e-10)
    assert_allclose(answer["cov"], wanted.cov_params(), rtol=1e-10)
    assert_allclose(values(answer, "interval"), wanted.conf_int(), rtol=1e-10)
    assert_allclose([answer["r2"], answer["chi2"]], [wanted.rsquared, wanted.ssr], rtol=1e-10)


def test_criteria_follow_statsmodels(client):
    answer, wanted = fitted(client, spec("a + b*x")), sm.OLS(DECAY, sm.add_constant(X)).fit()
    found = [answer[key] for key in ("log_likelihood", "aic", "bic", "r2", "rss")]
    assert_allclose(found, [wanted.llf, wanted.aic, wanted.bic, wanted.rsquared, wanted.ssr])
    assert_allclose(values(answer, "interval"), wanted.conf_int())


@pytest.mark.parametrize("method", METHODS)
def test_every_method_agrees_with_scipy_whatever_the_units(method):
    answer = direct(spec(parameters={"a": 1e6, "b": 1e-4}, method=method), DECAY * 1e6, X * 1e4)
    (mean, cov), units = by_scipy(), np.array([1e6, 1e-4])
    assert_allclose(values(answer), mean * units, rtol=1e-7)
    assert_allclose(answer["cov"], cov * np.outer(units, units), rtol=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("name", "highest"), [("a", 2.0), ("b", 0.3)])
def test_every_method_keeps_to_a_bound(method, name, highest):
    parameters = {"a": 1, "b": 0.2} | {name: {"min": 0, "max": highest}}
    answer = direct(spec(parameters=parameters, method=method))
    highs = [highest if own == name else np.inf for own in parameters]
    assert_allclose(values(answer), by_scipy(bounds=(0, highs))[0], rtol=1e-6)
    assert answer["mean"][name] == answer["interval"][name][1] == highest
    assert answer["interval"][name][0] < highest
    assert f"'{name}' is on its max" in answer["findings"][0]


def test_a_start_on_a_bound_leaves_it(client):
    answer = fitted(client, spec(parameters={name: {"start": 0, "min": 0} for name in "ab"}))
    assert_allclose(values(answer), by_scipy()[0], rtol=1e-7)
    assert answer["findings"] == []


def test_an_amplitude_held_at_zero_leaves_its_rate_open(client):
    parameters = {"a": {"start": 1, "min": 0}, "b": {"min": 0.1, "max": 2}, "c": 0}
    answer = fitted(client, spec("c + a*exp(-b*x)", parameters), -DECAY)
    assert_allclose(values(answer), [0, np.nan, -DECAY.mean()])


@pytest.mark.parametrize("method", ["annealing", "genetic"])
@pytest.mark.parametrize("frequency", [{"min": 0.1, "max": 8}, 1])
def test_a_search_finds_a_frequency_that_descent_misses(method, frequency):
    wave, y = spec("a*sin(w*x)", {"a": 1, "w": frequency}), 2 * np.sin(6.1 * X) + NOISE
    wanted = optimize.curve_fit(lambda x, a, w: a * np.sin(w * x), X, y, [2, 6.1])[0]
    assert_allclose(abs(values(direct(wave | {"method": method}, y))), wanted, rtol=1e-6)
    assert "only a local minimum" in direct(wave, y)["findings"][0]


@pytest.mark.parametrize("method", ["annealing", "genetic"])
def test_a_seed_repeats_a_search(method):
    wave = spec("a*sin(w*x)", {"a": 1, "w": {"min": 0.1, "max": 8}}, method=method, seed=3)
    first, again = (direct(wave, np.sin(6.1 * X) + NOISE) for _ in range(2))
    assert (first["mean"], first["evaluations"]) == (again["mean"], again["evaluations"])


def test_a_search_runs_in_a_worker(client):
    assert parse_fit(spec(method="genetic")).seconds(len(X)) > 0.1
    assert_allclose(values(fitted(client, spec(method="genetic"))), by_scipy()[0], rtol=1e-7)


def test_fixed_parameters_are_certain_and_cost_no_freedom(client):
    answer = fitted(client, spec(parameters={"b": {"min": 0.5, "max": 0.5}, "a": 1}))
    wanted = sm.OLS(DECAY, np.exp(-0.5 * X)).fit()
    assert_allclose(values(answer), [0.5, wanted.params[0]])
    assert_allclose(values(answer, "std"), [0, wanted.bse[0]])
    assert (answer["residual_dof"], answer["findings"]) == (len(X) - 1, [])


@pytest.mark.parametrize("method", METHODS)
def test_with_all_fixed_the_curve_is_only_scored(method):
    fixed = {"a": {"min": 3, "max": 3}, "b": {"min": 0.5, "max": 0.5}}
    assert_allclose(direct(spec(parameters=fixed, method=method))["rss"], NOISE @ NOISE)


@pytest.mark.parametrize("method", METHODS[:3])
@pytest.mark.parametrize(
    ("y", "wanted"), [(decay(X, 3, 0.5), [3, 0.5, 0]), (2 + 0 * X, [0, np.nan, 2])]
)
def test_exact_rows_converge(method, y, wanted):
    answer = direct(spec("a*exp(-b*x) + c", {"a": 1, "b": 1, "c": 1}, method=method), y)
    assert_allclose(values(answer), wanted, atol=1e-12)


@pytest.mark.parametrize("start", [1, 0])
def test_redundant_parameters_are_null_and_still_predict(client, start):
    y, document = 1 + 2 * X + NOISE, spec("a*b*x + c", {"a": start, "b": start, "c": 0})
    answer = ok(client.put(FIT, json=document | data(y)), 201)
    wanted = sm.OLS(y, sm.add_constant(X)).fit()
    assert_allclose(values(answer), [np.nan, np.nan, wanted.params[0]])
    assert_allclose(values(answer, "std"), [np.nan, np.nan, wanted.bse[0]])
    assert "do not determine 'a', 'b'" in answer["findings"][0]
    (row,) = ok(client.post(f"{FIT}/predict", json={"x": 4}))["rows"]
    there = wanted.get_prediction([1, 4])
    assert_allclose([row["y_expected"], row["y_curve_std"]], [*there.predicted, *there.se_mean])


@pytest.mark.parametrize("method", METHODS[:3])
def test_a_start_on_a_crest_between_two_valleys_is_left(method):
    y = np.exp(-((X - 3) ** 2)) + np.exp(-((X - 7) ** 2))
    answer = direct(spec("exp(-(x - m)^2)", {"m": 5}, method=method), y)
    assert abs(answer["mean"]["m"] - 5) == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize("method", METHODS[:3])
def test_a_start_whose_column_underflows_is_recovered_or_refused(method):
    far = spec(parameters={"a": 1, "b": 5000}, method=method)
    assert_allclose(values(direct(far)), by_scipy()[0], rtol=1e-7)
    with pytest.raises(Unfittable, match=r"It is on a plateau, where small changes in 'b'"):
        direct(far | {"parameters": {"a": 1, "b": {"min": 200, "max": 9000}}}, 1 + DECAY)


def test_readings_whose_squares_underflow_are_not_taken_as_exact():
    with pytest.raises(Unfittable, match="Use smaller units"):
        direct(spec(), DECAY * 1e-200)


def test_a_step_is_fitted_though_its_tails_overflow():
    x = np.append(X, -1000.0)
    y = np.append(1 / (1 + np.exp(-2 * (X - 5))), 0.0)
    assert_allclose(values(direct(spec("1/(1 + exp(-a*(x - b)))", {"a": 1, "b": 4}), y, x)), [2, 5])


def test_a_knot_on_a_row_converges():
    y = np.maximum(X - X[20], 0) - 0.5 * (np.arange(len(X)) == 20)
    answer = direct(spec("a + b*max(x - k, 0)", {"a": 0, "b": 1, "k": 3}), y)
    wanted = sm.OLS(y, sm.add_constant(np.maximum(X - X[20], 0))).fit().params
    assert_allclose(values(answer), [*wanted, X[20]], atol=1e-5)


@pytest.mark.parametrize(
    ("formula", "names", "y"),
    [
        ("a*x/(b + x)", "ab", 2 * X),
        ("exp(a)", "a", NOISE - 1),
        ("1/(1 + exp(-a*(x - b)))", "ab", (X > 5) * 1.0),
        ("a*exp(-b*x) + c", "abc", np.append(5, 1 + 0.1 * np.append(np.zeros(37), [1, -1]))),
        ("where(x < a, b, c)", "abc", (X > 5) + NOISE),
    ],
)
def test_a_runaway_or_a_jump_never_passes(formula, names, y):
    with pytest.raises(Unfittable, match=r"did not converge .* stopped at a = .* Give a start"):
        direct(spec(formula, dict.fromkeys(names, 1)), y)


def test_no_convergence_is_a_422_and_stores_nothing(client):
    detail = refused(client.put(FIT, json=spec("exp(a)", {"a": 1}) | data(NOISE - 1)))
    assert "did not converge" in detail
    refused(client.get(FIT), 404)


def test_predictions_follow_the_delta_method_after_a_restart(serve):
    with serve() as client:
        ok(client.put(FIT, json=spec() | data()), 201)
    with serve() as client:
        at = np.array([0.5, 4.0, 12.0])
        rows = ok(client.post(f"{FIT}/predict", json={"columns": {"x": at.tolist()}}))["rows"]
    mean, cov = by_scipy()
    slopes, left = decay_slopes(at, *mean), len(X) - 2
    curve = np.sum(slopes @ cov * slopes, axis=1)
    reading = np.sqrt(curve + np.sum((decay(X, *mean) - DECAY) ** 2) / left)
    assert_allclose(numbers(rows, "y_expected"), decay(at, *mean), rtol=1e-6)
    assert_allclose(numbers(rows, "y_curve_std"), np.sqrt(curve), rtol=1e-6)
    high = decay(at, *mean) + stats.t.ppf(0.975, left) * reading
    assert_allclose(numbers(rows, "y_high"), high, rtol=1e-6)


def test_a_row_with_no_value_is_predicted_as_null(client):
    ok(client.put(FIT, json=spec("a*log(x + b)") | data(2 * np.log(X + 3))), 201)
    answer = ok(client.post(f"{FIT}/predict", json=[{"x": -5}, {"x": 1}]))
    assert_allclose(numbers(answer["rows"], "y_expected"), [np.nan, 2 * np.log(4)])
    assert answer["rows"][0]["y_curve_std"] is None


def test_select_chooses_between_formulas(client):
    select = {"by": "aic", "over": {"formula": ["a + b*x", "a*exp(-b*x)", "a/(b + x)"]}}
    assert fitted(client, spec(select=select))["selected"] == {"formula": "a*exp(-b*x)"}


def test_a_long_sample_is_fitted_whole_in_little_memory():
    rng = np.random.default_rng(2)
    x = rng.uniform(0, 10, 400_000)
    y = decay(x, 3, 0.5) + rng.normal(0, 0.05, len(x))
    tracemalloc.start()
    answer = direct(spec(), y, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    mean, cov = by_scipy(x, y)
    assert_allclose(values(answer), mean, rtol=1e-8)
    assert_allclose(answer["cov"], cov, rtol=1e-6)
    assert peak < x.nbytes


@pytest.mark.parametrize("method", METHODS)
def test_every_method_stops_when_the_time_is_up(method):
    calls = iter(range(200 if method in METHODS[3:] else 5))

    def check():
        if next(calls, None) is None:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        direct(spec(method=method), check=check)


def test_the_example_works_after_pickling():
    (example,) = NonlinearFitSpec.model_json_schema()["examples"]
    own, sample = parse_fit(example), Sample(X[:, None], 2 * np.exp(0.2 * X))
    model = own.fit(sample, lambda: None)
    assert_allclose(pickle.loads(pickle.dumps(own)).curve(model, sample.x).mean, sample.y)


def test_bad_specs_say_what_to_change(client):
    def bounded(**keys):
        return spec(parameters={"a": 1, "b": keys})

    for document, words in [
        (spec("a*exp(-b*x"), "is never closed"),
        (spec("a*ln(b*x)"), "Did you mean 'log'?"),
        (spec("a*exp(-B*x)"), "does not use the parameter 'b'"),
        (spec("a*exp(-b*w)"), "'w'"),
        (spec("a*exp(-b*y)"), "cannot explain itself"),
        (spec("a*y", {"a": 1, "y": 1}), "both a parameter and the target"),
        (spec("a*pi", {"a": 1, "pi": 1}), "not pi"),
        (spec("a+b" + "+x" * 1000), "ESTIMAND_MAX_FORMULA_CHARACTERS"),
        (
            spec("a*log(x - b)"),
            "(a = 1, b = 1), the formula has no finite value in the row where x = 0",
        ),
        (spec(parameters={}), "parameters"),
        (spec(parameters={"a": 1, "b": "1"}), "'parameters.b': must be a number"),
        (spec(method="newton"), "levenberg_marquardt"),
        (spec(seed=-1), "seed"),
        (bounded(min=0), "give a start, or both min and max"),
        (bounded(min=2, max=1), "Swap them"),
        (bounded(start=3, max=1), "outside min and max"),
        (bounded(strat=3), "Did you mean 'start'?"),
    ]:
        assert words in refused(client.post("/v1/fits", json=document | data()))
