"""Which columns are features, and of what kind. Refuses all that the schema alone shows wrong."""

from collections.abc import Sequence

from dlinear.errors import DataError
from dlinear.expressions.kinds import Kind, level_kind
from dlinear.sources.levels import check_same_kind
from dlinear.sources.schema import Schema
from dlinear.terms.encoding import Encoding, missing_values
from dlinear.terms.limits import MAX_NUMERIC_COLUMNS


def split_by_kind(
    schema: Schema, features: Sequence[str], declared: Sequence[str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The numeric features and the categorical ones."""
    schema.require(declared)
    for name in declared:
        if name not in features:
            raise DataError(
                f"{name!r} is declared categorical but is not a feature. Add it to the features."
            )
    coded = {*declared, *schema.dictionaries}
    coded.update(name for name in features if schema.kind(name) is Kind.TEXT)
    numeric = tuple(name for name in features if name not in coded)
    if len(numeric) > MAX_NUMERIC_COLUMNS:
        raise DataError(
            f"There are {len(numeric):,} numeric features, from {numeric[0]!r} to {numeric[-1]!r}; "
            f"the limit is {MAX_NUMERIC_COLUMNS:,}. Choose fewer with `features`."
        )
    return numeric, tuple(name for name in features if name in coded)


def check_columns(schema: Schema, encoding: Encoding) -> None:
    schema.require(encoding.columns)
    coded = set(encoding.coded_columns)
    known = dict(zip(encoding.categorical, encoding.levels or (), strict=False))

    def kind_in_use(name: str) -> Kind:
        return level_kind(schema.types[name]) if name in coded else schema.kind(name)

    for name in encoding.columns:
        kind = kind_in_use(name)
        is_feature = name not in (encoding.target, encoding.weight)
        is_level = name in coded and name != encoding.target
        if kind is Kind.NESTED or (kind is Kind.TIME and not is_level):
            advice = ", or leave it out with `features`" if is_feature else ""
            raise DataError(
                f"Column {name!r} holds {kind} ({schema.types[name]}), which a model cannot use. "
                f"Derive numbers or categories from it{advice}."
            )
        if kind is Kind.TEXT and name not in coded:
            advice = ", or use logistic regression for labels" if name == encoding.target else ""
            raise DataError(
                f"Column {name!r} holds text, where numbers are needed. Convert it{advice}. In a "
                "CSV file, check the `decimal` mark and the spellings in `nulls`."
            )
        if encoding.missing == "error" and name in schema.gaps:
            raise missing_values(
                name,
                schema.gaps[name],
                can_fill=is_feature and name not in encoding.cluster_columns,
            )
    for name, levels in known.items():
        check_same_kind(name, kind_in_use(name), levels)
