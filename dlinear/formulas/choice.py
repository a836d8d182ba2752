"""The terms that a fit is asked for, by a formula or by a list of columns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from dlinear.errors import DataError
from dlinear.expressions.tree import Call, Column
from dlinear.formulas.formula import Formula, parse_formula
from dlinear.sources.schema import Schema, choose_features
from dlinear.terms.roles import split_by_kind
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
) -> Formula:
    """From the schema alone. A list of columns is the formula that adds them up."""
    taken = [name for name in offsets if name is not None]
    schema.require(taken)
    schema = replace(schema, extras=schema.extras.union(taken))
    if formula is None:
        features = choose_features(schema, features, target or "", weight)
        coded = split_by_kind(schema, features, categorical)[1]
        terms = _with_offsets(Terms.of_columns(features, coded, categorical), offsets)
        return Formula(terms, {}, None, False)
    schema.require(categorical)
    chosen = parse_formula(formula, schema, categorical, reserved=[target, weight])
    schema.require(chosen.terms.all_columns)
    terms = chosen.terms
    for name in set(categorical) - set(terms.coded_columns):
        raise DataError(
            f"{name!r} is in `categorical`, but the formula does not use it as a category. Add it "
            "to the formula, or leave it out."
        )
    expression = terms.response.expression if terms.response else Column(target or "")
    target = terms.target or target
    if target in terms.named or any(each.expression == expression for each in terms.variables):
        raise DataError(f"The target {target!r} is also on the right side. Leave it out there.")
    return replace(chosen, terms=_with_offsets(terms, offsets))


def _with_offsets(terms: Terms, offsets: Offsets) -> Terms:
    offset, columns = terms.offset, (*terms.columns, *filter(None, offsets))
    if name := offsets.offset:
        own = Named(name, Column(name))
        offset = (
            Named(f"{offset.name} + {name}", Call("+", (offset.expression, own.expression)))
            if offset
            else own
        )
    return replace(
        terms, columns=tuple(dict.fromkeys(columns)), offset=offset, exposure=offsets.exposure
    )
