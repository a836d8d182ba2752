"""What a fit cannot do when its terms are too many for a dense matrix, refused at the outset."""

from collections.abc import Iterator

import numpy as np

from dlinear.errors import DataError, OptionError
from dlinear.fitting.design import Design
from dlinear.fitting.options import FIRST_ORDER, Options
from dlinear.fitting.separating import evidence_of, finite_estimates_advice, free_text_advice
from dlinear.sources.schema import listing
from dlinear.stats.blocks.products import MAX_DENSE_LEVELS
from dlinear.terms.limits import MANY_CLASSES, LevelSpread
from dlinear.terms.terms import Feature

_ROUNDING = 1e-12


def check_many_terms(design: Design) -> None:
    cause, penalty = _cause(design), design.penalty
    texts = [f.name for f in design.terms.features if LevelSpread.of(f.rows).is_free_text]
    own_penalties = (
        (f"The penalty of {name!r}", "Leave it out.")
        for name, own in penalty.by_feature.items()
        if own.is_given and not (own.penalty.is_ridge and own.penalty.is_diagonal)
    )
    searched = (
        (f"A search with {feature.name!r}", "Give one alpha instead.")
        for feature in design.terms.features
        if feature.direction and design.options.cv
    )
    beside_sparse = (
        (f"{name!r} beside sparse columns", "Leave one of them out.")
        for name in (penalty.by_feature if design.terms.sparse else ())
    )
    options = needing_a_matrix(design.options)
    for option, remedy in (*options, *own_penalties, *searched, *beside_sparse):
        remedy = free_text_advice(texts) if texts else remedy
        raise OptionError(f"{option} needs a dense matrix, but {cause}. {remedy}")
    if penalty.shrinks_all:
        return
    if findings := [*_levels_that_are_not_mixed(design), *_numbers_that_mark_a_class(design)]:
        feature, finding = max(findings, key=lambda each: evidence_of(design, each[0]))
        remedy = free_text_advice(texts) if texts else finite_estimates_advice(design, [feature])
        if feature.name not in texts and evidence_of(design, feature).beyond_chance:
            remedy = f"Leave {feature.name!r} out if it leaks the target. {remedy}"
        raise DataError(
            f"{finding}, so no finite estimate exists. The other terms cannot be fitted around "
            f"that, because {cause}. {remedy}"
        )


def needing_a_matrix(options: Options) -> Iterator[tuple[str, str]]:
    """Each option that was asked for and needs a dense matrix, with its remedy."""
    needs_matrix = options.solver not in ("auto", *FIRST_ORDER)
    clusters_errors = options.cluster and not options.cv  # a search only deals folds by it
    or_absorb = "Absorb the feature with `absorb`, or leave it out."
    or_absorb = "Leave it out." if options.classifies else or_absorb
    for is_asked, option, remedy in (
        (needs_matrix, f"solver={options.solver!r}", "Use solver='auto'."),
        (options.cov_type != "auto", f"cov_type={options.cov_type!r}", "Leave it out."),
        (clusters_errors, "`cluster`", or_absorb),
        (options.absorbs, "A fit with absorbed effects", "Absorb that feature too."),
        (options.l1_ratio, "An L1 penalty", "Use ridge, with l1_ratio=0."),
    ):
        if is_asked:
            yield option, remedy


def _cause(design: Design) -> str:
    if not design.gram.is_whole:
        return "a ridge on long vectors is fitted without one"
    if design.survey.is_dense and len(design.classes) > MANY_CLASSES:
        return f"there are over {MANY_CLASSES} classes"
    if design.survey.is_dense:
        return (
            f"the {len(design.classes)} classes have over {MAX_DENSE_LEVELS:,} coefficients in all"
        )
    sizes = dict(zip(design.encoding.categorical, map(len, design.levels), strict=True))
    largest = max(sizes, key=sizes.__getitem__)
    what = "sparse columns" if design.encoding.sparse.get(largest) else "levels"
    return (
        f"the features have over {MAX_DENSE_LEVELS:,} {what} in all ({largest!r} has "
        f"{sizes[largest]:,})"
    )


def _levels_that_are_not_mixed(design: Design) -> Iterator[tuple[Feature, str]]:
    columns = design.encoding.categorical, design.levels, design.survey.mixed_levels
    fault = "lack a class" if design.encoding.classify else "have only targets at the range's edge"
    sparse = dict(zip(design.encoding.sparse, design.gram.sparse, strict=True))
    for name, levels, is_mixed in zip(*columns, strict=True):
        feature, codes = design.terms.factors[name].feature, np.flatnonzero(~is_mixed)
        if moments := sparse.get(name):  # a column of both signs cannot separate its rows alone
            low, high = moments.table[codes, 2:].T
            codes = codes[(low == 0) != (high == 0)]
        if feature.direction:  # an inner bin is held between its neighbours
            codes = codes[(codes == 0) | (codes >= len(levels) - 1 - (None in levels))]
        lacking = [levels[code] for code in codes.tolist()]
        if lacking and feature in design.terms.features and not design.penalty.shrinks(feature):
            yield feature, f"Some levels of {name!r} {fault} ({listing(lacking)})"


def _numbers_that_mark_a_class(design: Design) -> Iterator[tuple[Feature, str]]:
    """Such as a flag that is only ever set in one of two classes."""
    extremes, gram = design.survey.extremes, design.gram
    if len(design.classes) != 2:
        return
    shrunk = design.penalty.shrunk(design.terms.placement().n_columns)[1 : 1 + extremes.shape[1]]
    can_mark = (extremes[0] < extremes[1]) & ~shrunk
    for end, values in zip(("least", "greatest"), extremes, strict=True):
        # The target's codes are 0 and 1, so these are sums of the distance from that end.
        products = gram.about(np.append(values, 0.0)).products.dense
        in_all, in_one_class = np.abs(products[0, 1:-1]), np.abs(products[-1, 1:-1])
        least = np.minimum(in_one_class, np.abs(in_all - in_one_class))
        for index in np.flatnonzero((least < _ROUNDING * in_all) & can_mark):
            name, origin = design.encoding.numeric[index], design.encoding.origins[index]
            yield (
                Feature((origin,)),
                f"Column {name!r} has its {end} value in every row of one class",
            )
