"""The terms that a fit is asked for, by a formula or by a list of columns."""

from collections.abc import Sequence

from dlinear.errors import DataError
from dlinear.expressions.tree import Column
from dlinear.formulas.formula import Formula, parse_formula
from dlinear.sources.schema import Schema, choose_features
from dlinear.terms.roles import split_by_kind
from dlinear.terms.terms import Terms


def choose_terms(
    schema: Schema,
    formula: str | None,
    features: Sequence[str] | None,
    categorical: Sequence[str],
    target: str | None,
    weight: str | None,
) -> Formula:
    """From the schema alone. A list of columns is the formula that adds them up."""
    if formula is None:
        features = choose_features(schema, features, target or "", weight)
        coded = split_by_kind(schema, features, categorical)[1]
        return Formula(Terms.of_columns(features, coded, categorical), {}, None, False)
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
    return chosen
