"""What drift compares of a column of vectors or tags, which has no deciles or levels of its own."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from dlinear.model.scoring.scorer import Scorer
from dlinear.sources.coder import UNSEEN, Coder, KnownLevels
from dlinear.sources.vectors import TagLists, as_matrix, as_sparse, has_infinity, is_null
from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.dense import DenseColumns
from dlinear.stats.blocks.sparse import rows_with
from dlinear.terms.variables import Variable
from dlinear.terms.vectors import SparseVector, Tags, Vector

# Gives a value for each row of the raw column.
Measure: TypeAlias = Callable[[pa.Array], pa.Array]

_MOST_PREDICTORS = 5
_ORIGIN = "the rows"


def measures(variable: Variable, scorer: Scorer) -> Iterator[tuple[Measure, bool]]:
    """Each with whether it gives levels.

    Of a vector: its length, which shows a change of scale, and its part of the first few linear
    predictors, which shows a change of meaning. Of tags: their number, and whether any is new.
    """
    if isinstance(variable, Tags):
        yield _n_tags, False
        yield partial(_is_new, variable), True
        return
    assert isinstance(variable, Vector | SparseVector)
    terms = scorer.derivation.terms
    spans = terms.placement(scorer.encoding.spared).spans
    first = spans[variable.part_names()[0] if isinstance(variable, Vector) else variable.name].start
    yield partial(_product, variable, None), False
    for own in scorer.coefficients[first : first + variable.size, :_MOST_PREDICTORS].T:
        yield partial(_product, variable, own.copy()), False


def without_infinities(vectors: pa.Array) -> pa.Array:
    """With a null for each vector that has one."""
    is_bad = has_infinity(vectors)
    return vectors.take(pa.array(np.arange(len(vectors)), mask=is_bad)) if is_bad.any() else vectors


def _product(variable: Vector | SparseVector, other: Floats | None, array: pa.Array) -> pa.Array:
    """With `other`, or else with itself."""
    if isinstance(variable, Vector):
        rows = as_matrix(variable.name, array, variable.size, _ORIGIN)
        if other is None:
            return pa.array(_rounded(np.einsum("ij,ij->i", rows, rows, dtype=float)))
        return pa.array(DenseColumns.of_rows(rows).times_vector(np.append(0.0, other)))
    part, is_missing = as_sparse(variable.name, array, variable.size, _ORIGIN)
    values = _rounded(part.matrix.power(2).sum(axis=1)) if other is None else part.times(other)
    return pa.array(np.where(is_missing, np.nan, values))


def _rounded(squares: Floats) -> Floats:
    """To about two digits, so that vectors of unit length do not differ by their rounding."""
    with np.errstate(divide="ignore"):
        return np.exp2(np.round(32 * np.log2(squares)) / 32)


def _n_tags(array: pa.Array) -> pa.Array:
    lists = TagLists.of(array, missing_is_tag=False)
    return pa.array(np.where(lists.is_missing, np.nan, np.diff(lists.starts)))


def _is_new(variable: Tags, array: pa.Array) -> pa.Array:
    lists = TagLists.of(array, missing_is_tag=False)
    codes = Coder(variable.name, KnownLevels(variable.levels)).codes(lists.tags)
    return pa.array(rows_with(codes == UNSEEN, lists.starts), mask=is_null(array))
