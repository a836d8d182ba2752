"""Mathematical functions in SQL. Each is null where it is undefined, since engines would raise."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy.special import erfcx

from dlinear.model.sql.building import Builder, Sql, call, case
from dlinear.stats.families.links import LARGEST_EXPONENT

_OVERFLOW, _UNDERFLOW = math.log(sys.float_info.max), math.log(sys.float_info.min)
# erfc(z) exp(z²) (1 + 2z) is close to a polynomial in (z - K) / (z + K), for all z from zero up.
_ERFC_K, _ERFC_DEGREE = 3.75, 22
_FAR_IN_THE_TAIL = 36.0  # standard deviations, with a probability of 1e-284
# Below this, 1 - exp(-h) loses more digits than six terms of its series do.
_SMALL_HAZARD = 0.01


def log(sql: Builder, x: Sql) -> Sql:
    x = sql.named(x)
    return sql.only_if(sql.apply(">", x, 0), call("LN", x))


def log10(sql: Builder, x: Sql) -> Sql:
    """Not LN(x) / LN(10), by which floor(log10(1000)) would be 2."""
    x = sql.named(x)
    value = call("LOG10", x) if sql.dialect.has_log10 else call("LOG", sql.double(10), x)
    return sql.only_if(sql.apply(">", x, 0), value)


def log1p(sql: Builder, x: Sql) -> Sql:
    """With u = 1 + x as it was rounded, log(u) x / (u - 1) keeps the digits of a small x."""
    x = sql.named(x)
    u = sql.apply("+", 1, x)
    value = sql.apply("*", call("LN", u), sql.apply("/", x, sql.apply("-", u, 1)))
    return case([(sql.apply("==", u, 1), x), (sql.apply(">", u, 0), value)])


def exp(sql: Builder, x: Sql) -> Sql:
    x = sql.named(x)
    return _within_range(sql, x, call("EXP", x))


def sqrt(sql: Builder, x: Sql) -> Sql:
    x = sql.named(x)
    return sql.only_if(sql.apply(">=", x, 0), call("SQRT", x))


def divide(sql: Builder, numerator: Sql, *denominators: Sql) -> Sql:
    return sql.apply("/", numerator, *(call("NULLIF", d, sql.double(0)) for d in denominators))


def power(sql: Builder, base: Sql, exponent: Sql) -> Sql:
    base, exponent = sql.named(base), sql.named(exponent)
    value = call("POWER", base, exponent)
    is_whole = sql.apply("==", call("FLOOR", exponent), exponent)
    size = sql.apply("*", exponent, call("LN", call("NULLIF", call("ABS", base), sql.double(0))))
    is_real = sql.apply("or", sql.apply(">", base, 0), is_whole)
    of_zero = sql.only_if(sql.apply(">=", exponent, 0), value)
    return case([(sql.apply("==", base, 0), of_zero), (is_real, _within_range(sql, size, value))])


def clip(sql: Builder, x: Sql, low: Sql, high: Sql) -> Sql:
    """Null if any is. Engines disagree on what GREATEST makes of a null."""
    x, low, high = map(sql.named, (x, low, high))
    is_known = sql.apply("and", *(sql.apply("==", each, each) for each in (x, low, high)))
    return sql.only_if(is_known, call("LEAST", call("GREATEST", x, low), high))


def softmax(sql: Builder, predictors: Sequence[Sql]) -> list[Sql]:
    """The greatest predictor is taken off each, so that no exponential overflows."""
    greatest = sql.named(call("GREATEST", *predictors))
    odds = [sql.named(exp(sql, sql.apply("-", each, greatest))) for each in predictors]
    total = sql.named(sql.total(odds))
    return [sql.apply("/", each, total) for each in odds]


def _bounded(sql: Builder, x: Sql, bound: float) -> Sql:
    beyond = [(sql.apply("<", x, -bound), -bound), (sql.apply(">", x, bound), bound)]
    return case([(test, sql.double(value)) for test, value in beyond], x)


def _within_range(sql: Builder, logarithm: Sql, value: Sql) -> Sql:
    """A value of size exp(logarithm): zero if it would underflow, and null if overflow."""
    is_tiny, fits = sql.apply("<", logarithm, _UNDERFLOW), sql.apply("<", logarithm, _OVERFLOW)
    return case([(is_tiny, sql.double(0)), (fits, value)])


def _bounded_exp(sql: Builder, x: Sql, bound: float = LARGEST_EXPONENT) -> Sql:
    return call("EXP", _bounded(sql, x, bound))


def _logistic(sql: Builder, predictor: Sql) -> Sql:
    odds = sql.named(_bounded_exp(sql, predictor, -_UNDERFLOW))
    return sql.apply("/", odds, sql.apply("+", 1, odds))


def _normal_distribution(sql: Builder, predictor: Sql) -> Sql:
    """Most engines have no error function. The tail is erfc(z) / 2, where z = |e| / sqrt(2)."""
    distance = call("ABS", _bounded(sql, predictor, _FAR_IN_THE_TAIL))
    z = sql.named(sql.apply("/", distance, math.sqrt(2)))
    t = sql.named(sql.apply("/", sql.apply("-", z, _ERFC_K), sql.apply("+", z, _ERFC_K)))
    decay = call("EXP", sql.apply("-", 0, sql.apply("*", z, z)))
    scaled = sql.apply("*", decay, sql.polynomial(t, _erfc_coefficients()))
    tail = sql.named(sql.apply("/", scaled, sql.polynomial(z, [2, 4])))
    return case([(sql.apply("<", predictor, 0), tail)], sql.apply("-", 1, tail))


@cache
def _erfc_coefficients() -> list[float]:
    def smooth(t: Any) -> Any:
        z = _ERFC_K * (1 + t) / (1 - t)
        return erfcx(z) * (1 + 2 * z)

    chebyshev = np.polynomial.chebyshev
    return chebyshev.cheb2poly(chebyshev.chebinterpolate(smooth, _ERFC_DEGREE)).tolist()


def _extreme_value_distribution(sql: Builder, predictor: Sql) -> Sql:
    hazard = sql.named(_bounded_exp(sql, predictor))
    series = sql.polynomial(hazard, [0, *(-((-1) ** k) / math.factorial(k) for k in range(1, 7))])
    direct = sql.apply("-", 1, exp(sql, sql.apply("-", 0, hazard)))
    return case([(sql.apply("<", hazard, _SMALL_HAZARD), series)], direct)


# By the name of a link, the mean at a linear predictor.
MEANS: dict[str, Callable[[Builder, Sql], Sql]] = {
    "identity": lambda _, predictor: predictor,
    "inverse": lambda sql, predictor: divide(sql, sql.double(1), predictor),
    "log": _bounded_exp,
    "logit": _logistic,
    "probit": _normal_distribution,
    "cloglog": _extreme_value_distribution,
}
