"""Default features that have one level in training, which a model leaves out.

Such a column says nothing, and any other value in it would be an unseen level. The usual one is
the column by which the training rows were chosen, as in where="split == 'train'".
"""

from collections.abc import Collection
from dataclasses import replace

from dlinear.fitting.options import Options
from dlinear.sources.schema import Schema, listing
from dlinear.terms.terms import Terms


def left_out_of(
    terms: Terms,
    with_one_level: Collection[str],
    options: Options,
    schema: Schema,
    target: str | None,
    weight: str | None,
) -> tuple[str, ...]:
    """Those of the columns `with_one_level` that are categories which the user did not name."""
    coded = terms.coded_columns.items() if options.features is None else ()
    single = [name for name, each in coded if name in with_one_level and not each.is_declared]
    has_intercept = options.fit_intercept or options.absorbs
    if not single or (len(single) == len(terms.variables) and not has_intercept):
        return ()
    if options.formula is None:
        return tuple(single)
    # A column is named if the formula still uses it once the dot does not stand for it.
    unlisted = replace(schema, extras=schema.extras.union(single))
    named = options.terms(unlisted, target, weight).terms.columns
    return tuple(name for name in single if name not in named)


def without_columns(terms: Terms, columns: Collection[str]) -> Terms:
    """Without these columns, which are variables as they stand, or any feature that has one."""
    if not columns:
        return terms
    gone = set(columns)
    return replace(
        terms,
        columns=tuple(name for name in terms.columns if name not in gone),
        variables=tuple(each for each in terms.variables if each.name not in gone),
        features=tuple(each for each in terms.features if gone.isdisjoint(each.variables)),
    )


def notes_on(columns: Collection[str]) -> tuple[str, ...]:
    note = f"These columns have one level in training, and are left out: {listing(columns)}."
    return (note,) if columns else ()
