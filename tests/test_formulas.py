"""Formulas against Python's own arithmetic and `math`."""

import contextlib
import itertools
import math
import operator
import random

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import PchipInterpolator

from estimators.formulas import interpreter
from estimators.formulas.graph import AFFINE, CONSTANT, CURVED, Graph, program_of
from estimators.formulas.parse import parse
from estimators.formulas.tables import pieces
from estimators.formulas.tape import Op

pytestmark = pytest.mark.filterwarnings("error")

OF_ONE = "sin cos tan asin acos atan sinh cosh tanh exp log log10 lgamma sqrt"
EXACT = {
    "x + y": operator.add,
    "x - y": operator.sub,
    "x * y": operator.mul,
    "x < y": operator.lt,
    "x <= y": operator.le,
    "x > y": operator.gt,
    "x >= y": operator.ge,
    "x == y": operator.eq,
    "x != y": operator.ne,
    "x and y": lambda x, y: bool(x and y),
    "x or y": lambda x, y: bool(x or y),
    "min(x, y)": min,
    "max(x, y)": max,
}
ORACLES = {f"{name}(x)": getattr(math, name) for name in OF_ONE.split()} | EXACT
ORACLES |= {
    "-x": operator.neg,
    "not x": operator.not_,
    "abs(x)": abs,
    "sign(x - 0.5)": lambda x: math.copysign(1, x - 0.5),
    "x / y": operator.truediv,
    "-x % y": lambda x, y: -x % y,
    "x ^ y": math.pow,
    "x ** y": math.pow,
    "atan2(x, y)": math.atan2,
    "hypot(x, y, z)": math.hypot,
    "min(x, y, z)": min,
    "x < y <= z": lambda x, y, z: x < y <= z,
    "clip(x, y, z)": lambda x, y, z: min(max(x, y), z),
}


def evaluate(tape, rows):
    return interpreter.evaluate(program_of(tape), rows)[:, 0]


def gradient(text, rows, tables=()):
    """By each name in turn."""
    tape = parse(text, tables=["f", "g"][: len(tables)])
    n = len(tape.names)
    graph = Graph(2 * n, tables)
    node = graph.add(tape, dict(zip(tape.names, range(n), strict=True)))
    program = graph.program([node, *graph.tangents([node], {k: n + k for k in range(n)})])
    seeded = [np.hstack((rows, np.tile(seed, (len(rows), 1)))) for seed in np.eye(n)]
    return np.array([interpreter.evaluate(program, each) for each in seeded]).transpose(2, 1, 0)


def value(text, **variables):
    tape = parse(text)
    return evaluate(tape, np.array([[variables[name] for name in tape.names]], dtype=float))[0]


@pytest.mark.parametrize("text", ORACLES)
def test_each_operation_matches_python(text):
    tape = parse(text)
    rows = np.random.default_rng(1).uniform(0.01, 0.99, (200, len(tape.names)))
    assert_allclose(evaluate(tape, rows), [ORACLES[text](*row) for row in rows], 1e-14, 2e-15)


WIDE = {"sin": np.sin, "cos": np.cos, "exp": np.exp, "log": np.log, "atan": np.arctan}
WIDE |= {"atan2": np.arctan2, "hypot": np.hypot}


@pytest.mark.parametrize("name", WIDE)
def test_the_vector_functions_are_right_to_rounding_over_the_whole_range(name):
    rng = np.random.default_rng(5)
    tape = parse(f"{name}(x, y)" if WIDE[name].nin == 2 else f"{name}(x)")
    scales = np.concatenate(
        [rng.uniform(*span, 20_000) for span in ((-1, 3), (0, 17), (-320, 307))]
    )
    edges = [0, -0.0, np.inf, -np.inf, 1, -1, 5e-324, 1.7e308, -1.7e308, 709.7, -745, -708.5]
    rows = rng.normal(size=(len(scales), 2)) * 10 ** scales[:, None]
    turns = np.arange(1, 4001).reshape(-1, 2) * np.pi / 2
    rows = np.vstack((rows, turns, [*itertools.product(edges, repeat=2)]))[:, : len(tape.names)]
    with np.errstate(all="ignore"):
        expected = WIDE[name](*rows.T)
    assert_allclose(evaluate(tape, rows), expected, 9e-16, 1e-323)


