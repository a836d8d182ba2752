"""Default features that have one level in training, which a model leaves out.

Such a column says nothing, and any other value in it would be an unseen level. The usual one is
the column by which the training rows were chosen, as in where="split == 'train'".
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import compress

from dlinear.expressions.tree import Column
from dlinear.fitting.learning import ask
from dlinear.fitting.options import Options
from dlinear.sources.schema import Schema
from dlinear.sources.source import Source
from dlinear.terms.questions import AskLevels
from dlinear.terms.terms import Terms


def left_out_of(
    terms: Terms,
    with_one_level: Collection[str],
    options: Options,
    schema: Schema,
    target: str | None,
    weight: str | None,
) -> tuple[str, ...]:
    """Those of the columns `with_one_level` that are categories which the user did not name, and
    without which the terms span as much as before."""
    coded = terms.coded_columns.items() if options.features is None else ()
    single = [name for name, each in coded if name in with_one_level and not each.is_declared]
    if single and options.formula is not None:
        # A column is named if the formula still uses it once the dot does not stand for it.
        unlisted = replace(schema, extras=schema.extras.union(single))
        named = options.terms(unlisted, target, weight).terms.columns
        single = [name for name in single if name not in named]
    left_out: tuple[str, ...] = ()
    for name in reversed(single):
        if _adds_nothing(name, terms, options.fit_intercept or options.absorbs):
            terms, left_out = without_columns(terms, [name]), (name, *left_out)
    return left_out


def _adds_nothing(column: str, terms: Terms, has_intercept: bool) -> bool:
    """A column of ones adds nothing to a feature. What is left of that feature is spanned by any
    other that has the same numbers, and at least its categories."""
    others: list[tuple[set[str], set[str]]] = [(set(), set())] if has_intercept else []
    own: list[tuple[set[str], set[str]]] = []
    for feature in terms.features:
        numbers = {variable.name for variable in terms.numbers(feature)}
        variables = set(feature.variables)
        (own if column in variables else others).append((numbers, variables - {column}))
    return all(any(a == b and ours <= theirs for b, theirs in others) for a, ours in own)


def dropping_rows(columns: Sequence[str], source: Source, weight: str | None) -> list[str]:
    """Which of the columns a survey must do without, because they have nulls. Takes a pass.

    Those with the fewest levels in all the rows go first: their nulls may hide another's levels.
    """
    questions = tuple(AskLevels(name, Column(name)) for name in columns)
    answers = ask(questions, source, weight, missing="fill")  # so that null is a level
    met = {own.name: list(compress(own.levels, own.rows)) for own in answers}
    sizes = {name: len(levels) for name, levels in met.items() if None in levels}
    return [name for name, size in sizes.items() if size == min(sizes.values())]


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
