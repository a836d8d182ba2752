"""The values and the derivatives of an expression, on a batch of rows."""

from collections.abc import Iterator
from functools import reduce

import numpy as np
import pyarrow as pa

from dlinear.expressions.functions import CALLABLE
from dlinear.expressions.operands import Operand
from dlinear.expressions.texts import UUID_TYPE, uuid_texts
from dlinear.expressions.tree import CHOICES, Call, Column, Constant, Expression
from dlinear.stats.arrays import Floats


def evaluate(expression: Expression, rows: pa.RecordBatch) -> pa.Array:
    """The value for each row. Wrong types raise a `DataError`, even on a batch of no rows."""
    match expression:
        case Column(name):
            return rows.column(name)
        case Constant(value):
            is_too_long = isinstance(value, int) and abs(value) >= 2**63
            return pa.repeat(float(value) if is_too_long else value, len(rows))
    with np.errstate(all="ignore"):
        return CALLABLE[expression.function].values(expression, *_operands(expression, rows))


def numbers(expression: Expression, rows: pa.RecordBatch, user: str) -> Floats:
    """The values as floats, with NaN for missing ones. `user` is what needs them, for messages."""
    return np.asarray(Operand(evaluate(expression, rows), expression).floats(user))


def condition(expression: Expression, rows: pa.RecordBatch, user: str) -> pa.BooleanArray:
    return _operand(expression, rows).booleans(user)


def inputs_of(expression: Expression) -> Iterator[Expression]:
    """The subexpressions of which it is a smooth function: columns, parts of dates, and tests."""
    if isinstance(expression, Call) and CALLABLE[expression.function].slopes:
        for argument in expression.arguments:
            yield from inputs_of(argument)
    elif not isinstance(expression, Constant):
        yield expression


def derivative(expression: Expression, along: Expression, rows: pa.RecordBatch) -> Floats | None:
    """By one of `inputs_of`, with NaN where there is none. None stands for zero in every row.

    A step function, such as a comparison, counts as constant.
    """
    if expression == along:
        return np.ones(len(rows))
    if not (isinstance(expression, Call) and (slopes := CALLABLE[expression.function].slopes)):
        return None
    inner = [derivative(argument, along, rows) for argument in expression.arguments]
    if all(each is None for each in inner):
        return None
    with np.errstate(all="ignore"):
        outer = slopes(*(each.floats(expression.title) for each in _operands(expression, rows)))
        pairs = [(a, b) for a, b in zip(outer, inner, strict=True) if b is not None]
        if expression.function in CHOICES:  # the value that is not chosen may have no slope
            pairs = [(a, np.where(a == 0, 0.0, b)) for a, b in pairs]
        total = reduce(np.add, (a * b for a, b in pairs))
    total[np.isinf(total)] = np.nan
    return total


def _operands(call: Call, rows: pa.RecordBatch) -> Iterator[Operand]:
    """The first is always an array, so that the result has a value for each row."""
    yield _operand(call.arguments[0], rows)
    for each in call.arguments[1:]:
        yield Operand(each.value, each) if isinstance(each, Constant) else _operand(each, rows)


def _operand(expression: Expression, rows: pa.RecordBatch) -> Operand:
    values = evaluate(expression, rows)
    if values.type == UUID_TYPE:
        values = uuid_texts(values)
    elif pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    return Operand(values, expression)
