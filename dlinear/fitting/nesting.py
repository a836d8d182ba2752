"""Fitting crossed categories, as in a * b, by their cells alone.

Under treatment coding only the few rows of the reference cells determine the main effects, which
gradients take hundreds of passes to find. A coefficient for every cell, and none for the main
effects, gives the same predictions from orthogonal columns. The result is then recoded.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import lsqr

from dlinear.stats.arrays import Bools, Floats, Ints
from dlinear.terms.terms import Feature, Terms


class Nest(NamedTuple):
    """An interaction's cells, and its margins: the coarser features that those cells span.

    cells: (cells,), their design columns. references: the positions of those that are no terms.
    margins: (margins, cells), the design column of the term that a cell has in each; else -1.
    has_constant: whether the first margin is the intercept, or the number that the cells multiply.
    """

    cells: Ints
    references: Ints
    margins: Ints
    has_constant: bool

    def by_cells(self, is_free: Bools) -> Bools:
        """(columns,): from the terms, the columns that are fitted in their place."""
        is_free, margins = is_free.copy(), self.margins[int(self.has_constant) :]
        is_free[margins[margins >= 0]] = False
        is_free[self.cells[self.references[int(self.has_constant) :]]] = True
        return is_free

    def recoded(self, coefficients: Floats) -> Floats:
        """(columns, predictors): the same predictors, with the references' part in the margins."""
        spread, coefficients = self._spread(len(coefficients)), coefficients.copy()
        for own in coefficients.T:
            wanted = own[self.cells[self.references]]
            moved = lsqr(spread[self.references], wanted, atol=0, btol=0, conlim=0)[0]
            own += moved
            own[self.cells] -= spread @ moved
        return coefficients

    def cancelling(self, amounts: Floats) -> Floats:
        """(columns, 1): the margins' `amounts`, and coefficients of the cells that cancel them."""
        is_margin = np.isin(np.arange(len(amounts)), self.margins)
        coefficients = amounts * is_margin[:, None]
        coefficients[self.cells] = -(self._spread(len(amounts)) @ amounts)
        return coefficients

    def _spread(self, n_columns: int) -> csr_array:
        """(cells, columns): the margins' terms that each cell has."""
        margin, cell = np.nonzero(self.margins >= 0)
        entries = np.ones(len(cell)), (cell, self.margins[margin, cell])
        return csr_array(entries, (len(self.cells), n_columns))


def nests_of(terms: Terms, spans: Mapping[str, slice], has_intercept: bool) -> Iterator[Nest]:
    """`terms` have their references. spans: as in `Placement`."""
    by_numbers: dict[frozenset[str], dict[frozenset[str], Feature]] = defaultdict(dict)
    for feature in [Feature(())] * has_intercept + list(terms.features):
        categories = frozenset(each.name for each in terms.categories(feature))
        by_numbers[frozenset(feature.variables) - categories][categories] = feature
    for features in by_numbers.values():
        for own, feature in features.items():
            margins = [features[each] for each in sorted(features, key=len) if each < own]
            is_finest = not any(own < other for other in features)
            # Otherwise a feature that is no margin stands in for some of its references.
            is_closed = all(own & other in features for other in features)
            if len(own) > 1 and margins and is_finest and is_closed:
                yield from _nests(terms, feature, margins, spans)


def _nests(
    terms: Terms, feature: Feature, margins: list[Feature], spans: Mapping[str, slice]
) -> Iterator[Nest]:
    """One for each of the feature's numeric columns, or a single one if it has none."""
    places = np.array([_places(terms, feature, margin) for margin in margins])
    is_term = [~np.isin(own, each.references) for own, each in zip(places, margins, strict=True)]
    of_margins = [_starts(terms, margin, spans) for margin in margins]
    for number, start in _starts(terms, feature, spans).items():
        columns = places + np.array([starts[number] for starts in of_margins])[:, None]
        yield Nest(
            start + np.arange(terms.n_cells(feature)),
            np.array(feature.references, np.int64),
            np.where(is_term, columns, -1),
            has_constant=not terms.categories(margins[0]),
        )


def _places(terms: Terms, feature: Feature, margin: Feature) -> Ints:
    """For each of the feature's cells, the margin's cell in which it lies."""
    names = [each.name for each in terms.categories(feature)]
    rows = [names.index(each.name) for each in terms.categories(margin)]
    if not rows:
        return np.zeros(terms.n_cells(feature), np.int64)
    both, n_cells = (terms.cells(margin), terms.cells(feature)[rows]), terms.n_cells(margin)
    _, first, kinds = np.unique(np.hstack(both), return_index=True, return_inverse=True, axis=1)
    return first[kinds.ravel()[n_cells:]]


def _starts(terms: Terms, feature: Feature, spans: Mapping[str, slice]) -> dict[frozenset, int]:
    """By the numeric column that multiplies its cells, the design column of its first cell."""
    products = terms.products(feature)
    starts = [spans[name].start for name in terms.factors_of(feature) or products] or [0]
    return dict(zip(map(frozenset, products.values() or [()]), starts, strict=True))
