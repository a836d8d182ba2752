"""The terms that a fit is asked for, by a formula or by a list of columns."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from dlinear.errors import DataError, OptionError
from dlinear.expressions.tree import Column, columns_of
from dlinear.sources.schema import Schema, choose_features
from dlinear.terms.formula import Formula, parse_formula, sum_of
from dlinear.terms.limits import MAX_NUMERIC_COLUMNS
from dlinear.terms.terms import Feature, Terms, plain_variable
from dlinear.terms.variables import Named


class Offsets(NamedTuple):
    """Columns that are added to the linear predictor: as it is, and as its logarithm."""

    offset: str | None = None
    exposure: str | None = None


def choose_terms(
    schema: Schema,
    formula: str | None,
    features: Sequence[str] | None,
    exclude: Sequence[str],
    categorical: Sequence[str],
    target: str | None,
    weight: str | None,
    offsets: Offsets,
    cluster: Sequence[str],
    absorb: Sequence[str],
) -> Formula:
    """From the schema alone. A list of columns is the formula that adds them up."""
    absorbed, clusters = effects_in(absorb, schema), tuple(effects_in(cluster, schema))
    check_clusters(clusters)
    taken = [*filter(None, offsets), *chain(*clusters, *absorbed)]
    schema.require([*taken, *categorical])
    # A column that cannot be read may still be left out.
    schema.require(name for name in exclude if name not in schema.types)
    schema = replace(schema, extras=schema.extras.union(taken, exclude))
    if formula is None:
        features = choose_features(schema, features, target or "", weight)
        chosen = Formula(_of_columns(schema, features, categorical), None, False)
    else:
        chosen = parse_formula(formula, schema, categorical, reserved=[target, weight])
        _check_formula(chosen.terms, schema, categorical, target)
    terms, target = chosen.terms, chosen.terms.target or target
    effects = {frozenset(own): tuple(dict.fromkeys(own)) for own in (*chosen.absorbed, *absorbed)}
    ids = list(chain(*effects.values()))
    schema.require(ids)
    if target in ids:
        raise DataError(f"The target {target!r} is also absorbed. Leave it out there.")
    # Predictions need the offsets and the absorbed columns too.
    columns = _joined(terms.columns, [*filter(None, offsets), *ids], schema)
    named = Named(offsets.offset, Column(offsets.offset)) if offsets.offset else None
    offset = sum_of([each for each in (terms.offset, named) if each])
    terms = replace(terms, columns=columns, offset=offset, exposure=offsets.exposure)
    return replace(chosen, terms=terms, absorbed=tuple(effects.values()), clusters=clusters)


def effects_in(names: Sequence[str], schema: Schema) -> list[tuple[str, ...]]:
    """The columns of each entry of `absorb` or `cluster`. A name may hold any sign itself."""
    return [own for n in names for own in ([(n,)] if n in schema.types else combinations_in(n))]


def combinations_in(text: str) -> list[tuple[str, ...]]:
    """Of "state:year", or of fixest's "~firm + state^year"."""
    added = text.strip().removeprefix("~").split("+")
    return [tuple(dict.fromkeys(map(str.strip, re.split("[:^]", each)))) for each in added]


def check_clusters(clusters: Sequence[Sequence[str]]) -> None:
    if len(clusters) > 2 or len(set(map(frozenset, clusters))) < len(clusters):
        raise OptionError(
            "`cluster` takes one column, or two different ones. Each may also be a combination, "
            "such as 'state:year'."
        )


def _of_columns(schema: Schema, names: Sequence[str], categorical: Sequence[str]) -> Terms:
    """Each column as a feature of its own."""
    for name in categorical:
        if name not in names:
            raise DataError(
                f"{name!r} is declared categorical but is not a feature. Add it to the features."
            )
    declared = set(categorical)
    variables = tuple(plain_variable(name, Column(name), schema, declared) for name in names)
    terms = Terms(tuple(names), variables, tuple(Feature((name,)) for name in names))
    if len(numeric := terms.numeric) > MAX_NUMERIC_COLUMNS:
        raise DataError(
            f"There are {len(numeric):,} numeric features, from {numeric[0]!r} to {numeric[-1]!r}; "
            f"the limit is {MAX_NUMERIC_COLUMNS:,}. Choose fewer with `features`."
        )
    return terms


def _check_formula(
    terms: Terms, schema: Schema, categorical: Sequence[str], target: str | None
) -> None:
    schema.require(terms.all_columns)
    for each in terms.both_sides:
        schema.check_comparisons(each.expression)
    tags = columns_of(each.expression for each in terms.sparse.values())
    for name in set(categorical).difference(terms.coded_columns, tags):
        raise DataError(
            f"{name!r} is in `categorical`, but the formula does not use it as a category. Add it "
            "to the formula, or leave it out."
        )
    left = terms.response or Named(target or "", Column(target or ""))
    if any(v.name == left.name or v.expression == left.expression for v in terms.variables):
        raise DataError(f"The target {left.name!r} is also on the right side. Leave it out there.")


def _joined(columns: Sequence[str], others: Iterable[str], schema: Schema) -> tuple[str, ...]:
    """The others take their places in the table, since an array's columns are known by order."""
    own, rest = set(columns), iter(columns)
    places = filter(own.union(others).__contains__, schema.types)
    return tuple(next(rest) if name in own else name for name in places)
