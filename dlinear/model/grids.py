"""The values at which a curve is given, from the ranges and levels that a model stores.

A model stores those for its variables, such as log(income), and not for its raw columns.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dlinear.errors import OptionError
from dlinear.expressions.bins import bins_of, labels_of
from dlinear.expressions.kinds import type_named
from dlinear.expressions.tree import (
    DATE_PARTS,
    TESTS,
    Call,
    Column,
    Constant,
    Expression,
    columns_of,
    rewritten,
    walk,
)
from dlinear.model.inversion import inverse, is_lossy
from dlinear.sources.levels import Level
from dlinear.sources.schema import listing
from dlinear.terms.terms import Terms
from dlinear.terms.variables import POOL, Categorical, Numeric, Variable

_POINTS = 101
_MOST_WHOLE_NUMBERS = 200
# An inverse is rounded to this many digits, so that exp(log(18)) is 18.
_DIGITS = 14


@dataclass(frozen=True, eq=False)
class Grid:
    """Values of `along`, which is a raw column or an expression.

    index: what the values are called, under the name of the curve.
    base: the value from which effects are measured. None if there is no such value, and each
        variable then starts from its own mean or baseline.
    is_continuous: whether the values are points of a range, and not levels.
    source: the variable that gave the range or the levels.
    """

    along: Expression
    index: pd.Index
    values: Sequence[Any] | np.ndarray | pa.Array
    base: Level = None
    is_continuous: bool = False
    source: Variable | None = None


class Grids:
    """column_types: the name of each raw column's Arrow type in training."""

    def __init__(self, terms: Terms, column_types: Mapping[str, str]) -> None:
        self._terms, self._types = terms, column_types
        self._users: dict[Expression, list[Variable]] = defaultdict(list)
        self._grids: dict[Expression, Grid | None] = {}
        for variable in (each for each in terms.variables if each.is_scalar):
            for node in dict.fromkeys(walk(variable.expression)):
                self._users[node].append(variable)

    def users(self, along: Expression) -> list[Variable]:
        """The variables that are computed from it."""
        return self._users.get(along, [])

    def of_column(self, column: str, at: Any = None) -> Grid:
        """The values `at`, or the column's own grid, or that of the one step that it enters by."""
        if column in self._terms.list_columns:
            raise OptionError(f"{column!r} has no curve, since it has several values in a row.")
        if not (isinstance(column, str) and (users := self.users(Column(column)))):
            known = columns_of(variable.expression for variable in self._terms.variables)
            raise OptionError(
                f"No feature uses a column {column!r}. Choose one of {listing(known)}."
            )
        for variable in users:
            if unknown := self.unheld(variable, Column(column)):
                raise OptionError(
                    f"{column!r} has no curve: it enters {variable.name!r} with {unknown[0]!r}, "
                    "whose training mean the model does not store. Compare predictions instead."
                )
        if at is not None:
            return self._given(column, at)
        if grid := self._of(Column(column)):
            return grid
        grid = self.of_variable(users[0])
        is_step = grid and (_is_date_part(grid.along) or not grid.is_continuous)
        if grid and is_step and self._is_only_use(grid.along):
            return grid
        raise OptionError(
            f"The model does not store the range of {column!r}, and it does not follow from "
            f"{listing(variable.name for variable in users)}. Give its values in `at`."
        )

    def of_variable(self, variable: Variable) -> Grid | None:
        """The grid of the innermost part of its expression that alone determines it."""
        if not variable.is_scalar:
            return None
        whole = variable.expression
        # No grid of a number has the missing value, at which isnull(x) has its effect.
        for node in [whole] if _is_call(whole, "isnull") else reversed(list(walk(whole))):
            is_enough = not isinstance(node, Constant) and not other_columns(whole, node)
            if is_enough and (grid := self._of(node)):
                return grid
        return None

    def held(self, column: str) -> Level:
        """A raw column's base, or None if that is not known."""
        grid = self._of(Column(column))
        return grid.base if grid else None

    def unheld(self, variable: Variable, along: Expression) -> list[str]:
        """The other columns that the variable needs, and that have no base to be held at."""
        return [c for c in other_columns(variable.expression, along) if self.held(c) is None]

    def _given(self, column: str, at: Any) -> Grid:
        try:
            listed = list(at) if pd.api.types.is_list_like(at) else [at]
            values = pa.array(listed, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):
            raise OptionError(f"`at` must hold values of {column!r}, all of one type.") from None
        index = pd.Index(values.to_pandas(), name=column)
        own = self._of(Column(column))
        is_continuous = own is not None and own.is_continuous
        return Grid(Column(column), index, values, self.held(column), is_continuous)

    def _of(self, along: Expression) -> Grid | None:
        if along not in self._grids:
            self._grids[along] = self._levels(along) or self._range(along) or self._bins(along)
        return self._grids[along]

    def _levels(self, along: Expression) -> Grid | None:
        own = [variable for variable in self.users(along) if variable.expression == along]
        if categories := [variable for variable in own if isinstance(variable, Categorical)]:
            source = max(categories, key=lambda category: len(category.own_levels))
            levels, base = source.levels, source.levels[source.baseline]
            dtype = object if None in levels else None  # or whole numbers would become floats
            index = pd.Index(levels, dtype, name=self._name(along, source))
            is_pool = source.is_pooled and base == POOL
            return Grid(along, index, levels, None if is_pool else base, source=source)
        if is_test(along, self._types) and (own or isinstance(along, Column)):
            first = (own or self.users(along))[0]
            index = pd.Index([False, True], name=self._name(along, first))
            return Grid(along, index, [False, True], False, source=own[0] if own else None)
        return None

    def _range(self, along: Expression) -> Grid | None:
        found = {}
        for variable in sorted(self.users(along), key=lambda v: len(list(walk(v.expression)))):
            if isinstance(variable, Numeric) and has_range(variable):
                stored = np.array([variable.low, variable.high, variable.mean])
                if (own := inverse(variable.expression, along, stored)) is not None:
                    is_exact = variable.expression == along
                    found[variable] = own if is_exact else [float(f"{x:.{_DIGITS}g}") for x in own]
        if not found:
            return None
        # One variable that loses nothing has the whole range. Others each have a part of it.
        sources = [v for v in found if not is_lossy(v.expression)][:1] or list(found)
        ends = [end for source in sources for end in found[source][:2]]
        low, high, source = min(ends), max(ends), sources[0]
        if self._is_whole(along) and high - low <= _MOST_WHOLE_NUMBERS:
            values = np.arange(round(low), round(high) + 1)
        else:
            values = np.unique(np.linspace(low, high, _POINTS))
        index = pd.Index(values, name=self._name(along, source))
        return Grid(along, index, values, float(found[source][2]), True, source)

    def _bins(self, along: Expression) -> Grid | None:
        """For a column that is only cut, in several ways: the bins between all the edges."""
        calls = {variable.expression for variable in self.users(along)}
        direct = [each for each in calls if isinstance(each, Call) and each.arguments[0] == along]
        cuts = [call for call in direct if call.function == "cut"]
        n_tests = sum(call.function == "isnull" for call in direct)
        if not (isinstance(along, Column) and 1 < len(calls) == len(cuts) + n_tests):
            return None
        edges = sorted({float(edge) for call in cuts for edge in bins_of(call)[0]})
        missing = [None] * any(None in getattr(v, "levels", ()) for v in self.users(along))
        index = pd.Index([*labels_of(edges), *missing], name=along.column)
        return Grid(along, index, [*edges, edges[-1] + abs(edges[-1]) + 1, *missing])

    def _name(self, along: Expression, source: Variable) -> str:
        match along:
            case Column(column):
                return column
            case Call("cut", (Column(column), *_)) if self._is_only_use(along):
                return column
            case Call(function, (Column(column),)) if function in DATE_PARTS:
                return f"{function}({column})"
        return source.name

    def _is_only_use(self, along: Expression) -> bool:
        """Whether it has one column, which enters the model in no other way."""
        column, *others = columns_of([along])
        users = self.users(Column(column))
        return not others and all(column not in other_columns(v.expression, along) for v in users)

    def _is_whole(self, along: Expression) -> bool:
        if isinstance(along, Column):
            return pa.types.is_integer(type_named(self._types.get(along.column, "")))
        return _is_date_part(along)


def is_test(expression: Expression, column_types: Mapping[str, str]) -> bool:
    """Whether its values are true and false."""
    if isinstance(expression, Column):
        return column_types.get(expression.column) == "bool"
    return _is_call(expression, *TESTS)


def has_range(variable: Numeric) -> bool:
    """Whether it is a function of its expression's value, of which it knows the range and mean."""
    kind = type(variable)
    return (
        kind.values is Numeric.values
        and kind.design_columns is Numeric.design_columns
        and None not in (variable.low, variable.high, variable.mean)
    )


def other_columns(expression: Expression, along: Expression) -> list[str]:
    """The raw columns that the expression has outside its part `along`."""
    rest = rewritten(expression, lambda call: Constant(0) if call == along else call)
    return [column for column in columns_of([rest]) if Column(column) != along]


def _is_call(expression: Expression, *functions: str) -> bool:
    return isinstance(expression, Call) and expression.function in functions


def _is_date_part(expression: Expression) -> bool:
    return _is_call(expression, *DATE_PARTS)
