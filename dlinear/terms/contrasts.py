"""Treatment coding: which cells of a feature have no terms, because earlier terms span them.

Call the categories in which a cell is not at the baseline its *departures*. A cell is a reference
if some earlier feature, with the same numbers, has all its departures among its own categories.
That gives R's columns wherever those are independent, and otherwise just enough to span them.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dlinear.terms.terms import Feature, Terms


def with_references(
    terms: Terms, fit_intercept: bool, is_shrunk: Callable[[Feature], bool]
) -> Terms:
    """In a feature that a penalty shrinks, a category has a baseline only if the user asked for
    one. Nor can such a feature stand in for cells of one that is not shrunk.

    A random effect keeps all its cells, as do tags. Cells that are references already stay so.
    """
    if not terms.factors:
        return terms
    # By their numbers: the categories of earlier features, and whether those are shrunk.
    earlier: dict[frozenset[str], set[tuple[frozenset[str], bool]]] = defaultdict(set)
    if fit_intercept:
        earlier[frozenset()].add((frozenset(), False))
    features = []
    for feature in terms.features:
        penalised = is_shrunk(feature)
        if feature.role == "random" or not terms.is_scalar(feature):
            features.append(feature)
            continue
        if terms.is_plain(feature):
            features.append(feature)
            earlier[frozenset(feature.variables)].add((frozenset(), penalised))
            continue
        numbers = frozenset(variable.name for variable in terms.numbers(feature))
        categories = frozenset(feature.variables) - numbers
        shared = {categories & each for each, shrunk in earlier[numbers] if penalised or not shrunk}
        widest = [one for one in shared if not any(one < other for other in shared)]
        references = sorted({*feature.references, *_spanned(terms, feature, widest, penalised)})
        features.append(replace(feature, references=tuple(references)))
        earlier[numbers].add((categories, penalised))
    return terms if tuple(features) == terms.features else replace(terms, features=tuple(features))


def without_named_references(terms: Terms) -> Terms:
    """As in fixest's i(): a category that is only in interactions has no terms at its `ref`."""
    alone = {feature.name for feature in terms.features if len(feature.variables) == 1}
    features = []
    for feature in terms.features:
        references = set(feature.references)
        for row, variable in enumerate(terms.categories(feature)):
            if variable.reference is not None and variable.name not in alone:
                is_named = terms.cells(feature)[row] == variable.baseline
                references.update(np.flatnonzero(is_named).tolist())
        features.append(replace(feature, references=tuple(sorted(references))))
    return replace(terms, features=tuple(features))


def unused_references(terms: Terms) -> list[str]:
    """The categories whose `ref` level lacks terms no more often than their other levels do."""
    is_used: dict[str, bool] = defaultdict(bool)
    for feature in terms.features:
        for row, variable in enumerate(terms.categories(feature)):
            if variable.reference is not None:
                is_named = terms.cells(feature)[row] == variable.baseline
                n_named, n_references = is_named.sum(), len(feature.references)
                n_both = is_named[list(feature.references)].sum()
                is_favoured = n_both * len(is_named) > n_named * n_references
                is_used[variable.name] |= bool(is_favoured or n_both == n_named)
    return [name for name, used in is_used.items() if not used]


def _spanned(
    terms: Terms, feature: Feature, shared: list[frozenset[str]], penalised: bool
) -> tuple[int, ...]:
    categories = terms.categories(feature)
    if not (categories and shared):
        return ()
    cells = terms.cells(feature)
    baselines = [v.baseline if v.has_reference(penalised) else -1 for v in categories]
    departs = cells != np.array(baselines)[:, None]
    masks = [np.array([variable.name in each for variable in categories]) for each in shared]
    is_spanned = np.any([~departs[~inside].any(axis=0) for inside in masks], axis=0)
    if len(masks) == 1 and len(categories) > 1 and not penalised:
        # As with cities within states, a state may lack the baseline city. Its first stands in.
        order = np.argsort(~is_spanned, kind="stable")
        outer = np.vstack([np.zeros_like(order), cells[masks[0]][:, order]])
        is_spanned[order[np.unique(outer, axis=1, return_index=True)[1]]] = True
    return tuple(np.flatnonzero(is_spanned).tolist())
