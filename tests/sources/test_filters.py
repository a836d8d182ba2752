"""A filter keeps exactly the rows that match, whatever the types and the row groups."""

import datetime
import math
import operator
import random
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import dlinear as dl
from dlinear.sources.inputs import open_files
from tests.tables import write

FLOATS = [0.0, -0.0, 0.5, 1.0, -2.0, math.nan, math.inf]
VALUES = {
    pa.float64(): FLOATS,
    pa.float32(): FLOATS,
    pa.float16(): FLOATS,
    pa.int8(): [-128, -2, 0, 1, 127],
    pa.int64(): [-(2**63), 0, 1, 2**53, 2**53 + 1],
    pa.uint64(): [0, 1, 2**63, 2**63 + 1, 2**64 - 1],
    pa.decimal128(9, 2): [Decimal("0"), Decimal("0.5"), Decimal("-2")],
    pa.string(): ["", "a", "b", "é"],
    pa.timestamp("ns"): [datetime.datetime(2020, 1, day) for day in (1, 2, 3)],
    pa.date32(): [datetime.date(2020, 1, day) for day in (1, 2, 3)],
    pa.bool_(): [False, True],
}
TYPES = [(dtype, dtype) for dtype in VALUES] + [
    (pa.int8(), pa.int64()),
    (pa.int8(), pa.float32()),
    (pa.float32(), pa.float64()),
    (pa.int8(), pa.uint64()),
]
COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def is_missing(value):
    return value is None or value != value


def holds(value, name, given):
    if name in COMPARISONS:
        return not (is_missing(value) or is_missing(given)) and COMPARISONS[name](value, given)
    found = any(value == each or (is_missing(value) and is_missing(each)) for each in given)
    return found == (name == "in")


def kept(path, filters):
    pieces = open_files(dl.ParquetSource(path, filters)).pieces(["row"])
    return [row for p in pieces for batch in p.read(100) for row in batch.rows["row"].to_pylist()]


@pytest.mark.slow
@pytest.mark.parametrize("types", TYPES, ids=str)
def test_the_rows_kept_are_those_that_python_would_keep(types, tmp_path):
    draw, rows = random.Random(0), []
    for key, dtype in enumerate(types):
        pool = [*VALUES[dtype], None]
        values = [value for value in pool for _ in range(2)] + draw.choices(pool, k=6)
        numbers = range(len(rows), len(rows) + len(values))
        rows += [{"x": value, "k": key} for value in values]
        x = pa.array(values, pa.float32() if dtype == pa.float16() else dtype).cast(dtype)
        write(tmp_path / f"k={key}", {"x": x, "row": numbers}, row_group_size=2)
    givens = [*VALUES[types[0]], *VALUES[types[1]]]
    if pa.types.is_integer(types[0]) or pa.types.is_floating(types[0]):
        givens += [0, -1, 2**70]
        givens += [0.5, -1.5, math.nan, math.inf] if types[0] == types[1] else []

    def condition():
        name = draw.choice([*COMPARISONS, "in", "in", "in", "not in"])
        if draw.random() < 0.15:
            return "k", "==", draw.randrange(2)
        many = draw.choices([*givens, None], k=draw.randrange(4))
        return "x", name, draw.choice(givens) if name in COMPARISONS else many

    for _ in range(25):
        filters = [
            [condition() for _ in range(draw.randint(1, 2))] for _ in range(draw.randint(1, 2))
        ]
        expected = [
            number
            for number, row in enumerate(rows)
            if any(all(holds(row[c], name, given) for c, name, given in each) for each in filters)
        ]
        assert kept(tmp_path, filters) == expected, filters


def test_an_arrow_expression_reads_only_its_own_columns(tmp_path):
    columns = {"dose": [0.0, 0.0, 1.0, 2.0], "o": 4 * [1], 'a "b"\n': [1, 2, 3, 4], "row": range(4)}
    write(tmp_path, columns, row_group_size=2)
    expression = pc.field("dose").isin([0, 1]) & (pc.field('a "b"\n') > 1)
    assert kept(tmp_path, expression) == [1, 2]
    table = open_files(dl.ParquetSource(tmp_path, expression))
    assert table._filters[0].schema.names == ["dose", 'a "b"\n']


@pytest.mark.parametrize(
    "filters",
    [[], [("g", "in", "ab")], [("g", "in", [1])], [("row", "~", 1)], pc.field("nothing") > 1],
    ids=str,
)
def test_filters_that_make_no_sense_are_refused(filters, tmp_path):
    with pytest.raises(dl.DataError, match="filters cannot be applied"):
        kept(write(tmp_path, {"g": ["1"], "row": [0]}), filters)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_fraction_is_the_value_that_the_column_stores(dtype, tmp_path):
    x = pa.array([0.1, 0.3, 0.7]).to_numpy().astype(dtype)
    write(tmp_path, {"x": x, "row": [0, 1, 2]}, row_group_size=1)
    for name, given, rows in [
        ("==", 0.1, [0]),
        ("!=", 0.3, [0, 2]),
        ("<=", 0.3, [0, 1]),
        (">=", 0.7, [2]),
        (">", 0.1, [1, 2]),
        ("in", [0.1, 0.7], [0, 2]),
        ("not in", [0.3], [0, 2]),
    ]:
        assert kept(tmp_path, [("x", name, given)]) == rows, name
