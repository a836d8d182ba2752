"""Expressions in SQL, with the meaning that `dlinear.expressions.evaluation` gives them."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from functools import cache

import numpy as np
from sqlglot import exp

from dlinear.expressions.evaluation import bin_names, microseconds
from dlinear.expressions.kinds import zone_in
from dlinear.expressions.tree import COMPARISONS, DATE_PARTS, Call, Column, Constant, Expression
from dlinear.sql import functions
from dlinear.sql.building import Builder, Sql, call, case, cast, grouped, integer, is_null

_ARITHMETIC: dict[str, Callable[..., Sql]] = {
    "+": lambda sql, *operands: sql.total(operands),
    "-": lambda sql, *operands: sql.apply("-", *operands),
    "*": lambda sql, *operands: sql.apply("*", *operands),
    "/": functions.divide,
    "**": functions.power,
    "log": functions.log,
    "log1p": functions.log1p,
    "exp": functions.exp,
    "sqrt": functions.sqrt,
    "abs": lambda _, x: call("ABS", x),
    "clip": functions.clip,
}
# By the start of an Arrow type's name. A column of unknown type is taken for a double.
_SORTS = {
    "bool": "boolean",
    "u?int": "integer",
    "float|halffloat": "single",
    "(large_)?(string|binary)": "text",
    "date|timestamp": "date",
    "time": "clock",
}


class Translator:
    """types: the name of each raw column's Arrow type in training."""

    def __init__(self, sql: Builder, types: Mapping[str, str]) -> None:
        self._sql, self._types = sql, types
        self.value = cache(self._value)

    def sort(self, expression: Expression) -> str:
        """One of `_SORTS`, or "double"."""
        match expression:
            case Column(name):
                dtype = self._types.get(name, "")
                return next((s for start, s in _SORTS.items() if re.match(start, dtype)), "double")
            case Constant(value):
                return {bool: "boolean", str: "text"}.get(type(value), "double")
        if expression.function in _ARITHMETIC:
            return "double"
        return {"cut": "text", **dict.fromkeys(DATE_PARTS, "integer")}.get(
            expression.function, "boolean"
        )

    def number(self, expression: Expression) -> Sql:
        """As a double."""
        value, sort = self.value(expression), self.sort(expression)
        if sort == "boolean":
            return cast(cast(value, "INT"), "DOUBLE")
        return cast(value, "DOUBLE") if sort == "integer" else value

    def _value(self, expression: Expression) -> Sql:
        """Null wherever the value is missing, NaN included."""
        sql, sort = self._sql, self.sort(expression)
        if isinstance(expression, Column):
            column = sql.column(expression.column)
            if sort in ("single", "double"):
                return sql.without_nan(cast(column, "DOUBLE"))
            return cast(column, "TEXT") if sort == "text" else column
        if isinstance(expression, Constant):
            if isinstance(expression.value, str):
                return sql.dialect.text(expression.value)
            return sql.double(expression.value)
        function, (first, *others) = expression.function, expression.arguments
        if function in _ARITHMETIC:
            return sql.finite(_ARITHMETIC[function](sql, *map(self.number, expression.arguments)))
        if function in DATE_PARTS:
            return self._date_part(function, first)
        if function in COMPARISONS:
            return sql.apply(function, self._side(first, others[0]), self._side(others[0], first))
        if function == "in":
            choices = [self._side(choice, first) for choice in others]
            return exp.In(this=grouped(self._side(first, others[0])), expressions=choices)
        if function == "cut":
            return self._cut(expression)
        if function == "isnull":
            return is_null(self.value(first))
        tests = [self._test(argument) for argument in expression.arguments]
        return exp.Not(this=grouped(tests[0])) if function == "not" else sql.apply(function, *tests)

    def _test(self, expression: Expression) -> Sql:
        if isinstance(expression, Constant):
            return exp.Boolean(this=bool(expression.value))
        return self.value(expression)

    def _cut(self, cut: Call) -> Sql:
        sql, edges = self._sql, list(map(float, cut.constants))
        x = sql.named(self.number(cut.arguments[0]))
        tests = [*(sql.apply("<=", x, edge) for edge in edges), sql.apply(">", x, edges[-1])]
        return case(zip(tests, map(sql.dialect.text, bin_names(edges)), strict=True))

    def _side(self, side: Expression, other: Expression) -> Sql:
        """One side of a comparison, in the terms of the other."""
        sql, sort, other_sort = self._sql, self.sort(side), self.sort(other)
        if isinstance(side, Constant):
            if isinstance(side.value, str):
                return self.moment(side.value, other) if other_sort == "date" else self.value(side)
            if other_sort == "integer" and isinstance(side.value, int):
                return integer(side.value)  # large integers stay apart
            with np.errstate(over="ignore"):
                rounded = float(np.float32(side.value))
            return sql.double(
                rounded if other_sort == "single" and np.isfinite(rounded) else side.value
            )
        if sort == "text":
            return sql.dialect.fill(sql.dialect.by_code_point, x=self.value(side))
        if sort == "date":
            return self.instant(side)
        return self.number(side) if sort == "boolean" else self.value(side)

    def instant(self, column: Expression) -> Sql:
        """A date or a timestamp, in a form that does not depend on the session's zone."""
        return self._wall_clock(column, "UTC")

    def moment(self, text: str, column: Expression) -> Sql:
        """A date or time as written, in the terms of the column's `instant`."""
        since_1970 = timedelta(microseconds=microseconds(text, self._zone(column), "a column"))
        return self._naive(exp.Literal.string(str(datetime(1970, 1, 1) + since_1970)))

    def _date_part(self, part: str, column: Expression) -> Sql:
        is_clock = self.sort(column) == "clock"
        moment = self.value(column) if is_clock else self._wall_clock(column, self._zone(column))
        if part == "weekday":
            return self._sql.dialect.fill(self._sql.dialect.weekday, x=moment)
        return exp.Extract(this=exp.Var(this=part.upper()), expression=moment)

    def _zone(self, column: Expression) -> str | None:
        return zone_in(self._types.get(getattr(column, "column", ""), ""))

    def _wall_clock(self, column: Expression, zone: str | None) -> Sql:
        """A timestamp without a zone: as it stands, or if the column has one, as seen in `zone`."""
        dialect, value = self._sql.dialect, self.value(column)
        if not (zone and self._zone(column)):
            return self._naive(value)
        # Engines disagree on the sign of an offset such as +05:30, or do not take one.
        if offset := re.fullmatch(r"([-+])(\d\d):?(\d\d)", zone):
            minutes = exp.Literal.string(60 * int(offset[2]) + int(offset[3]))
            shift = exp.Interval(this=minutes, unit=exp.Var(this="MINUTE"))
            return grouped(self._sql.apply(offset[1], self._wall_clock(column, "UTC"), shift))
        return dialect.fill(dialect.wall_clock, x=value, zone=dialect.text(zone))

    def _naive(self, value: Sql) -> Sql:
        return self._sql.dialect.fill(f"CAST(:x AS {self._sql.dialect.naive})", x=value)
