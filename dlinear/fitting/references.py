"""References that only the data shows an interaction to need.

In the event study `treated:C(t, ref=2) | unit + t`, the periods' terms add up to `treated`, which
the units' effects span. The formula does not say so, and `terms/contrasts.py` keeps every period.
Here a cell at a baseline loses its terms if the other terms span them, which changes no prediction.
Beside absorbed effects, a `ref` that only interactions have loses its terms in any case.
"""

from dataclasses import replace

import numpy as np

from dlinear.fitting.absorbed.panel import Panel
from dlinear.fitting.absorbed.within import Within
from dlinear.fitting.design import Design
from dlinear.fitting.many_terms.preconditioners import eliminated
from dlinear.solvers.rank import spanned_by_earlier, unexplained
from dlinear.stats.arrays import Floats, Ints
from dlinear.terms.contrasts import without_named_references
from dlinear.terms.terms import Feature, Terms

# A column is spanned if the others leave no more than this share of its squares.
_SPANNED = 1e-11
# A slope of which other features leave less, as with a large offset, is too inexact to judge.
_TOO_LITTLE_LEFT = 1e-8


def with_needed_references(design: Design) -> Design:
    """For interactions that have a `ref`, and for all of them beside absorbed effects."""
    options = design.options
    if design.penalty or not design.gram.products.by_level:
        return design
    if options.absorbs:
        design = replace(design, terms=without_named_references(design.terms))
    terms = design.fitted_terms
    candidates = {
        index: cells
        for index, feature in enumerate(terms.features)
        if len(feature.variables) > 1
        and (options.absorbs or any(v.reference is not None for v in terms.categories(feature)))
        and len(cells := _baseline_cells(terms, feature))
    }
    if not candidates:
        return design
    (held, gram, scale), placement = _cross_products(design), terms.placement()
    in_use = np.intersect1d(placement.columns, held[scale > 0])

    def left_by(given: Ints, columns: Ints) -> Floats:
        return unexplained(gram, scale, held.searchsorted(given), held.searchsorted(columns))

    features = list(design.terms.features)
    for index, cells in reversed(candidates.items()):
        starts = [placement.spans[name].start for name in terms.factors_of(features[index])]
        columns = np.add.outer(cells, starts)  # (cells, numbers)
        is_judged = np.asarray(np.isin(columns, in_use).all(axis=1))
        if terms.numbers(features[index]):
            others = np.setdiff1d(in_use, placement.columns[placement.features[index]])
            left = left_by(others, columns[is_judged].ravel()).diagonal()
            is_judged[is_judged] = (left > _TOO_LITTLE_LEFT).reshape(-1, len(starts)).all(axis=1)
        cells, columns = cells[is_judged], columns[is_judged]
        left = left_by(np.setdiff1d(in_use, columns), columns.ravel())
        is_spanned = spanned_by_earlier(left, _SPANNED).reshape(columns.shape).all(axis=1)
        in_use = np.setdiff1d(in_use, columns[is_spanned])
        references = sorted({*features[index].references, *cells[is_spanned].tolist()})
        features[index] = replace(features[index], references=tuple(references))
    return replace(design, terms=replace(design.terms, features=tuple(features)))


def _baseline_cells(terms: Terms, feature: Feature) -> Ints:
    """Those that have terms and some level at its baseline. The most such levels come last."""
    baselines = np.array([variable.baseline for variable in terms.categories(feature)])
    counts = (terms.cells(feature) == baselines[:, None]).sum(axis=0)
    counts[list(feature.references)] = 0
    order = np.argsort(counts, kind="stable")
    return order[counts[order] > 0]


def _cross_products(design: Design) -> tuple[Ints, Floats, Floats]:
    """Some design columns, in order; the products of what any absorbed effects or eliminated levels
    leave of them; and each one's own norm, which is zero if it is not fitted."""
    if effects := design.survey.effects:
        within = Within.by_subtraction(Panel(design, effects.total()))
        scale = np.sqrt(within.squares[:-1])
        return np.arange(len(scale)), within.products[:-1, :-1], scale
    coordinates = design.coordinates()
    if not design.survey.is_dense:
        is_term = np.zeros(len(coordinates.used), bool)
        is_term[design.fitted_terms.placement().columns] = True
        is_term[0] = design.fit_intercept
        coordinates = replace(coordinates, free=(is_term & ~coordinates.constant)[:, None])
        elimination = eliminated(design, coordinates)
        assert elimination
        schur = elimination.schur
        return schur.matrix.others, schur.reduced, schur.norms
    gram = design.gram.about(np.append(coordinates.shift, 0.0)).split()[0]
    scale = np.sqrt(gram.diagonal()) * ~coordinates.constant
    scale[0] *= design.fit_intercept
    return np.arange(len(scale)), gram, scale
