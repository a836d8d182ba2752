"""The parts that a query is built from: arithmetic on doubles, and values that are used again."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import count
from typing import TypeAlias

from sqlglot import exp

from dlinear.errors import DataError
from dlinear.model.sql.dialects import Dialect

Sql: TypeAlias = exp.Expr
Operand: TypeAlias = Sql | float

MAX_COLUMNS = 1_600  # PostgreSQL allows few more in one SELECT
MAX_STEPS = 45  # Spark gives up on few more subqueries
# Engines limit how deep an expression is, and a flat sum is as deep as it is long.
_LONGEST_CHAIN, _MOST_NESTED = 40, 12
# Merged subqueries grow exponentially with their number, so after this many they are kept apart.
_MOST_MERGED = 6
_OPERATORS: dict[str, type[exp.Expr]] = {
    "+": exp.Add,
    "-": exp.Sub,
    "*": exp.Mul,
    "/": exp.Div,
    "==": exp.EQ,
    "!=": exp.NEQ,
    "<": exp.LT,
    "<=": exp.LTE,
    ">": exp.GT,
    ">=": exp.GTE,
    "and": exp.And,
    "or": exp.Or,
    "||": exp.DPipe,
}


def call(function: str, *arguments: Sql) -> Sql:
    """A function that has this name and meaning in every dialect."""
    return exp.Anonymous(this=function, expressions=list(arguments))


def cast(value: Sql, to: str) -> Sql:
    return exp.Cast(this=value, to=exp.DataType.build(to))


def integer(value: float) -> Sql:
    return exp.Literal.number(int(value))


def is_null(value: Sql) -> Sql:
    return exp.Is(this=wrapped(value), expression=exp.Null())


def wrapped(value: Sql) -> Sql:
    """The value, in parentheses if it is an operation. sqlglot's constructors add none."""
    is_operation = isinstance(value, exp.Binary | exp.Not | exp.In | exp.Neg)
    return exp.Paren(this=value) if is_operation else value


def case(
    branches: Iterable[tuple[Sql, Sql]], otherwise: Sql | None = None, of: Sql | None = None
) -> Sql:
    """The result beside the first test that is true, or beside the first value that equals `of`."""
    ifs = [exp.If(this=test, true=result) for test, result in branches]
    return exp.Case(this=of, ifs=ifs, default=otherwise) if ifs else otherwise or exp.Null()


