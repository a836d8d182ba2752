"""Which of a fit's columns are at fault, and why."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from typing import NamedTuple

import numpy as np
from scipy.special import boxcox

from dlinear.errors import ClusterError, DataError
from dlinear.expressions.evaluation import evaluate
from dlinear.expressions.kinds import Kind, kind_of, level_kind
from dlinear.expressions.tree import LEARNT, Call, Column, Expression, columns_of, rewritten
from dlinear.fitting.faults.glance import Glance, Seen, glance
from dlinear.fitting.many_terms.refusals import needing_a_matrix
from dlinear.fitting.options import Options
from dlinear.sources.inputs import Inputs
from dlinear.sources.schema import Schema
from dlinear.sources.source import Source
from dlinear.stats.arrays import Ints
from dlinear.stats.blocks.products import MAX_DENSE_LEVELS
from dlinear.terms.encoding import fills
from dlinear.terms.formula import Formula
from dlinear.terms.found import check_case, check_not_numbers
from dlinear.terms.limits import DROP_OR_POOL, MANY_LEVELS, MAX_LEVELS, LevelSpread
from dlinear.terms.variables import Categorical, Named

# Where only reading could tell how many rows there are, so many are assumed for each one seen.
_UNKNOWN_GROWTH = 100


class FaultKind(Enum):
    """What is wrong with some columns, and what to do about it."""

    CONFLICT = "No single type", "Give them one type, and a name of their own."
    TIME = "Dates or times", "To use them, take their parts in a formula, as in month(column)."
    NESTED = "Nested values", "To use them, derive numbers or categories from them."
    EMPTY = "Only nulls", "Leave them out."
    TEXT = "Text, where numbers are needed", "Convert them."
    INFINITE = "Infinities", "To use them, replace those with numbers or nulls."
    ID = "Ids or free text", DROP_OR_POOL
    NUMBERS = "Text that mostly holds numbers", "To use them, convert them."
    CASE = "Levels that differ only by case", "To use them, spell those one way."
    UNUSABLE = "Values that cannot be used", "To see why, fit with only one of them."
    MISSING = "Missing values", "Fill those in, or skip their rows."


class Use(NamedTuple):
    """A value that the fit reads.

    is_level: whether it is read as levels, and not as numbers.
    is_checked: whether those are refused if they look like ids or numbers.
    can_fill: whether a missing one can be filled in.
    """

    expression: Expression
    is_level: bool
    is_checked: bool = False
    can_fill: bool = False


class Faults(NamedTuple):
    """causes: by the name of a column, or of an expression in the formula.
    fillable: those whose missing values can be filled in, as a target's cannot.
    crowded: real categories with so many levels that the fit may need a penalty.
    """

    causes: dict[str, FaultKind]
    fillable: set[str]
    crowded: list[str]
    glance: Glance

    @property
    def to_correct(self) -> list[str]:
        """Those that no setting of `missing` would let the fit use."""
        return [name for name, cause in self.causes.items() if cause is not FaultKind.MISSING]


def find_faults(inputs: Inputs, options: Options, chosen: Formula, refusal: str) -> Faults:
    """`refusal` is the fit's own message, which may be about rows that are not looked at here."""
    schema, uses = inputs.source.schema, _uses(inputs, options, chosen)
    said = {name: _in_message(name, refusal) for name in uses}
    # A column with gaps may have worse faults too, so it is still looked at.
    worst = {name: cause for name, cause in said.items() if cause is not FaultKind.MISSING}
    certain = {name: _in_schema(use, schema) or worst.get(name) for name, use in uses.items()}
    found = _glance(inputs.source, {name: uses[name] for name in uses if not certain[name]})
    variables = chosen.terms.categorical_variables
    counts = {name: seen.levels for name, seen in found.seen.items() if name in variables}
    spreads = {name: _spread(each.rows, found) for name, each in counts.items() if each}
    causes = {}
    for name, use in uses.items():
        cause = (
            certain[name]
            or _in_rows(name, use, spreads.get(name), found, schema)
            or said[name]
            or _with_gaps(name, use, found, schema)
        )
        if cause and not _is_allowed(cause, use, options.missing):
            causes[name] = cause
    faults = Faults(causes, {name for name in uses if uses[name].can_fill}, [], found)
    # A variable that asks a question is pooled, or put in bins.
    kept = [n for n in spreads if not (n in faults.to_correct or variables[n].question)]
    groups = {name for f in chosen.terms.features if f.role == "random" for name in f.variables}
    kept = [name for name in kept if name not in groups]  # their penalty allows many levels
    for name in _too_many_levels({name: spreads[name] for name in kept}, options):
        if uses[name].is_checked and spreads[name].is_free_text:
            causes[name] = FaultKind.ID
        else:
            faults.crowded.append(name)
    return faults


def _glance(source: Source, uses: Mapping[str, Use]) -> Glance:
    numeric = {name: use.expression for name, use in uses.items() if not use.is_level}
    coded = {name: use.expression for name, use in uses.items() if use.is_level}
    with suppress(DataError, ClusterError, OSError):  # a second failure must not hide the first
        return glance(source, numeric, coded)
    return Glance()


