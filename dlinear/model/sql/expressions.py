"""Expressions in SQL, with the meaning that `dlinear.expressions.evaluation` gives them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from unicodedata import normalize

import numpy as np
import pyarrow as pa
from sqlglot import exp

from dlinear.expressions.bins import bins_of
from dlinear.expressions.choices import common_type, constants_among, timestamp_type
from dlinear.expressions.comparisons import MIRRORED, bracket
from dlinear.expressions.kinds import (
    EXACT_IN_FLOAT64,
    FLOAT_DIGITS,
    LONGEST_INTEGER,
    Kind,
    kind_of,
    type_named,
)
from dlinear.expressions.texts import normalised
from dlinear.expressions.times import has_offset, parse_date, zone_of
from dlinear.expressions.tree import (
    CHOICES,
    COMPARISONS,
    DATE_PARTS,
    Call,
    Column,
    Constant,
    Expression,
    Value,
)
from dlinear.model.sql import functions
from dlinear.model.sql.building import Builder, Sql, call, case, cast, integer, is_null, wrapped
from dlinear.model.sql.times import Times

_ARITHMETIC: dict[str, Callable[..., Sql]] = {
    "+": lambda sql, *operands: sql.total(operands),
    "-": lambda sql, *operands: sql.apply("-", *operands),
    "*": lambda sql, *operands: sql.apply("*", *operands),
    "/": functions.divide,
    "**": functions.power,
    "log": functions.log,
    "log10": functions.log10,
    "log1p": functions.log1p,
    "exp": functions.exp,
    "sqrt": functions.sqrt,
    "abs": lambda _, x: call("ABS", x),
    "floor": lambda _, x: call("FLOOR", x),
    "clip": functions.clip,
}


class Translator:
    """types: the name of each raw column's Arrow type in training."""

    def __init__(self, sql: Builder, types: Mapping[str, str]) -> None:
        self._sql, self.times = sql, Times(sql)
        self._types = {name: type_named(each) for name, each in types.items()}
        self.value = cache(self._value)

    def type_of(self, expression: Expression) -> pa.DataType:
        """A column of unknown type is taken for a double."""
        match expression:
            case Column(name):
                dtype = self._types.get(name, pa.null())
                return pa.float64() if dtype == pa.null() else dtype
            case Constant(value):
                return {bool: pa.bool_(), str: pa.string()}.get(type(value), pa.float64())
        if expression.function in (*_ARITHMETIC, "days_between"):
            return pa.float64()
        if expression.function in CHOICES:
            return common_type(*self._types_and_constants(expression)) or pa.float64()
        made = {"cut": pa.string(), **dict.fromkeys(DATE_PARTS, pa.int64())}
        return made.get(expression.function, pa.bool_())

    def number(self, expression: Expression) -> Sql:
        """As a double."""
        value, dtype = self.value(expression), self.type_of(expression)
        if dtype == pa.bool_():
            value = cast(value, "INT")
        elif pa.types.is_decimal(dtype) and dtype.precision > FLOAT_DIGITS:
            value = cast(value, "TEXT")  # a direct cast can miss the nearest double
        return value if pa.types.is_floating(dtype) else cast(value, "DOUBLE")

    def text(self, expression: Expression) -> Sql:
        """In its normal form, as far as the engine can make that."""
        if not isinstance(expression, Column):
            return self.value(expression)
        dialect, column = self._sql.dialect, self._sql.column(expression.column)
        is_binary = self.type_of(expression) in (pa.binary(), pa.large_binary())
        text = dialect.fill(dialect.decoded, x=column) if is_binary else cast(column, "TEXT")
        trimmed = dialect.fill(dialect.stripped, x=text, blanks=exp.Var(this=dialect.blanks))
        return dialect.fill(dialect.nfc or ":x", x=trimmed)

    def spellings(self, text: str) -> list[Sql]:
        """The literals that `text` may give for this text: NFC, and NFD if it cannot normalise."""
        dialect, composed = self._sql.dialect, normalised(text)
        texts = dict.fromkeys([composed, composed if dialect.nfc else normalize("NFD", composed)])
        return list(map(dialect.text, texts))

    def comparable(self, expression: Expression, numbers: Sequence[float] = ()) -> Sql:
        """In the form in which it is compared, with these numbers or with a time."""
        dtype, dialect = self.type_of(expression), self._sql.dialect
        if kind_of(dtype) is Kind.TEXT:
            return dialect.fill(dialect.by_code_point, x=self.text(expression))
        if kind_of(dtype) is Kind.TIME:
            return self.times.comparable(self.value(expression), dtype)
        if pa.types.is_decimal(dtype) and not any(map(_is_long_integer, numbers)):
            return self.number(expression)
        value = self.value(expression)
        return cast(value, "INT") if dtype == pa.bool_() else value

    def constant(self, number: float, dtype: pa.DataType) -> Sql:
        """A literal to compare with this type. It is an integer where it can be, since doubles
        cannot tell long integers apart."""
        is_whole = number == int(number) and abs(number) < LONGEST_INTEGER
        is_exact = is_whole and not pa.types.is_floating(dtype)
        return integer(number) if is_exact else self._sql.double(number)

    def _value(self, expression: Expression) -> Sql:
        """Null wherever the value is missing, NaN included."""
        sql = self._sql
        if isinstance(expression, Column):
            column = sql.column(expression.column)
            is_float = pa.types.is_floating(self.type_of(expression))
            return sql.without_nan(cast(column, "DOUBLE")) if is_float else column
        if isinstance(expression, Constant):
            if isinstance(expression.value, str):
                return self.spellings(expression.value)[0]
            return sql.double(expression.value)
        function, (first, *others) = expression.function, expression.arguments
        if function in _ARITHMETIC:
            return sql.finite(_ARITHMETIC[function](sql, *map(self.number, expression.arguments)))
        if function in DATE_PARTS:
            return self.times.part(function, *self._time(first))
        if function == "days_between":
            dtype = timestamp_type(*self._types_and_constants(expression))
            start, end = (self._as(dtype, each) for each in expression.arguments)
            return self.times.days_between(start, end, dtype)
        if function in CHOICES:
            return sql.named(self._choice(expression))
        if function in COMPARISONS:
            return self._comparison(function, first, others[0])
        if function == "in":
            return self._among(first, expression.constants)
        if function == "cut":
            return self._cut(expression)
        if function == "isnull":
            return is_null(self.value(first))
        tests = [self._test(argument) for argument in expression.arguments]
        return exp.Not(this=wrapped(tests[0])) if function == "not" else sql.apply(function, *tests)

    def _choice(self, choice: Call) -> Sql:
        *tests, first, second = choice.arguments
        a, b = (self._as(self.type_of(choice), each) for each in (first, second))
        if choice.function == "coalesce":
            return call("COALESCE", a, b)
        if choice.function == "ifelse":
            test = self._test(tests[0])
        else:  # engines disagree on what LEAST makes of a null
            test = self._comparison("<=" if choice.function == "min" else ">=", first, second)
        return case([(exp.true(), a), (exp.false(), b)], of=wrapped(test))

    def _types_and_constants(self, call: Call) -> tuple[list[pa.DataType], list[Value]]:
        """Of its last two arguments."""
        both = call.arguments[-2:]
        return [self.type_of(x) for x in both if not isinstance(x, Constant)], constants_among(both)

    def _as(self, dtype: pa.DataType, expression: Expression) -> Sql:
        """Its value in the type that it shares with another."""
        if kind_of(dtype) is Kind.TIME:
            if isinstance(expression, Constant):
                return self.times.literal(str(expression.value), dtype)
            return self.times.converted(self._time(expression, bool(zone_of(dtype)))[0], dtype)
        if kind_of(dtype) is Kind.TEXT:
            return self.text(expression)
        if dtype == pa.bool_():
            return self._test(expression)
        if isinstance(expression, Constant):
            assert not isinstance(expression.value, str)
            return self.constant(expression.value, dtype)
        return (
            self.comparable(expression) if pa.types.is_integer(dtype) else self.number(expression)
        )

    def _test(self, expression: Expression) -> Sql:
        if isinstance(expression, Constant):
            return exp.Boolean(this=bool(expression.value))
        return self.value(expression)

    def _cut(self, cut: Call) -> Sql:
        sql, (edges, labels), dtype = self._sql, bins_of(cut), self.type_of(cut.arguments[0])
        x = sql.named(self.comparable(cut.arguments[0], edges))
        limits = [self.constant(rounded(edge, dtype), dtype) for edge in edges]
        tests = [*(sql.apply("<=", x, limit) for limit in limits), sql.apply(">", x, limits[-1])]
        return case(zip(tests, map(sql.dialect.text, labels.to_pylist()), strict=True))

    def _comparison(self, operator: str, left: Expression, right: Expression) -> Sql:
        if isinstance(left, Constant) and not isinstance(right, Constant):
            left, right, operator = right, left, MIRRORED[operator]
        if not isinstance(right, Constant):
            return self._sql.apply(operator, self._beside(left, right), self._beside(right, left))
        if operator in ("==", "!="):
            is_equal = self._among(left, [right.value])
            return is_equal if operator == "==" else exp.Not(this=wrapped(is_equal))
        value, (constant, *_) = self._with_constants(left, [right.value])
        return self._sql.apply(operator, value, constant)

    def _among(self, side: Expression, choices: Sequence[Value]) -> Sql:
        is_text, alike = self._is_text(side), dict[tuple[bool, bool], list[Value]]()
        for choice in choices:
            is_date = is_text and parse_date(choice) is not None
            # An engine would compare a whole list as doubles, if one of it were a double.
            is_long = not isinstance(choice, str) and _is_long_integer(choice)
            alike.setdefault((is_date, is_long or has_offset(choice)), []).append(choice)
        tests = []
        for (is_date, _), constants in alike.items():
            value, spellings = self._with_constants(side, constants)
            test: Sql = exp.In(this=wrapped(value), expressions=spellings)
            if is_date:  # text that is no date is not missing
                is_known = exp.Not(this=is_null(self.value(side)))
                test = case([(test, exp.true()), (is_known, exp.false())])
            tests.append(test)
        return self._sql.apply("or", *tests)

    def _with_constants(self, side: Expression, values: Sequence[Value]) -> tuple[Sql, list[Sql]]:
        """One side of a comparison, and the constants as literals of a matching type."""
        texts = [value for value in values if isinstance(value, str)]
        if not texts:
            dtype = self.type_of(side)
            numbers = [rounded(value, dtype) for value in values if not isinstance(value, str)]
            return self.comparable(side, numbers), [self.constant(x, dtype) for x in numbers]
        if self._is_text(side) and not parse_date(texts[0]):
            return self.comparable(side), [each for text in texts for each in self.spellings(text)]
        time, dtype = self._time(side, has_offset(texts[0]))
        return self.times.comparable(time, dtype), [self.times.constant(x, dtype) for x in texts]

    def _beside(self, side: Expression, other: Expression) -> Sql:
        """One side of a comparison of two that are not constants."""
        dtype, other_type = self.type_of(side), self.type_of(other)
        if kind_of(other_type) is Kind.TIME:
            return self.times.comparable(*self._time(side, bool(zone_of(other_type))))
        is_exact = pa.types.is_decimal(dtype) and not pa.types.is_floating(other_type)
        return self.value(side) if is_exact else self.comparable(side)

    def _time(self, expression: Expression, as_instant: bool = False) -> tuple[Sql, pa.DataType]:
        """A time and its type, which is read from it if it is text."""
        if self._is_text(expression):
            return self.times.parsed(self.text(expression), as_instant)
        return self.value(expression), self.type_of(expression)

    def _is_text(self, expression: Expression) -> bool:
        return kind_of(self.type_of(expression)) is Kind.TEXT


def rounded(number: float, dtype: pa.DataType) -> float:
    """The number as a float column of this type would store it. Other types leave it as it is."""
    if not pa.types.is_floating(dtype):
        return number
    return float(bracket(number, np.dtype(dtype.to_pandas_dtype())).low)


def _is_long_integer(number: float) -> bool:
    return EXACT_IN_FLOAT64 <= abs(number) < LONGEST_INTEGER
