"""Refusals of data that cannot be fitted, from what a survey shows."""

from dataclasses import replace
from itertools import compress

import numpy as np

from dlinear.errors import DataError
from dlinear.expressions.kinds import Kind
from dlinear.passes.survey import Survey
from dlinear.sources.levels import Level, in_order
from dlinear.sources.schema import Schema
from dlinear.sources.source import Source
from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.summaries.gram import Gram
from dlinear.terms.encoding import Encoding, fills
from dlinear.terms.found import check_case
from dlinear.terms.limits import LevelSpread
from dlinear.terms.terms import Terms

# In standard deviations. A sparse column with such a mean loses eight digits.
_FARTHEST_MEAN = 10_000
# Under this, a column's square leaves the range of float64.
_SMALLEST_VARIANCE = 1e-290


def check_survey(found: Survey, encoding: Encoding, source: Source, fit_intercept: bool) -> None:
    """Refuse a table that has no rows left, or whose numbers would lose their digits."""
    if not found.tally.n_rows:
        raise _no_rows_left(found, encoding, source)
    _check_range(encoding, found.gram)
    if fit_intercept:
        _check_near_zero(encoding, found.gram)


def classes_of(found: Survey, terms: Terms, classify: bool) -> tuple[Level, ...]:
    """Those of the rows that count, sorted."""
    met = found.vocabulary
    classes = [label for label, n in zip(met.classes, found.tally.class_rows, strict=True) if n]
    check_case(met.target, classes, advice="")
    if classify and len(classes) < 2:
        raise DataError(
            f"The target {met.target!r} has only one class, {classes[0]!r}, in the rows that "
            "count. Give data with at least two."
        )
    if LevelSpread.of(found.tally.class_rows[found.tally.class_rows > 0]).is_id:
        raise DataError(
            f"The target {met.target!r} has {len(classes):,} classes, and most rows are alone in "
            "theirs. If it is continuous, use linear regression."
        )
    if len(classes) > 2 and terms.offset:
        raise DataError(
            f"An offset needs two classes, but {met.target!r} has {len(classes)}. Leave it out."
        )
    return in_order(classes)


def check_not_empty(schema: Schema, encoding: Encoding) -> None:
    never_filled = encoding.target, encoding.weight, *encoding.cluster_columns
    for name in encoding.columns:
        is_filled = fills(encoding.missing) and name not in never_filled
        if schema.kind(name) is Kind.EMPTY and not is_filled:
            raise DataError(f"Column {name!r} holds only nulls. Leave it out, or fill it.")


def _no_rows_left(found: Survey, encoding: Encoding, source: Source) -> DataError:
    if not found.n_dropped:
        return DataError(
            f"No rows of {source.name} are left: each has a weight of zero. Check the column "
            f"{encoding.weight!r}."
        )
    return DataError(
        f"No rows of {source.name} are left: {found.n_dropped:,} have a missing value"
        f"{' or no exposure' * bool(encoding.exposure)}, and any others a weight of "
        'zero. Leave out the columns that are mostly missing, or set missing="fill".'
    )


def _check_range(encoding: Encoding, gram: Gram) -> None:
    names = [encoding.weight, *encoding.origins, encoding.target]
    dense, sparse = gram.products.dense, zip(encoding.sparse, gram.sparse, strict=True)

    def is_out(squares: Floats, sums: Floats) -> Bools:
        return ~np.isfinite(squares) | ((squares < _SMALLEST_VARIANCE) & sums.any(axis=1))

    at_fault = [name for name, own in sparse if is_out(own.table[:, 1], own.table).any()]
    for name in (*compress(names, is_out(dense.diagonal(), dense)), *at_fault):
        raise DataError(
            f"The values of column {name!r} are too large or too small to be squared "
            "in float64. Rescale it."
        )


def _check_near_zero(encoding: Encoding, gram: Gram) -> None:
    """Sparse columns are not centred, so their variances lose the digits of their squared means."""
    for (name, size), moments in zip(encoding.sparse.items(), gram.sparse, strict=True):
        own = replace(gram, sparse=(moments,)).of_sparse
        is_far = own.square - own.mean**2 < (own.mean / _FARTHEST_MEAN) ** 2
        for index in np.flatnonzero(is_far & ~own.is_flat) if size else ():
            raise DataError(
                f"Sparse column {index} of {name!r} has a mean of {own.mean[index]:.6g}, which is "
                f"over {_FARTHEST_MEAN:,} times its standard deviation. Sparse columns are not "
                "centred, so the fit would lose its digits. Subtract that mean from the column."
            )
