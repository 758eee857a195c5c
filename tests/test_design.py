"""Design matrices against columns built by hand."""

import itertools
import math
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pydantic import ValidationError

from service.errors import Invalid
from service.schemas.design import DesignKeys, Fourier
from service.settings import Settings

pytestmark = pytest.mark.filterwarnings("error")

NAN = math.nan
EVERYTHING = {
    "inputs": ["a", "b"],
    "degree": 2,
    "fourier": {"t": {"period": 12, "harmonics": 2}},
    "lags": {"y": [1, 3], "a": [2]},
    "terms": ["log(c) * a", "c^b"],
}


def design(max_terms=5000, **keys):
    spec = DesignKeys.model_validate(keys)
    spec.check_limits(Settings(max_terms=max_terms), "max_terms")
    return spec.design(["y"])


def matrix(built, values):
    return built.matrix(np.array(values, float), np.full((built.depth, len(built.columns)), NAN))


def test_names_columns_and_depth():
    built = design(**EVERYTHING)
    assert built.names == (
        *("intercept", "a", "b", "a^2", "a*b", "b^2", "t_sin1", "t_cos1", "t_sin2", "t_cos2"),
        *("y_lag1", "y_lag3", "a_lag2", "log(c) * a", "c^b"),
    )
    assert (built.columns, built.depth) == (("a", "b", "t", "y", "c"), 3)


def test_every_kind_of_term_matches_a_hand_built_row():
    rows = np.random.default_rng(1).uniform(0.5, 5, (20, 5))
    expected = [
        [1, a, b, a * a, a * b, b * b]
        + [wave(math.tau * k * t / 12) for k in (1, 2) for wave in (math.sin, math.cos)]
        + [rows[i - 1, 3], rows[i - 3, 3], rows[i - 2, 0], math.log(c) * a, c**b]
        for i, (a, b, t, _, c) in enumerate(rows[3:], 3)
    ]
    result = design(**EVERYTHING).matrix(rows[3:], rows[:3])
    assert result.flags.c_contiguous
    assert_allclose(result, expected, rtol=1e-14, atol=1e-14)


@pytest.mark.parametrize(("count", "degree"), [(1, 6), (2, 4), (3, 3), (5, 1)])
def test_polynomials_hold_every_product_by_total_degree(count, degree):
    row = dict(zip("abcde"[:count], [2, 3, 5, 7, 11], strict=False))
    products = [
        factors
        for total in range(1, degree + 1)
        for factors in itertools.combinations_with_replacement(row, total)
    ]
    names = [
        "*".join(f"{x}^{n}".removesuffix("^1") for x, n in Counter(p).items()) for p in products
    ]
    built = design(len(products), inputs=[*row], degree=degree, intercept=False)
    assert [*built.names] == names
    expected = [math.prod(row[x] for x in factors) for factors in products]
    assert_array_equal(matrix(built, [[*row.values()]]), [expected])


@pytest.mark.parametrize(("period", "length"), [("1d", 86400), ("250ms", 0.25), (3e-10, 3e-10)])
def test_fourier_terms_are_accurate_at_unix_times(period, length):
    times = np.random.default_rng(2).uniform(-2e9, 2e9, 100)
    turns = [[float(k * Fraction(t) / Fraction(length) % 1) for k in (1, 2, 3)] for t in times]
    expected = [[f(math.tau * x) for x in row for f in (math.sin, math.cos)] for row in turns]
    built = design(fourier={"t": {"period": period, "harmonics": 3}}, intercept=False)
    assert_allclose(matrix(built, times[:, None]), expected, rtol=0, atol=1e-14)


def test_a_sine_sampled_at_its_crossings_is_exactly_zero():
    built = design(fourier={"month": {"period": 12, "harmonics": 6}})
    assert not matrix(built, np.arange(-30, 30)[:, None])[:, built.names.index("month_sin6")].any()


def test_only_the_missing_or_infinite_terms_are_nan():
    built = design(inputs=["x"], degree=2, lags={"x": [1]}, terms=["1/x"])
    assert_array_equal(
        matrix(built, [[0], [NAN], [2.0**600]]),
        [[1, 0, 0, NAN, NAN], [1, NAN, NAN, 0, NAN], [1, 2.0**600, NAN, NAN, 2.0**-600]],
    )


