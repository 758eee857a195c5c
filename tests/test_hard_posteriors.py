"""Posteriors that are hard to get right, what they say of themselves, and their draws."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, signal, special, stats

from estimators import compiled
from estimators.fits.posterior.mixing import Mixing
from estimators.fits.posterior.weights import Weights
from tests import nist
from tests.calls import F, S, draws, fitted, numbers, ok, post, predicted, refused, table, vector
from tests.integration import Grid

pytestmark = pytest.mark.usefixtures("no_workers")
X = np.linspace(0.5, 4, 15)
DECAY = {"kind": "nonlinear", "method": "mcmc", "target": "y", "formula": "a*exp(-b*x)"}
DECAY["parameters"] = {"a": 1, "b": {"start": 1, "min": 0}}
ROWS = table(x=X, y=3 * np.exp(-0.7 * X) + 0.03 * np.random.default_rng(0).normal(size=15))
LINEAR = {"kind": "linear", "method": "hierarchical", "target": "y", "inputs": ["x"]}
SPECS = [DECAY | {"method": own} for own in ("laplace", "mcmc", "importance", "variational")]
SPECS.append(LINEAR)


def says(answer, words):
    return any(words in finding for finding in answer["findings"])


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec["method"])
def test_a_seed_repeats_and_a_restart_changes_nothing(serve, spec):
    with serve() as client:
        first, other, again = (
            ok(client.post("/v1/fits", json=spec | {"data": ROWS, "seed": s})) for s in (1, 2, 1)
        )
        assert first == again != other
        answer, before = fitted(client, spec, ROWS), draws(client)
        expected = predicted(client, {"x": 2})
    with serve() as client:
        assert predicted(client, {"x": 2}) == expected
        assert draws(client).equals(before)
        page = ok(client.get(f"{F}/draws?limit=5000"))
        rest = ok(client.get(page["next"]))
    assert (page["rows"] + rest["rows"], rest["next"]) == (before.to_dicts(), None)
    assert all(len(kernel.signatures) == 1 for kernel in compiled.ENTRIES)
    assert before.height == answer["draws"]
    misses = before[answer["names"]].mean().row(0) - vector(answer, "mean")
    assert (abs(misses) < 0.02 * vector(answer, "std")).all()


@pytest.mark.parametrize("link", [0.0, 0.5, 0.9])
def test_effective_draws_of_an_autoregression(link):
    chains = signal.lfilter([1], [1, -link], np.random.default_rng(0).normal(size=(1, 4, 20_000)))
    mixing, effective = Mixing.of(chains), 80_000 * (1 - link) / (1 + link)
    assert mixing.effective == pytest.approx(effective, rel=0.15)
    assert mixing.error == pytest.approx(((1 - link**2) * effective) ** -0.5, rel=0.1)
    assert mixing.r_hat < 1.003
    # One chain that is shifted, or only narrower, is caught.
    for spoiled in (chains[0, 0] + chains.std() / 2, chains[0, 0] / 2):
        assert Mixing.of(np.concatenate(([[spoiled]], chains[:, 1:]), axis=1)).r_hat > 1.02


@pytest.mark.parametrize("k", [0.2, 0.5, 0.9])
def test_pareto_k_of_pareto_weights(k):
    ratios = stats.genpareto(k).rvs(400_000, random_state=0)
    assert Weights.of(np.log(ratios)).k == pytest.approx(k, abs=0.12)


@pytest.mark.parametrize("spec", SPECS[:4], ids=lambda spec: spec["method"])
def test_two_peaks_are_weighed_or_else_declared(client, spec):
    spec = spec | {"formula": "a^2*x", "measurement_std": 0.3}
    spec["parameters"] = {"a": {"start": -1, "prior": {"mean": 0.3, "std": 1}}}
    answer = fitted(client, spec, table(x=X, y=4 * X))
    assert says(answer, "several peaks")
    if "ess" in answer:
        assert not says(answer, "unreliable")
        assert (draws(client)["a"] > 0).mean() == pytest.approx(special.expit(1.2), abs=0.03)
    else:
        assert says(answer, "unreliable")


@pytest.mark.parametrize("seed", range(12))
def test_the_many_peaks_of_a_wave_are_all_found(client, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 5, 5)
    y = 2 * np.sin(rng.uniform(0, 6) * x) + 0.4 * rng.normal(size=5)
    spec = DECAY | {"formula": "a*sin(b*x)", "measurement_std": 0.4}
    spec["parameters"] = {"a": {"prior": {"mean": 1, "std": 2}}, "b": {"min": -3, "max": 9}}

    def log_density(a, b):
        misses = a[..., None] * np.sin(b[..., None] * x) - y
        return -((misses / 0.4) ** 2).sum(axis=-1) / 2 - (a - 1) ** 2 / 8

    answer, grid = fitted(client, spec, table(x=x, y=y)), Grid.of(log_density, (-8, 10), (-3, 9))
    assert not says(answer, "unreliable")
    found = draws(client)["b"].to_numpy()
    assert stats.kstest(found, lambda values: grid.below(1, values)).statistic < 0.04


def test_with_no_prior_the_start_chooses_between_mirror_images(client):
    answer = fitted(client, DECAY | {"formula": "a^2*exp(-b*x)"}, ROWS)
    assert answer["mean"]["a"] == pytest.approx(3**0.5, abs=0.03)
    assert says(answer, "same curve")


def test_the_place_of_a_jump(client):
    x, rng = np.arange(40.0), np.random.default_rng(3)
    y = (x >= 25) * 1.0 + 0.5 * rng.normal(size=40)
    spec = DECAY | {"formula": "where(x < k, 0, a)", "measurement_std": 0.5}
    answer = fitted(
        client, spec | {"parameters": {"k": {"min": 0, "max": 38}, "a": 1}}, table(x=x, y=y)
    )

    def log_density(k, a):
        return -2 * (((x >= k[..., None]) * a[..., None] - y) ** 2).sum(axis=-1)

    grid = Grid.of(log_density, (0, 38), (-1, 3), 380)
    assert not says(answer, "unreliable")
    assert (abs(vector(answer, "mean") - grid.mean) < 4 * vector(answer, "mean_error")).all()
    assert_allclose(vector(answer, "std"), grid.std, rtol=0.1)


@pytest.mark.parametrize("spec", SPECS[:4], ids=lambda spec: spec["method"])
def test_a_posterior_against_its_bound(client, spec):
    spec = spec | {"formula": "a", "parameters": {"a": {"start": 1, "min": 0}}}
    answer = fitted(client, spec | {"measurement_std": 1}, {"y": -1})
    assert answer["map"]["a"] == 0
    assert draws(client)["a"].min() >= 0
    if "ess" in answer or not says(answer, "unreliable"):
        law = stats.truncnorm(1, np.inf, -1)
        assert answer["mean"]["a"] == pytest.approx(law.mean(), abs=0.03)
        assert answer["std"]["a"] == pytest.approx(law.std(), rel=0.05)


def test_a_thin_curved_ridge_is_sampled_and_defeats_the_bells(client, public_data):
    problem = nist.certified(public_data / "nist" / "nonlinear" / "MGH10.dat")
    for spec in SPECS[:4]:
        body = nist.nonlinear_spec(problem, 1) | {"method": spec["method"]}
        answer = ok(client.post("/v1/fits", json=body))
        assert nist.digits(vector(answer, "map"), problem.numbers[:, 2]) > 5
        assert says(answer, "unreliable") == ("ess" not in answer)
        if "ess" in answer:
            # Each marginal is all but Student's t, with 13 degrees of freedom.
            assert_allclose(vector(answer, "std"), problem.numbers[:, 3] * (13 / 11) ** 0.5, 0.05)


def test_a_flat_prior_that_lets_a_rate_run_away_is_named(client):
    rows = table(x=[1, 2, 3, 4, 5], y=[0.5, 0.9, 0.8, 1.1, 1.0])
    answer = fitted(client, DECAY | {"formula": "a*(1 - exp(-b*x))", "draws": 1000}, rows)
    assert says(answer, "unreliable: with no prior, 'b'")


def test_hierarchical_finds_the_few_inputs_that_matter_in_any_units(client):
    rng = np.random.default_rng(2)
    x, truth = rng.normal(size=(30, 25)), np.append([3, -2, 2], np.zeros(22))
    y, names = x @ truth + rng.normal(size=30), [f"x{k}" for k in range(25)]
    misses = []
    for units, origin in ((1, 0), (10 ** rng.uniform(-6, 6, 25), 1e4)):
        data = table(y=y, **dict(zip(names, ((x + origin) * units).T, strict=True)))
        answer = fitted(client, LINEAR | {"inputs": names, "draws": 2000}, data)
        misses.append(vector(answer, "mean")[1:] * units - truth)
    plain = np.linalg.lstsq(np.column_stack((x, np.ones(30))), y)[0][:25] - truth
    assert np.linalg.norm(misses[0]) < np.linalg.norm(plain) / 2
    assert_allclose(*misses, atol=0.06)


def test_hierarchical_in_unix_time_with_a_constant_input_carries_on(client):
    u = np.arange(0, 200.0, 10)
    y = 4 + 0.5 * u + 0.02 * u**2 + 0.1 * np.random.default_rng(0).normal(size=20)
    spec = LINEAR | {"inputs": ["t"], "degree": 2, "terms": ["c"]}
    answer = fitted(client, spec, table(t=1.7e9 + u, c=1 + 0 * u, y=y))
    assert answer["mean"]["c"] is None
    rows = predicted(client, table(t=[1.7e9 + 250] * 2, c=[1, 2]))["rows"]
    assert_allclose(
        numbers(rows, "y_expected"), [np.polyval(np.polyfit(u, y, 2), 250), np.nan], 1e-4
    )
    ok(client.put(S, json={"fit": "f"}), 201)
    state = post(client, {"t": 1.7e9 + 200, "c": 1, "y": 904})["state"]
    assert state["mean"]["t^2"] == pytest.approx(0.02, rel=1e-3)


@pytest.mark.parametrize("gap", [1e-2, 1e-5])
@pytest.mark.parametrize("seed", range(4))
def test_hierarchical_keeps_the_difference_of_two_like_inputs(client, seed, gap):
    a, b, c, noise = np.random.default_rng(seed).normal(size=(4, 20))
    x, y = np.column_stack((np.ones(20), a, a + gap * b, c)), b + 0.3 * noise
    answer = fitted(client, LINEAR | {"inputs": [*"abc"]}, table(y=y, a=a, b=x[:, 2], c=c))
    assert not says(answer, "unreliable")
    assert answer["mean"]["b"] == pytest.approx(np.linalg.lstsq(x, y)[0][2], rel=0.1)


@pytest.mark.parametrize("rows", [2, 4, 10])
def test_hierarchical_with_no_row_to_spare_does_not_take_noise_for_signal(client, rows):
    rng, names, inside = np.random.default_rng(rows), [f"x{k}" for k in range(rows - 1)], []
    for _ in range(12):
        old, new = (table(**{n: rng.normal(size=k) for n in (*names, "y")}) for k in (rows, 40))
        assert says(fitted(client, LINEAR | {"inputs": names, "draws": 1000}, old), "say little")
        found, y = predicted(client, new)["rows"], np.array(new["columns"]["y"])
        inside.append((numbers(found, "y_low") < y) & (y < numbers(found, "y_high")))
    assert np.mean(inside) > 0.85


FEW = table(x=range(8), y=[3.1, 2.1, 1.7, 1.1, 1.0, 0.6, 0.55, 0.3])


@pytest.mark.parametrize("method", ["laplace", "variational"])
@pytest.mark.parametrize("most", [30, 100, 1000])
def test_a_bell_stays_on_its_peak_however_far_the_bound(client, method, most):
    spec = DECAY | {"method": method, "parameters": {"a": 1, "b": {"min": 0, "max": most}}}
    best = optimize.curve_fit(lambda x, a, b: a * np.exp(-b * x), *FEW["columns"].values())[0]
    assert_allclose(vector(fitted(client, spec, FEW), "median"), best, rtol=0.02)


@pytest.mark.parametrize("spec", SPECS[:4], ids=lambda spec: spec["method"])
def test_the_plateau_of_a_vague_prior_is_found_and_named(client, spec):
    x, y = (np.array(own[:6]) for own in FEW["columns"].values())
    parameters = {"a": 1, "b": {"min": 0, "prior": {"mean": 0, "std": 100}}}
    answer = fitted(client, spec | {"parameters": parameters}, table(x=x, y=y))

    def log_density(a, log_b):
        rss = ((a[..., None] * np.exp(-np.exp(log_b)[..., None] * x) - y) ** 2).sum(axis=-1)
        return -3 * np.log(rss) - np.exp(2 * log_b) / 2e4 + log_b

    grid = Grid.of(log_density, (-17, 23), (-5, 6.5), 1201)
    mean = (np.exp(grid.points[1]) * grid.shares).sum()
    if "ess" in answer:
        assert answer["mean"]["b"] == pytest.approx(mean, abs=4 * answer["mean_error"]["b"])
    assert says(answer, "several peaks" if "ess" in answer else "unreliable")
    parameters["b"] = {"start": 1, "min": 0, "max": 1e6}
    answer = fitted(client, spec | {"parameters": parameters}, table(x=x, y=y))
    assert says(answer, "'b' are so wide") or says(answer, "several peaks")


def test_evidence_compares_formulas_whether_or_not_a_parameter_is_flat(client):
    spec = DECAY | {"parameters": {"a": {"min": 0, "max": 10}, "b": {"min": 0, "max": 2}, "c": 0}}
    select = {"by": "evidence", "over": {"formula": ["a*exp(-b*x) + c", "a*exp(-b*x)"]}}
    assert fitted(client, spec | {"select": select}, FEW)["selected"] == {"formula": "a*exp(-b*x)"}
    select["over"] = {"method": ["bayes", "hierarchical"]}
    body = LINEAR | {"select": select, "data": FEW}
    assert "do not compare" in refused(client.post("/v1/fits", json=body))


def test_dic_chooses_a_formula_and_a_degree(client):
    select = {"by": "dic", "over": {"formula": ["a - b*x", "a*exp(-b*x)", "a - b*log(x)"]}}
    spec = DECAY | {"method": "laplace", "select": select}
    assert fitted(client, spec, ROWS)["selected"] == {"formula": "a*exp(-b*x)"}
    rows = table(x=X, y=X**2 + 0.1 * np.cos(40 * X))
    for method, keys in (("bayes", {}), ("hierarchical", {"draws": 1000})):
        select = {"by": "dic", "over": {"degree": [0, 1, 2, 6]}}
        answer = fitted(client, LINEAR | {"method": method, "select": select} | keys, rows)
        assert answer["selected"] == {"degree": 2}


def test_several_targets_and_a_fixed_parameter(client):
    spec = DECAY | {"target": ["y", "x"], "formula": "a + b*u"}
    spec["parameters"] = {"b": {"min": 2, "max": 2}, "a": 0}
    fitted(client, spec, table(u=X, x=2 * X + np.cos(9 * X), y=2 * X + 50 + np.sin(9 * X)))
    assert "?target=" in refused(client.get(f"{F}/draws"))
    own = draws(client, target="y")
    assert (own["b"].to_list(), round(own["a"].mean())) == ([2] * 8000, 50)
    assert own["chain"].unique().to_list() == [0, 1, 2, 3]


def with_a(**keys):
    return DECAY | {"parameters": {"a": keys, "b": 1}}


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (DECAY | {"formula": "a*b*x"}, "do not determine 'a', 'b'"),
        (DECAY | {"method": "mcmcc"}, "Did you mean 'mcmc'"),
        (DECAY | {"method": "laplace", "chains": 4}, "no chains"),
        (DECAY | {"measurement_std": 1, "noise_prior": {"shape": 1, "scale": 1}}, "not known"),
        (DECAY | {"data": table(x=[1, 2], y=[2, 1])}, "say nothing of the noise"),
        (DECAY | {"formula": "a*log(-b*x)"}, "no finite value"),
        (with_a(prior={"mean": 1, "std": 1}) | {"method": "genetic"}, "would ignore"),
        (with_a(prior={"mean": 1, "std": 0}), "equal to 1e-150, not 0"),
        (with_a(prior={"kind": "gamma", "shape": 2}), "shape and rate"),
        (with_a(prior={"kind": "log_normal", "mean": -1, "std": 1}), "above zero"),
        (with_a(prior={"kind": "gamma", "mean": 1, "std": 1}, max=-1), "no weight"),
        (with_a(prior={"kind": "uniform", "low": 0, "high": 1}, start=2), "its prior allows"),
        (LINEAR | {"coefficient_prior": {"scale": 0}}, "above zero"),
        (LINEAR | {"method": "ridge", "select": {"by": "dic", "over": {"degree": [1]}}}, "no dic"),
    ],
)
def test_a_refusal_names_its_cause(client, spec, cause):
    assert cause in refused(client.post("/v1/fits", json={"data": ROWS} | spec))


def test_under_and_over_on_a_plain_fit(client):
    fitted(client, LINEAR | {"method": "least_squares"}, ROWS)
    assert "Only a posterior" in refused(client.get(f"{F}/draws"))
    for under, over in ((9, 1), (1, 1), (2, 1e7)):
        (row,) = predicted(client, {"x": 2}, under=under, over=over)["rows"]
        law = stats.t(13, row["y_expected"], row["y_expected_std"])
        assert law.cdf(row["y_decision"]) == pytest.approx(under / (under + over), rel=1e-6)
    assert "both" in refused(client.post(f"{F}/predict?under=9", json={"x": 2}))
