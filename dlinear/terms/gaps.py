"""The terms that say where values are missing: the indicators of missing="indicate"."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dlinear.errors import DataError
from dlinear.expressions.tree import COMPARISONS, DATE_FUNCTIONS, Call, Column, Constant, Expression
from dlinear.stats.arrays import Bools
from dlinear.terms.bases import Number
from dlinear.terms.limits import MAX_NUMERIC_COLUMNS
from dlinear.terms.terms import Feature, Terms
from dlinear.terms.variables import Categorical, Variable

# These are missing only where an argument is.
_ALWAYS_DEFINED = {
    *("+", "-", "*", "abs", "clip", "min", "max", "floor", "cut", "in", "not"),
    *COMPARISONS,
    *DATE_FUNCTIONS,
}


def gap_name(variable: Variable) -> str:
    """The column whose gaps the variable has, or its own name if it can have others."""
    origin = _origin(variable.expression)
    return origin.column if isinstance(origin, Column) else variable.name


def with_indicators(terms: Terms, shares: Mapping[str, float]) -> Terms:
    """With a last feature isnull(x) for each number that has gaps, unless there is one already.

    shares: by numeric variable, the share of the weight in which it is missing.
    """
    variables = dict(terms.named)
    features = {feature.variables: feature for feature in terms.features}
    tests = {_origin(x): v.name for v in terms.variables if (x := _tested(v))}
    for name, share in shares.items():
        origin = _origin(variables[name].expression)
        if origin not in tests:
            tests[origin] = own = f"isnull({gap_name(variables[name])})"
            if own in variables:
                raise DataError(f"{own!r} is also the name of a column. Rename that one.")
            variables[own] = Number(own, Call("isnull", (origin,)), mean=share)
        features.setdefault((tests[origin],), Feature((tests[origin],)))
    terms = replace(terms, variables=tuple(variables.values()), features=tuple(features.values()))
    if len(terms.numeric) > MAX_NUMERIC_COLUMNS:
        raise DataError(
            f"With their indicators there are {len(terms.numeric):,} numeric terms; the limit is "
            f'{MAX_NUMERIC_COLUMNS:,}. Use fewer columns, or set missing="fill".'
        )
    return terms


def gap_terms(terms: Terms) -> Bools:
    """(terms,), the intercept first: those of an isnull(), or of a category's missing level."""
    runs = [np.array([False])]
    for feature in terms.features:
        own = zip(feature.variables, terms.positions(feature), strict=True)
        runs.append(np.any([_gap_parts(terms, name)[places] for name, places in own], axis=0))
    return np.concatenate(runs)


def _gap_parts(terms: Terms, name: str) -> Bools:
    """For each of a variable's columns or levels."""
    is_test = _tested(terms.named[name]) is not None
    if isinstance(category := terms.named[name], Categorical):
        return np.array([is_test or level is None for level in category.levels])
    return np.full(terms.named[name].width, is_test)


def _tested(variable: Variable) -> Expression | None:
    """The x of isnull(x)."""
    match variable.expression:
        case Call("isnull", (tested,)):
            return tested
    return None


def _origin(expression: Expression) -> Expression:
    """The innermost part that is missing in the same rows: x for scale(x), but not for log(x)."""
    match expression:
        case Call("/", (x, Constant(divisor))) if divisor:
            return _origin(x)
        case Call("**", (x, Constant(int() | float() as power))) if power >= 0 and power % 1 == 0:
            return _origin(x)
        case Call(function, arguments) if function in _ALWAYS_DEFINED:
            origins = {_origin(each) for each in arguments if not isinstance(each, Constant)}
            return origins.pop() if len(origins) == 1 else expression
    return expression
