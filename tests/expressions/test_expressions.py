"""Expressions against values worked out by hand."""

from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from dlinear.errors import DataError, OptionError
from dlinear.expressions.evaluation import evaluate
from dlinear.expressions.parsing import parse_expression

MOMENTS = [datetime(2023, 12, 31, 23, 30), datetime(2024, 7, 1, 3), None]
ROWS = pa.record_batch(
    {
        "x": [-1.0, 4.0, np.nan],
        "n": pa.array([100, 0, None], pa.int8()),
        "id": pa.array([2**63 + 1, 2**63 + 2, None], pa.uint64()),
        "small": pa.array([0.1, 0.0, None], pa.float32()),
        "price": [Decimal("0.10"), Decimal("2.00"), None],
        "g": pa.array(["a", "it's", None]).dictionary_encode(),
        "a `b` c": [True, False, None],
        "día.1": [1, 2, 3],
        "empty": pa.nulls(3),
        "day": [date(2024, 1, 1), date(2024, 3, 3), None],
        "naive": pa.array(MOMENTS, pa.timestamp("ns")),
        "zoned": pa.array(
            [t and t.replace(tzinfo=UTC) for t in MOMENTS], pa.timestamp("s", "America/New_York")
        ),
    }
)


def values(text):
    found = evaluate(parse_expression(text, "where"), ROWS).to_pylist()
    return [None if value != value else value for value in found]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 + 2 * x - 6 / 3 / 2", [-2, 8, None]),
        ("-x ** 2", [-1, -16, None]),
        ("2 ^ 3 ^ x * 0 + 2 ^ -1", [0.5, 0.5, None]),
        ("x ** 0", [1, 1, None]),
        ("n * n", [10_000, 0, None]),
        ("100 / n", [1, None, None]),
        ("sqrt(x)", [None, 2, None]),
        ("exp(1000 * x)", [0, None, None]),
        ("clip(log(n), -1, high=1)", [1, None, None]),
        ("log1p(abs(x) - 1) == 0", [True, False, None]),
        ("isnull(log(x))", [True, False, True]),
        ("x != 4", [True, False, None]),
        ("-2 < x <= 0", [True, False, None]),
        ("x < n", [True, False, None]),
        ("n < 1000 and n > -0.5", [True, True, None]),
        ("x > 0 or `día.1` == 3", [False, True, True]),
        ("not x > 0 and día.1 < 3", [True, False, False]),
        ("`a ``b`` c` == True", [True, False, None]),
        ("id == 9223372036854775809", [True, False, None]),
        ("9223372036854775809 < id", [False, True, None]),
        ("id in [-1, 0.5, 9223372036854775810]", [False, True, None]),
        ("small == 0.1", [True, False, None]),
        ("small not in [-0.0, 1]", [True, False, None]),
        ("price in [0.1]", [True, False, None]),
        ("g == 'it''s'", [False, True, None]),
        ('g not in ["it\'s", "z"]', [True, False, None]),
        ("'b' < g", [False, True, None]),
        ("empty > 1", [None] * 3),
        ("hour(empty) + log(empty)", [None] * 3),
        ("day > '2024-01-01'", [False, True, None]),
        ("day < '2024-01-01 00:01'", [True, False, None]),
        ("day in ['2024-03-03']", [False, True, None]),
        ("naive >= '2024-01-01' and naive < '9999-12-31'", [False, True, None]),
        ("'2024-01-01' > naive", [True, False, None]),
        ("naive > day", [False, True, None]),
        ("zoned == '2023-12-31 18:30'", [True, False, None]),
        ("zoned == '2024-07-01T03:00Z'", [False, True, None]),
        ("hour(zoned)", [18, 23, None]),
        ("100 * month(zoned) + day(zoned)", [1231, 630, None]),
        ("year(naive)", [2023, 2024, None]),
        ("weekday(day)", [0, 6, None]),
        ("cut(x, [-1, 3.5])", ["(-inf, -1]", "(3.5, inf)", None]),
        ("cut(x, [3.9999999, 4])", ["(-inf, 3.9999999]", "(3.9999999, 4]", None]),
    ],
)
def test_values(text, expected):
    assert values(text) == expected
    assert len(evaluate(parse_expression(text, "where"), ROWS[:0])) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1", "character 3.*Compare with =="),
        ("x > 1 & n > 1", "Write 'and'"),
        ("n in (1, 2)", "square brackets"),
        ("g == 'a", "Close the quotation"),
        ("(x > 1", "ends too soon"),
        ("lgo(x)", "no function 'lgo'. Did you mean 'log'"),
        ("np.sqrt(x)", "Did you mean 'sqrt'"),
        ("__import__('os')", "no function '__import__'"),
        ("x.__class__()", "no function"),
        ("[n for n in x]", "cannot come here"),
        ("log(x, 2)", "too many values"),
        ("clip(x, 1)", "needs 'high'"),
        ("clip(x, 2, 1)", "above the high"),
        ("clip(x, 1, hihg=2)", "Did you mean 'high'"),
        ("cut(x, [2, 1])", "each above the one before"),
        ("x in [n]", "number or quoted text"),
        ("scale(x) > 1", "only a formula"),
        ("1e999 > x", "too large"),
        ("9" * 5000, "too large"),
        ("(" * 20_000 + "x" + ")" * 20_000, "nested more than 50"),
        ("x" + "+1-1" * 2000, "nested more than 50"),
        ("x or " * 30_000, "the limit is 100,000"),
    ],
    ids=lambda text: text[:20],
)
def test_mistakes_in_the_text_are_pointed_at(text, message):
    with pytest.raises(OptionError, match=message):
        parse_expression(text, "where")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("log(g)", "needs numbers, but is given column 'g', which holds text"),
        ("g == 1", "Cannot compare column 'g'"),
        ("x in [1, 'a']", "Cannot compare column 'x'"),
        ("day > 2024", "dates in quotes"),
        ("day > '31/01/2024'", "is not a date"),
        ("naive > '2024-01-01T00:00Z'", "has a time zone"),
        ("naive > zoned", "Cannot compare"),
        ("hour(x)", "needs dates or timestamps"),
        ("x and n > 1", "needs true or false"),
        ("log('x')", "is given the text 'x'. Convert"),
        ("1 or x > 1", "is given the number 1. Compare"),
    ],
)
def test_wrong_types_are_refused_without_any_rows(text, message):
    with pytest.raises(DataError, match=message):
        evaluate(parse_expression(text, "where"), ROWS[:0])
