"""Importance sampling: how much more often than an ordinary row each row should be drawn.

A sampled row is weighted by the inverse of its chance, so a poor guess adds variance but no bias.
"""

import numpy as np

from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.summaries.gram import Gram
from dlinear.stats.summaries.tally import Tally

_FAR_OUT = 8  # standard deviations
_MOST_COLUMNS_TO_GUESS_FROM = 200
_RIDGE = 1e-3
_EVEN_SHARE = 0.3


def by_leverage(block: Block, gram: Gram, extremes: Floats) -> Floats:
    """For columns with a long tail or a rare flag. It adds up to half as many rows."""
    mean, deviation = gram.mean[:-1], np.sqrt(gram.variance[:-1])
    is_tailed = (np.abs(extremes - mean).max(axis=0) > _FAR_OUT * deviation) & (deviation > 0)
    if not len(tailed := np.flatnonzero(is_tailed)):
        return np.ones(len(block))
    squares = np.array([block.numbers.arrays[j] - mean[j] for j in tailed]) ** 2
    leverage = (squares / squares.mean(axis=1, keepdims=True)).mean(axis=0)
    return np.maximum(leverage / 2, 1.0)


def by_curvature(block: Block, curvature: Floats, tally: Tally, others: Floats | float) -> Floats:
    """For a sample that estimates how the Hessian changes, to which a row adds in proportion to
    its curvature, whatever its class. So this undoes the equal shares that `Sample` gives classes.

    others: the importance for a part of the sample that does not rely on the curvature being right.
    """
    if not 0 < (mean := curvature.mean()) < np.inf:
        return others * np.ones(len(block))
    shares = (1 - _EVEN_SHARE) / mean * tally.class_rows * (1 + block.has_classes) / tally.n_rows
    return _EVEN_SHARE * others + shares.take(block.classes) * curvature


def by_size(block: Block, gram: Gram, is_proportion: bool) -> Floats:
    """For counts, costs and proportions: a row's curvature grows with its target and with its
    exposure. Rare events are all kept, for without any the sample has no optimum."""
    mean, sizes = gram.mean[-1], [np.ones(len(block))]
    if mean > 0:
        sizes.append(np.abs(block.target) / mean)
    if is_proportion and mean < 1:
        sizes.append((1 - block.target) / (1 - mean))
    if block.offset is not None:
        exposure = np.exp(block.offset - block.offset.max())
        sizes.append(exposure / exposure.mean())
    return sum(sizes[1:], sizes[0]) / len(sizes)


def by_residual(block: Block, gram: Gram) -> Floats | float:
    """For two classes: by the residual under a linear discriminant, which `gram` gives for free.

    A few common rows that look like the rare class carry most of their class's gradient.
    """
    share, deviation = gram.mean[-1], np.sqrt(gram.variance)
    if not (0 < share < 1 and 1 < len(deviation) <= _MOST_COLUMNS_TO_GUESS_FROM):
        return 1.0
    scale = np.where(deviation > 0, deviation, 1.0)
    moments = gram.about(gram.mean).products.dense[1:, 1:] / gram.weight / np.outer(scale, scale)
    if not np.isfinite(moments).all():
        return 1.0
    fitted = np.linalg.solve(moments[:-1, :-1] + _RIDGE * np.eye(len(scale) - 1), moments[:-1, -1])
    unexplained = max(1 - float(fitted @ moments[:-1, -1]), _RIDGE)
    slopes = fitted / (scale[:-1] * scale[-1] * unexplained)
    score = block.numbers.shifted_to(gram.mean[:-1]).times_vector(np.append(0.0, slopes))
    midway = (0.5 - share) * (1 - unexplained) / (scale[-1] ** 2 * unexplained)
    # Not SciPy's expit, whose import would add to every worker's memory.
    chance = share / (share + (1 - share) * np.exp(midway - score))
    residual = np.abs(block.target - chance)
    rows = np.maximum(np.bincount(block.target, minlength=2), 1)
    typical = np.maximum(np.bincount(block.target, residual, 2) / rows, np.finfo(float).tiny)
    return _EVEN_SHARE + (1 - _EVEN_SHARE) * residual / typical[block.target]
