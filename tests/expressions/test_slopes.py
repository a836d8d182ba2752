"""The slopes of functions against central differences."""

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dlinear.expressions.evaluation import derivative, numbers
from dlinear.expressions.functions import CALLABLE
from dlinear.expressions.parsing import parse_expression
from dlinear.expressions.tree import Call, Column

COLUMNS = dict(zip("abc", np.random.default_rng(0).uniform(0.5, 3, (3, 50)), strict=True))
STEP = 1e-6


def assert_slopes(expression, names):
    def moved(name, step):
        return numbers(expression, pa.record_batch(COLUMNS | {name: COLUMNS[name] + step}), "")

    for name in names:
        found = derivative(expression, Column(name), pa.record_batch(COLUMNS))
        wanted = (moved(name, STEP) - moved(name, -STEP)) / (2 * STEP)
        assert_allclose(found, wanted, rtol=1e-6, atol=1e-8, equal_nan=False)


# The first argument of ifelse is no number, so the chain rule's test has it.
@pytest.mark.parametrize(
    "name", [n for n, each in CALLABLE.items() if each.slopes and n != "ifelse"]
)
def test_each_function_by_each_argument(name):
    names = "abc"[: len(CALLABLE[name].parameters) + CALLABLE[name].is_variadic]
    assert_slopes(Call(name, tuple(map(Column, names))), names)


@pytest.mark.parametrize(
    "text",
    [
        "log(a * a + b) / a / 2",
        "(1 - 9 * a) ** 2",
        "2 ** a",
        "abs(a - 2) * (a > 1)",
        "ifelse(a > 1, sqrt(a - 1), a * b)",
        "coalesce(sqrt(a - 1), a * b)",
    ],
)
def test_the_chain_rule(text):
    assert_slopes(parse_expression(text, "where"), "a")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sqrt(a)", [np.nan, 0.25, np.nan]),
        ("4 / a", [np.nan, -0.25, np.nan]),
        ("abs(a)", [0, 1, np.nan]),
        ("a > 1", None),
        ("log(2)", None),
    ],
)
def test_a_slope_that_is_infinite_is_missing_and_a_step_has_none(text, expected):
    rows = pa.record_batch({"a": [0, 4, None]})
    assert_array_equal(derivative(parse_expression(text, "where"), Column("a"), rows), expected)
