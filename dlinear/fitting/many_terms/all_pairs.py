"""The whole of X'WX, for a model of many levels that gradients alone cannot fit."""

from collections import Counter
from dataclasses import replace
from functools import partial

from dlinear.errors import DataError
from dlinear.fitting.design import Design
from dlinear.sources.schema import listing
from dlinear.stats.blocks.products import MAX_DENSE_LEVELS, HessianForm
from dlinear.stats.summaries.folds import FoldGrams
from dlinear.stats.summaries.gram import Gram
from dlinear.terms.limits import pooling_advice

# The levels of all the factors, times the numeric columns.
MAX_BORDER_CELLS = 2**26


def with_all_pairs(design: Design) -> Design:
    """The design with all of X'WX, if the model needs it. That takes a pass if the survey had no
    room for it."""
    if not design.penalty.needs_matrix or design.survey.form is not HessianForm.PRODUCTS:
        return design
    _check_size(design)
    design = replace(design, has_all_pairs=True)
    summarise = partial(Gram.of_block, less_offset=design.encoding.family is None)
    gram = design.rows.summarise("pairs of levels", design.gram.shift[:-1], summarise)
    return replace(design, survey=design.survey.with_parts(grams=FoldGrams((gram,))))


def too_nearly_dependent(design: Design) -> DataError:
    return DataError(
        f"The terms are too nearly dependent to fit {listing(design.penalty.by_feature)} among so "
        "many levels. Centre the numbers that have slopes by level, and leave out terms that "
        "repeat others."
    )


def _check_size(design: Design) -> None:
    terms, sizes = design.terms, Counter[str]()
    for feature in filter(terms.categories, terms.features):
        name = ":".join(each.name for each in terms.categories(feature))
        sizes[name] += terms.n_cells(feature) * terms.width(feature)
    (widest, _), *others = sizes.most_common()
    start = f"With {listing(design.penalty.by_feature)}, "
    if (n_others := sum(size for _, size in others)) > MAX_DENSE_LEVELS:
        raise DataError(
            f"{start}only one category can have many levels. Beside {widest!r} there are "
            f"{n_others:,}, and the limit is {MAX_DENSE_LEVELS:,}. {pooling_advice(dict(others))}"
        )
    n_levels, n_numeric = sum(map(len, design.levels)), len(design.encoding.numeric)
    if n_levels * n_numeric > MAX_BORDER_CELLS:
        raise DataError(
            f"{start}the {n_levels:,} levels times the {n_numeric:,} numeric columns may be at "
            f"most {MAX_BORDER_CELLS:,}. Use fewer numbers. {pooling_advice(sizes)}"
        )
