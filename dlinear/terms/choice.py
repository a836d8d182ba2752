"""The terms that a fit is asked for, by a formula or by a list of columns."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from dlinear.errors import DataError, OptionError
from dlinear.expressions.kinds import Kind
from dlinear.expressions.tree import Call, Column
from dlinear.sources.schema import Schema, choose_features
from dlinear.terms.formula import Formula, parse_formula
from dlinear.terms.limits import MAX_NUMERIC_COLUMNS
from dlinear.terms.terms import Terms
from dlinear.terms.variables import Named


class Offsets(NamedTuple):
    """Columns that are added to the linear predictor: as it is, and as its logarithm."""

    offset: str | None = None
    exposure: str | None = None


_NO_OFFSETS = Offsets()


def choose_terms(
    schema: Schema,
    formula: str | None,
    features: Sequence[str] | None,
    categorical: Sequence[str],
    target: str | None,
    weight: str | None,
    offsets: Offsets = _NO_OFFSETS,
    cluster: Sequence[str] = (),
    absorb: Sequence[str] = (),
) -> Formula:
    """From the schema alone. A list of columns is the formula that adds them up."""
    absorbed, clusters = effects_in(absorb, schema), tuple(effects_in(cluster, schema))
    check_clusters(clusters)
    taken = [*filter(None, offsets), *chain(*clusters, *absorbed)]
    schema.require(taken)
    schema = replace(schema, extras=schema.extras.union(taken))
    if formula is None:
        features = choose_features(schema, features, target or "", weight)
        coded = _categorical(schema, features, categorical)
        terms = _with_offsets(Terms.of_columns(features, coded, categorical), offsets, schema)
        chosen = Formula(terms, None, False, clusters=clusters)
        return _with_effects(chosen, absorbed, schema, target)
    schema.require(categorical)
    chosen = parse_formula(formula, schema, categorical, reserved=[target, weight])
    schema.require(chosen.terms.all_columns)
    terms = chosen.terms
    for each in filter(None, (*terms.variables, terms.response, terms.offset)):
        schema.check_comparisons(each.expression)
    for name in set(categorical) - set(terms.coded_columns):
        raise DataError(
            f"{name!r} is in `categorical`, but the formula does not use it as a category. Add it "
            "to the formula, or leave it out."
        )
    expression = terms.response.expression if terms.response else Column(target or "")
    target = terms.target or target
    if target in terms.named or any(each.expression == expression for each in terms.variables):
        raise DataError(f"The target {target!r} is also on the right side. Leave it out there.")
    chosen = replace(chosen, terms=_with_offsets(terms, offsets, schema), clusters=clusters)
    return _with_effects(chosen, absorbed, schema, target)


def effects_in(names: Sequence[str], schema: Schema) -> list[tuple[str, ...]]:
    """The columns of each entry of `absorb` or `cluster`. A name may hold any sign itself."""
    return [own for n in names for own in ([(n,)] if n in schema.types else groupings_in(n))]


def groupings_in(text: str) -> list[tuple[str, ...]]:
    """Of "state:year", or of fixest's "~firm + state^year"."""
    added = text.strip().removeprefix("~").split("+")
    return [tuple(dict.fromkeys(map(str.strip, re.split("[:^]", each)))) for each in added]


def check_clusters(clusters: Sequence[Sequence[str]]) -> None:
    if len(clusters) > 2 or len(set(map(frozenset, clusters))) < len(clusters):
        raise OptionError(
            "`cluster` takes one column, or two different ones. Each may also be a combination, "
            "such as 'state:year'."
        )


def _categorical(schema: Schema, features: Sequence[str], declared: Sequence[str]) -> set[str]:
    """The columns that are categories. Refuses too many of the others."""
    schema.require(declared)
    for name in declared:
        if name not in features:
            raise DataError(
                f"{name!r} is declared categorical but is not a feature. Add it to the features."
            )
    coded = {*declared, *schema.dictionaries}
    coded.update(name for name in features if schema.kind(name) is Kind.TEXT)
    numeric = [name for name in features if name not in coded]
    if len(numeric) > MAX_NUMERIC_COLUMNS:
        raise DataError(
            f"There are {len(numeric):,} numeric features, from {numeric[0]!r} to {numeric[-1]!r}; "
            f"the limit is {MAX_NUMERIC_COLUMNS:,}. Choose fewer with `features`."
        )
    return coded


def _with_effects(
    chosen: Formula, more: Sequence[tuple[str, ...]], schema: Schema, target: str | None
) -> Formula:
    """Predictions need the absorbed columns too."""
    effects = {frozenset(each): tuple(dict.fromkeys(each)) for each in (*chosen.absorbed, *more)}
    if not (columns := list(chain(*effects.values()))):
        return chosen
    schema.require(columns)
    if target in columns:
        raise DataError(f"The target {target!r} is also absorbed. Leave it out there.")
    terms = replace(chosen.terms, columns=_joined(chosen.terms.columns, columns, schema))
    return replace(chosen, terms=terms, absorbed=tuple(effects.values()))


def _with_offsets(terms: Terms, offsets: Offsets, schema: Schema) -> Terms:
    offset, columns = terms.offset, _joined(terms.columns, filter(None, offsets), schema)
    if name := offsets.offset:
        own = Named(name, Column(name))
        offset = (
            Named(f"{offset.name} + {name}", Call("+", (offset.expression, own.expression)))
            if offset
            else own
        )
    return replace(terms, columns=columns, offset=offset, exposure=offsets.exposure)


def _joined(columns: Sequence[str], others: Iterable[str], schema: Schema) -> tuple[str, ...]:
    """The others take their places in the table, since an array's columns are known by order."""
    own, rest = set(columns), iter(columns)
    places = filter(own.union(others).__contains__, schema.types)
    return tuple(next(rest) if name in own else name for name in places)
