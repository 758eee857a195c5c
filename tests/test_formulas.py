"""Formulas against Python's own arithmetic and `math`."""

import contextlib
import itertools
import math
import operator
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from estimators.formulas.evaluate import evaluate
from estimators.formulas.parse import parse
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


def value(text, **variables):
    tape = parse(text)
    return evaluate(tape, np.array([[variables[name] for name in tape.names]], dtype=float))[0]


@pytest.mark.parametrize("text", ORACLES)
def test_each_operation_matches_python(text):
    tape = parse(text)
    rows = np.random.default_rng(1).uniform(0.01, 0.99, (200, len(tape.names)))
    assert_allclose(evaluate(tape, rows), [ORACLES[text](*row) for row in rows], 1e-14, 2e-15)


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
        ("2x", "missing or out of place"),
        ("x +", "missing or out of place"),
        ("x, x", "comma"),
        ("()", "out of place"),
        ("sin(*x)", "out of place"),
        ("sin(**x)", "out of place"),
        ("sin(x)(x)", "out of place"),
        ("x if x else 1", "out of place"),
        ("x // 2", "out of place"),
        ("1j", "out of place"),
        ("(x", "brackets"),
        ("x = 1", "Write '=='"),
        ("x.real", "character 2"),
        ("x[0]", "not allowed"),
        ("'x'", "not allowed"),
        ("x # note", "not allowed"),
        ("x\0", "not allowed"),
        ("\ud800", "not allowed"),
        ("x²", r"x\^2"),
        ("True", "1 and 0"),
        ("speed", "'speed' is unknown"),
        ("ln(x)", "'ln' is not a function"),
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
        parse(text, known=["x"])


def test_random_text_gives_a_tape_or_a_value_error():
    rng = random.Random(4)
    pieces = [*"xx12(()),+-*/^%<>=.e \0'\\é²", "**", " not ", " and ", " in ", "min(", "sin(", "pi"]
    tapes = []
    for _ in range(20_000):
        with contextlib.suppress(ValueError):
            tapes.append(parse("".join(rng.choices(pieces, k=rng.randint(1, 7)))))
    assert len(tapes) > 500
    for tape in tapes:
        assert evaluate(tape, np.ones((2, len(tape.names)))).shape == (2,)