def test_a_design_may_read_no_columns():
    assert_array_equal(matrix(design(terms=["2*pi"]), [[], []]), [[1, math.tau]] * 2)


@pytest.mark.parametrize("seed", range(5))
def test_any_split_into_blocks_gives_the_same_bits(seed):
    rng = np.random.default_rng(seed)
    built = design(**EVERYTHING | {"degree": 4, "lags": {"y": [1, 7], "c": [40]}})
    rows = rng.normal(size=(2088, 5)) * 10.0 ** rng.integers(-2, 10, (2088, 5))
    rows[rng.random(rows.shape) < 0.05] = NAN
    rows.flags.writeable = False
    cuts = np.minimum(np.cumsum([40, *rng.choice([0, 1, 1, 2, 7, 50], 400)]), len(rows))
    blocks = [built.matrix(rows[i:j], rows[i - 40 : i]) for i, j in itertools.pairwise(cuts)]
    whole = built.matrix(np.asfortranarray(rows[40:]), rows[:40])
    assert np.concatenate(blocks).tobytes() == whole.tobytes()


def test_the_count_is_exact_at_the_limit():
    assert len(design(15, **EVERYTHING).names) == 15
    with pytest.raises(Invalid, match="over the limit of 14"):
        design(14, **EVERYTHING)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"intercept": False}, "no terms"),
        ({"degree": 2}, "degree applies to inputs"),
        ({"inputs": ["x", "x"], "degree": 2}, "two parameters called 'x'"),
        ({"inputs": ["intercept"]}, "two parameters called 'intercept'"),
        ({"inputs": ["x"], "degree": 2, "terms": [" x^2"]}, r"two parameters called 'x\^2'"),
        ({"lags": {"x": [1, 1]}}, "two parameters called 'x_lag1'"),
        ({"inputs": ["y"]}, "cannot explain itself, but is in inputs"),
        ({"fourier": {"y": {"period": 1}}}, "cannot explain itself, but is in fourier"),
        ({"terms": ["x*y"]}, "cannot explain itself, but is in the term"),
        ({"lags": {"y": []}}, "is empty"),
        ({"lags": {"y": [1, 0]}}, "at least 1"),
        ({"lags": {"y": [10_001]}}, "over the limit of 10,000"),
        ({"inputs": ["x"], "degree": 10**100}, "over the limit of 5,000"),
        ({"inputs": [f"x{i}" for i in range(70)], "degree": 70}, "over the limit of 5,000"),
        ({"fourier": {"t": {"period": 1, "harmonics": 10**18}}}, "over the limit of 5,000"),
        ({"terms": ["x+" * 1000 + "x"]}, "over the limit of 2,000"),
        ({"terms": ["ln(x)"]}, "is not a formula: 'ln' at character 1 is not a function"),
        ({"terms": ["x" * 201]}, "1 to 200"),
        ({"terms": ["x +\n1"]}, "one line"),
        ({"inputs": ["pi"], "terms": ["pi^2"]}, "Rename the column"),
    ],
)
def test_a_bad_design_is_explained(keys, message):
    with pytest.raises(Invalid, match=message):
        design(**keys)


@pytest.mark.parametrize(
    "keys",
    [
        {"inputs": [" x"]},
        {"degree": -1},
        {"degree": True},
        {"lags": {"x": [1.5]}},
        {"fourier": {"t": {"period": 1, "harmonics": 0}}},
        *({"fourier": {"t": {"period": period}}} for period in (0, -1, NAN, "0s", "daily", True)),
    ],
)
def test_a_wrong_kind_of_value_fails_validation(keys):
    with pytest.raises(ValidationError):
        design(**keys)


def test_the_schema_is_described():
    schema = DesignKeys.model_json_schema()
    for model in (schema, schema["$defs"]["Fourier"]):
        assert all(field["description"] for field in model["properties"].values())
    Fourier.model_validate(schema["$defs"]["Fourier"]["examples"][0])