def _uses(inputs: Inputs, options: Options, chosen: Formula) -> dict[str, Use]:
    terms, uses = chosen.terms, {}
    for variable in terms.variables:
        if not variable.is_scalar:  # its faults are known only from the fit's own message
            uses[variable.name] = Use(Call("isnull", (variable.expression,)), False, can_fill=True)
            continue
        expression = _unlearnt(variable.expression)
        is_level = isinstance(variable, Categorical) and expression == variable.expression
        is_checked = isinstance(variable, Categorical) and not variable.is_declared
        uses[variable.name] = Use(expression, is_level, is_checked and not variable.question, True)
    for effects, can_fill in ((chosen.absorbed, True), (chosen.clusters, False)):
        for name in (name for effect in effects for name in effect):
            uses.setdefault(name, Use(Column(name), is_level=True, can_fill=can_fill))
    target = terms.response or Named(inputs.target, Column(inputs.target))
    others = [Named(name, Column(name)) for name in (inputs.weight, terms.exposure) if name]
    for each in filter(None, [target, terms.offset, *others]):
        expression = _unlearnt(each.expression)
        is_class = each is target and options.classifies and expression == each.expression
        uses[each.name] = Use(expression, is_class)
    return uses


def _unlearnt(expression: Expression) -> Expression:
    """With x for scale(x) and qcut(x, 4), which have no values until they have learnt."""
    return rewritten(expression, lambda c: c.arguments[0] if c.function in LEARNT else c)


def _is_allowed(cause: FaultKind, use: Use, missing: str) -> bool:
    if cause is FaultKind.EMPTY:
        return fills(missing) and use.can_fill
    return cause is FaultKind.MISSING and missing != "error"


def _with_gaps(name: str, use: Use, found: Glance, schema: Schema) -> FaultKind | None:
    in_footers = isinstance(use.expression, Column) and use.expression.column in schema.gaps
    in_rows = found.seen.get(name, Seen()).n_present < found.n_rows
    return FaultKind.MISSING if in_footers or in_rows else None


def _in_schema(use: Use, schema: Schema) -> FaultKind | None:
    columns = columns_of([use.expression])
    if not schema.conflicts.keys().isdisjoint(columns):
        return FaultKind.CONFLICT
    try:
        dtype = evaluate(use.expression, schema.no_rows(columns)).type
    except DataError:
        return FaultKind.UNUSABLE
    causes = {Kind.NESTED: FaultKind.NESTED, Kind.EMPTY: FaultKind.EMPTY}
    if use.is_level:
        return causes.get(level_kind(dtype))
    return (causes | {Kind.TIME: FaultKind.TIME, Kind.TEXT: FaultKind.TEXT}).get(kind_of(dtype))


def _in_rows(
    name: str, use: Use, spread: LevelSpread | None, found: Glance, schema: Schema
) -> FaultKind | None:
    """In the order of the fit's own checks."""
    seen = found.seen.get(name, Seen())
    if seen.is_infinite or seen.is_unusable:
        return FaultKind.INFINITE if seen.is_infinite else FaultKind.UNUSABLE
    if found.n_rows and found.is_whole and not seen.n_present:
        return FaultKind.EMPTY
    if not (use.is_checked and spread and (counts := seen.levels)):
        return None
    if name not in schema.dictionaries and _refuses(
        check_not_numbers, name, counts.levels, counts.rows
    ):
        return FaultKind.NUMBERS
    if spread.is_id or spread.n_levels > MAX_LEVELS:
        return FaultKind.ID
    return FaultKind.CASE if _refuses(check_case, name, counts.levels) else None


def _refuses(check: Callable[..., None], *arguments: object) -> bool:
    with suppress(DataError):
        check(*arguments)
        return False
    return True


def _spread(rows: Ints, found: Glance) -> LevelSpread:
    """What all the rows are expected to hold. In a few rows, any large category looks like an id.

    Let f(k) levels be seen k times. If the levels' rates are gamma distributed, the ratios
    r(k) = (k + 1) f(k + 1) / f(k) rise by a constant q: 0 for equal rates, and 1 for the long tail
    of free text. After g times as many rows again, a row then has a new level with the chance
    f(1) / n (1 + q g)^(-r(1) / q). The number of new levels is the integral of that.
    """
    seen = LevelSpread.of(rows)
    f1, f2, f3 = (int(np.count_nonzero(rows == k)) for k in (1, 2, 3))
    if found.is_whole or not f1:
        return seen
    g = found.n_all / found.n_rows - 1 if found.n_all else _UNKNOWN_GROWTH
    r = 2 * f2 / f1
    q = np.clip(3 * f3 / max(f2, 1) - r, 1e-6, 1)
    n_new, n_single = f1 * boxcox(1 + q * g, 1 - r / q) / q, f1 * (1 + g) * (1 + q * g) ** (-r / q)
    return LevelSpread(seen.n_levels + n_new, n_single, seen.n_rows * (1 + g))


def _too_many_levels(spreads: Mapping[str, LevelSpread], options: Options) -> Iterator[str]:
    """The largest categories, until the levels of the rest fit in a dense matrix. None if this fit
    can do without one."""
    if (options.is_quadratic or options.alpha or options.cv) and not any(needing_a_matrix(options)):
        return
    n_levels = sum(each.n_levels for each in spreads.values())
    for name in sorted(spreads, key=lambda n: (spreads[n].is_free_text, spreads[n]), reverse=True):
        if n_levels > MAX_DENSE_LEVELS and spreads[name].n_levels > MANY_LEVELS:
            n_levels -= spreads[name].n_levels
            yield name


def _in_message(name: str, refusal: str) -> FaultKind | None:
    """The cause that the fit gave, if it was for this column."""
    reason = refusal.partition(f"Column {name!r} ")[2]
    signs = {
        'missing="drop"': FaultKind.MISSING,
        "an infinity": FaultKind.INFINITE,
        "distinct values": FaultKind.ID,
        "mostly holds numbers": FaultKind.NUMBERS,
        "only by case": FaultKind.CASE,
        "leave it out": FaultKind.UNUSABLE,
    }
    return next((cause for sign, cause in signs.items() if sign in reason), None)