SMOOTH = {f"{name}(x)": getattr(mpmath, name) for name in OF_ONE.replace(" lgamma", "").split()}
SMOOTH |= {text: ORACLES[text] for text in ("x * y", "x / y", "x - y", "-x", "max(x, y)")}
SMOOTH |= {
    "lgamma(20*x)": lambda x: mpmath.loggamma(20 * x),
    "lgamma(-5*x)": lambda x: mpmath.log(abs(mpmath.gamma(-5 * x))),
    "x ^ y": mpmath.power,
    "x^5 / y^-2": lambda x, y: x**5 * y**2,
    "atan2(x - 0.5, y - 0.5)": lambda x, y: mpmath.atan2(x - 0.5, y - 0.5),
    "hypot(x, y)": mpmath.hypot,
    "3*x % y": lambda x, y: 3 * x % y,
    "abs(x - 0.5) * sign(y - 0.5)": lambda x, y: abs(x - 0.5) * mpmath.sign(y - 0.5),
    "clip(x, y, z)": ORACLES["clip(x, y, z)"],
    "where(x > 0.5, sqrt(x - 0.5), log(0.5 - x))": lambda x: (
        mpmath.sqrt(x - 0.5) if x > 0.5 else mpmath.log(0.5 - x)
    ),
}


@pytest.mark.parametrize("text", SMOOTH)
def test_derivatives_match_mpmath(text):
    rows = np.random.default_rng(6).uniform(0.01, 0.99, (25, len(parse(text).names)))
    orders = np.eye(rows.shape[1], dtype=int).tolist()
    with mpmath.workdps(40):
        expected = [
            [float(mpmath.diff(SMOOTH[text], row, k)) for k in orders] for row in rows.tolist()
        ]
    assert_allclose(gradient(text, rows)[1], expected, 1e-11, 1e-13)


def test_an_infinite_slope_spoils_no_other_direction():
    assert_array_equal(gradient("sqrt(x) + 2*y", np.array([[0.0, 1]]))[1], [[np.inf, 2]])


def test_a_table_is_scipys_monotone_curve_and_goes_straight_on():
    x, y = np.array([0, 0.1, 0.5, 0.6, 1]), np.array([3, 3.4, 3.6, 3.6, 4.2])
    tables = pieces(x[:2], x[:2]), pieces(x, y)
    inside = np.append(x[:-1], np.random.default_rng(7).random(50))
    values, slopes = gradient("g(x)", np.append(inside, [-1, 2])[:, None], tables)[:, :, 0]
    curve = PchipInterpolator(x, y)
    assert_allclose(values, [*curve(inside), -1, 5.7])
    assert_allclose(slopes, [*curve(inside, 1), 4, 1.5], atol=1e-14)


@pytest.mark.parametrize(
    ("text", "degree"),
    [
        ("sin(u)", CONSTANT),
        ("x^1/u - exp(u)*(y + 1)", AFFINE),
        ("where(u > 0, x, -y)", AFFINE),
        ("x*y", CURVED),
        ("u/x", CURVED),
        ("where(x > 0, x, y)", CURVED),
        ("abs(x)", CURVED),
    ],
)
def test_how_a_formula_depends_on_the_states(text, degree):
    graph = Graph(3)
    assert graph.degree([graph.add(parse(text), {"x": 0, "y": 1, "u": 2})], {0, 1}) == degree


@pytest.mark.parametrize("text", ORACLES)
def test_a_missing_operand_gives_nan(text):
    tape = parse(text)
    rows = np.array([*itertools.product([np.nan, 0, 1, -2, np.inf], repeat=len(tape.names))])
    assert np.isnan(evaluate(tape, rows)[np.isnan(rows).any(axis=1)]).all()


@pytest.mark.parametrize("text", [*ORACLES, "x^2", "x^0.5", "2^x", "atan2(1, x)"])
def test_a_row_is_the_same_alone_and_in_a_block(text):
    tape, rng = parse(text), np.random.default_rng(2)
    rows = rng.normal(size=(301, len(tape.names))) * 10.0 ** rng.integers(-2, 7, (301, 1))
    rows = np.where(rng.random(rows.shape) < 0.3, rng.choice([0, -0.0, 0.5, 2], rows.shape), rows)
    alone = np.concatenate([evaluate(tape, row[None]) for row in rows])
    block, known = evaluate(tape, rows), ~np.isnan(alone)
    assert_array_equal(block, alone)
    assert block[known].tobytes() == alone[known].tobytes()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 + 2*x^2", 19),
        ("-x^2", -9),
        ("2^x^2", 512),
        ("2^-1", 0.5),
        ("+x - 2 - 1", 0),
        ("(x > 1) + (x > 2)", 2),
        ("not x > 5 and x or 0", 1),
        (" .5e1 +\n 007. ", 12),
        ("2*pi", math.tau),
        ("1/0", math.inf),
        ("9^9^9^9", math.inf),
        ("(-x)^0.5", math.nan),
        ("where(x > 0, x, log(-x))", 3),
        ("where(0, gap, x)", 3),
        ("where(x, gap, 1)", math.nan),
        ("where(gap > 0, 1, 1)", math.nan),
        ("+".join("x" * 1000), 3000),
    ],
    ids=lambda given: str(given)[:30],
)
def test_known_answers(text, expected):
    assert_array_equal(value(text, x=3, gap=math.nan), expected)


