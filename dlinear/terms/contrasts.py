"""Treatment coding: which cells of a feature have no term, because earlier terms span them."""

from dataclasses import replace

from dlinear.terms.terms import Terms


def with_references(terms: Terms, fit_intercept: bool, penalised: bool) -> Terms:
    """Without an intercept, the levels of the first category take its place."""
    features, is_spanned = [], fit_intercept
    for feature in terms.features:
        references: tuple[int, ...] = ()
        if categories := terms.categories(feature):
            references = (categories[0].baseline,) if is_spanned and not penalised else ()
            is_spanned = True
        features.append(replace(feature, references=references))
    return replace(terms, features=tuple(features))