class Builder:
    """Builds one SELECT from nested ones, each of which names values for the next to use.

    columns: the table's columns that the query reads.
    """

    call = staticmethod(call)

    def __init__(self, dialect: Dialect, columns: Sequence[str]) -> None:
        self.dialect, self._columns = dialect, columns
        self._prefix = next(
            prefix
            for prefix in ("v" + "_" * n for n in count(1))
            if not any(name.casefold().startswith(prefix) for name in columns)
        )
        self._layer_of: dict[str, int] = {}
        self._layers: list[list[Sql]] = [[]]
        self._unmerged: set[int] = set()

    def column(self, name: str) -> Sql:
        return exp.Column(this=self.dialect.identifier(name))

    def named(self, value: Sql) -> Sql:
        """A column that holds the value, so that the query need spell it out only once."""
        if isinstance(value, exp.Column):
            return value
        used = (self._layer_of.get(column.name, -1) for column in value.find_all(exp.Column))
        layer, name = 1 + max(used, default=-1), f"{self._prefix}{len(self._layer_of) + 1}"
        if layer == len(self._layers):
            self._layers.append([])
        self._layers[layer].append(exp.Alias(this=value, alias=exp.to_identifier(name)))
        self._layer_of[name] = layer
        return exp.Column(this=exp.to_identifier(name))

    def computed_once(self, value: Sql) -> Sql:
        """As `named`, for a value that is used too often to let the engine write it out again."""
        column = self.named(value)
        self._unmerged.add(self._layer_of[column.name])
        return column

    def select(self, outputs: dict[str, Sql], table: Sequence[str]) -> Sql:
        self.dialect.check_distinct(self._columns)
        self.dialect.check_distinct(outputs)
        if (width := len(self._columns) + len(self._layer_of)) > MAX_COLUMNS:
            raise too_large(f"it needs {width:,} columns, and the limit is {MAX_COLUMNS:,}")
        if (steps := len(self._layers)) > MAX_STEPS:
            raise too_large(f"it needs {steps} nested subqueries, and the limit is {MAX_STEPS}")
        parts = map(self.dialect.identifier, reversed(table))
        source: Sql = exp.Table(**dict(zip(("this", "db", "catalog"), parts, strict=False)))
        carried = list(map(self.column, self._columns))
        for depth, layer in enumerate(self._layers, 1):
            query = exp.Select(expressions=[*carried, *layer]).from_(source, copy=False)
            is_apart = depth % _MOST_MERGED == 0 or depth - 1 in self._unmerged
            if self.dialect.merges_subqueries and is_apart:
                query = query.offset(0, copy=False)
            source, carried = query.subquery(f"step{depth}", copy=False), [exp.Star()]
        aliased = [exp.Alias(this=v, alias=self.dialect.identifier(n)) for n, v in outputs.items()]
        return exp.Select(expressions=aliased).from_(source, copy=False)

    def double(self, value: Operand) -> Sql:
        if isinstance(value, exp.Expr):
            return value
        if math.isinf(value):
            return cast(exp.Literal.string("Infinity" if value > 0 else "-Infinity"), "DOUBLE")
        digits = repr(float(value))
        if self.dialect.casts_literals:
            return cast(exp.Literal(this=digits, is_string=False), "DOUBLE")
        literal = exp.Literal(this=digits if "e" in digits else f"{digits}e0", is_string=False)
        return exp.Paren(this=literal) if digits.startswith("-") else literal

    def apply(self, operator: str, *operands: Operand) -> Sql:
        """An operator of Python's, such as "+" or "==", or "||" to join text, from the left."""
        first, *others = (wrapped(self.double(each)) for each in operands)
        kind = _OPERATORS[operator]
        # `typed` keeps sqlglot from casting a numerator, which is a double already.
        options = {"typed": True} if operator == "/" else {}
        return reduce(lambda a, b: kind(this=a, expression=b, **options), others, first)

    def total(self, parts: Sequence[Operand]) -> Sql:
        while len(parts) > _LONGEST_CHAIN:
            starts = range(0, len(parts), _LONGEST_CHAIN)
            parts = [self.apply("+", *parts[start : start + _LONGEST_CHAIN]) for start in starts]
        return self.apply("+", *parts)

    def polynomial(self, x: Sql, coefficients: Sequence[float]) -> Sql:
        """By Horner's rule. The constant comes first."""
        value = self.double(coefficients[-1])
        for step, coefficient in enumerate(coefficients[-2::-1], 1):
            value = value if step % _MOST_NESTED else self.named(value)
            value = self.apply("+", self.apply("*", value, x), coefficient)
        return value

    def interval(self, x: Sql, breaks: Iterable[float]) -> Sql:
        """How many of the rising breaks are at or below x."""
        below = [(self.apply("<", x, each), integer(k)) for k, each in enumerate(breaks)]
        return case(below, integer(len(below)))

    def chosen(self, index: Sql, values: Mapping[int, Sql]) -> Sql:
        """The value at the index, or zero if there is none."""
        return case(((integer(k), value) for k, value in values.items()), self.double(0), of=index)

    def only_if(self, test: Sql, value: Operand) -> Sql:
        return case([(test, self.double(value))])

    def finite(self, value: Sql) -> Sql:
        """Null for NaN or an infinity. Engines put NaN above all numbers, or in no order."""
        value = self.named(value)
        return self.only_if(self.apply("<=", call("ABS", value), sys.float_info.max), value)

    def without_nan(self, value: Sql) -> Sql:
        return self.only_if(self.apply("<=", value, math.inf), value)


def too_large(reason: str) -> DataError:
    return DataError(
        f"The model is too large for one SQL query: {reason}. Score it with dlinear, or fit a "
        "smaller one: C(x, max_levels=...) pools rare levels."
    )