def test_random_nested_formulas_match_python():
    rng = random.Random(3)

    def grown(depth):
        if depth == 0:
            return rng.choice([("a", 1.5), ("b", -2.0), ("0", 0.0), ("3", 3.0)])
        form = rng.choice([*EXACT])
        (left, x), (right, y) = grown(rng.randrange(depth)), grown(depth - 1)
        text = form.replace("y", "{1}").replace("x,", "{0},").replace("x ", "{0} ")
        return text.format(f"({left})", f"({right})"), float(EXACT[form](x, y))

    for text, expected in (grown(5) for _ in range(300)):
        assert value(text, a=1.5, b=-2) == expected, text


def test_names_are_kept_as_written_in_order_of_use():
    assert parse("yield * µ + max(max, t) - yield * pi").names == ("yield", "µ", "max", "t")


def test_the_tape_is_flat_and_only_looks_back():
    tape = parse("where(0 < x < 2, +y, 1.5)")
    assert [array.dtype for array in tape[:3]] == [np.int64, np.int64, np.float64]
    assert all(array.flags.c_contiguous for array in tape[:3])
    assert (tape.operands.max(axis=1) <= np.arange(len(tape.ops))).all()
    assert tape.ops[-1] == Op.WHERE


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" ", "empty"),
        ("2x", "missing before 'x' at character 2"),
        ("x +", r"missing after '\+' at character 3"),
        ("x + * 2", r"'\*' at character 5 is out of place"),
        ("x, x", "comma"),
        ("()", "out of place"),
        ("sin(*x)", "out of place"),
        ("sin(**x)", "out of place"),
        ("sin(x)(x)", "out of place"),
        ("x if x else 1", "missing before 'if'"),
        ("x // 2", "out of place"),
        ("1j", "missing before 'j'"),
        ("2*(x", "character 3 is never closed"),
        ("x) + (x", "character 2 closes nothing"),
        ("x = 1", "Write '=='"),
        ("x.real", "character 2"),
        ("x[0]", "not allowed"),
        ("'x'", "not allowed"),
        ("x # note", "not allowed"),
        ("x\0", "not allowed"),
        ("\ud800", "not allowed"),
        ("x²", r"x\^2"),
        ("True", "1 and 0"),
        ("x^2 + sped", "'sped' at character 7 is unknown. Did you mean 'speed'"),
        ("X", "Did you mean 'x'"),
        ("mass", "names here are 'x', 'speed'"),
        ("sin + 1", "is a function"),
        ("1 + sqr(x)", "character 5 .* Did you mean 'sqrt'"),
        ("ln(x)", "not a function. Did you mean 'log'"),
        ("2(x)", r"Write \* to multiply"),
        ("sin()", "takes 1 .* not 0"),
        ("atan2(x, x, x)", "takes 2 .* not 3"),
        ("min(x)", "2 or more"),
        ("1e999", "too large"),
        ("9" * 5000, "too large"),
        ("(" * 500 + "x" + ")" * 500, "too deeply"),
        ("-" * 20_000 + "x", "too deeply"),
        ("x^" * 20_000 + "x", "too deeply"),
    ],
    ids=lambda given: ascii(given[:20]),
)
def test_bad_text_is_explained(text, message):
    with pytest.raises(ValueError, match=message):
        parse(text, known=["x", "speed"])


def test_random_text_gives_arithmetic_or_a_value_error():
    rng = random.Random(4)
    bits = [*"xx12(()),+-*/^%<>=.e \0'\\é²", "**", " not ", " and ", " in ", "min(", "sin(", "pi"]
    bits += ["__import__(", "lambda", " is ", " for ", " if ", ":=", "[", "{", "@", ";", "\n", "f'"]
    tapes = []
    for _ in range(40_000):
        with contextlib.suppress(ValueError):
            tapes.append(parse("".join(rng.choices(bits, k=rng.randint(1, 7)))))
    assert len(tapes) > 500
    for tape in tapes:
        assert set(tape.ops.tolist()) <= set(range(Op.CONSTANT, Op.TABLE))
        assert evaluate(tape, np.ones((2, len(tape.names)))).shape == (2,)
