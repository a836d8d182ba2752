"""Many models in one pass, each trained on all folds but one and scored on that one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np

from dlinear.stats.arrays import Floats, Ints
from dlinear.stats.balance import Balance, rebalanced
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.relabelling import Relabelling
from dlinear.stats.draws import assign_folds
from dlinear.stats.families import Family
from dlinear.stats.summaries.derivatives import ByRow, Derivatives, Matrices, predictor_of
from dlinear.stats.summaries.gram import Gram, with_target
from dlinear.stats.summaries.merging import Additive

# Held out by a model that is trained on all the rows.
NO_FOLD = -1
# Bounds the predictors of all the models on a strip of rows, so that they stay in the cache.
_STRIP_CELLS = 2**17
# Keeps the ranks of different classes apart.
_CLASS_BITS = 44


@dataclass(frozen=True)
class Folds:
    """A row's fold follows from its rank in its class in the whole table, so folds are stratified
    and do not depend on the pieces. first_ranks: (pieces, classes), from `Tally`.
    Without those, as in a survey, it follows from the row's id.

    With clusters, whole clusters of the first column are assigned to folds, by their keys.
    """

    count: int
    seed: int
    first_ranks: Ints | None = None

    def assign(self, block: Block) -> Ints:
        """The fold of each row."""
        if block.clusters:
            return assign_folds(block.clusters[0], self.count, self.seed)
        if self.first_ranks is None:
            return assign_folds(block.row_id, self.count, self.seed)
        ids = block.table_ranks(self.first_ranks) + (block.classes * self.count << _CLASS_BITS)
        return assign_folds(ids, self.count, self.seed)


@dataclass(frozen=True)
class FoldGrams(Additive):
    """For each fold, the Gram matrix of its numeric columns, and of its levels if asked."""

    grams: tuple[Gram, ...]

    @classmethod
    def of(cls, block: Block, folds: Folds, with_levels: bool) -> Self:
        rows = with_target(block if with_levels else block.with_parts(block.numbers, *block.sparse))
        return cls(tuple(map(Gram.of, rows.split(folds.assign(block), folds.count))))

    def relabelled(self, change: Relabelling) -> Self:
        return type(self)(tuple(gram.relabelled(change) for gram in self.grams))


class FoldRequest(NamedTuple):
    """Asks for a summary of a fold's training rows, or else of the rows that it holds out."""

    fold: int
    summarise: Callable[[Block], Any]
    is_held_out: bool = False


@dataclass(frozen=True)
class FoldParts(Additive):
    """A summary for each request. Unlike `FoldSums`, it sums each model over its own rows only."""

    parts: tuple[Any, ...]

    @classmethod
    def of(cls, block: Block, folds: Folds, wanted: Sequence[FoldRequest]) -> Self:
        """Neighbouring requests for the same rows share one copy of them."""
        fold_of_row, parts = folds.assign(block), list[Any]()
        for (fold, is_held_out), alike in groupby(wanted, attrgetter("fold", "is_held_out")):
            rows = block.take(np.flatnonzero((fold_of_row == fold) == is_held_out))
            parts += [each.summarise(rows) for each in alike]
        return cls(tuple(parts))


@dataclass(frozen=True)
class FoldSums(Additive):
    """Per model: weighted sums over its training rows, and over its held-out rows.

    gradient, held_gradient: (columns, models, predictors).
    hessians: for the models that asked for one.
    """

    weight: Floats
    loss: Floats
    gradient: Floats
    held_weight: Floats
    held_loss: Floats
    held_gradient: Floats
    hessians: Mapping[int, Matrices]

    @classmethod
    def of(
        cls,
        block: Block,
        family: Family,
        coefficients: Floats,
        points: Ints,
        held_out: Ints,
        with_hessian: Sequence[int],
        folds: Folds,
        balance: Balance | None,
        balance_offset: Floats | float,
    ) -> Self:
        """`coefficients` are (columns, points, predictors), and include `balance_offset`. Each
        model is at one of those `points`, and models at the same one share the work.

        Held-out rows are never rebalanced, so they are scored without that offset.
        """
        fold_of_row = folds.assign(block)
        weight, loss, held_weight, held_loss = np.zeros((4, len(held_out)))
        gradient, held_gradient = np.zeros((2, len(coefficients), len(points), family.n_predictors))
        for fold, rows in enumerate(block.split(fold_of_row, folds.count)):
            scoring, training = held_out == fold, held_out != fold
            part, part_copies = rebalanced(rows, balance)
            part = replace(part, weight=part.weight * part_copies)
            losses, slopes = _sums(part, family, coefficients)
            weight[training] += part.weight.sum()
            loss[training] += losses[points[training]]
            gradient[:, training] += slopes[:, points[training]]
            if balance is None:
                losses, slopes = losses[points[scoring]], slopes[:, points[scoring]]
            else:
                part, plain = rows, coefficients[:, points[scoring]]
                plain[0] -= balance_offset
                losses, slopes = _sums(part, family, plain)
            held_weight[scoring] += part.weight.sum()
            held_loss[scoring] += losses
            held_gradient[:, scoring] += slopes
        hessians = {}
        copies = balance.copies(block) if balance and with_hessian else 1.0
        for model in with_hessian:
            counted = block.weight * copies * (fold_of_row != held_out[model])
            by_row = ByRow.of(block, family, coefficients[:, points[model]], with_curvature=True)
            hessians[model] = Matrices.of(block, counted, by_row.curvature or ())
        return cls(weight, loss, gradient, held_weight, held_loss, held_gradient, hessians)

    def mean_held_loss(self, model: int, move: Floats) -> float:
        """To first order, once its coefficients have made a short move (columns, predictors).

        NaN for a model that holds no rows out.
        """
        weight, change = self.held_weight[model], np.vdot(self.held_gradient[:, model], move)
        return (self.held_loss[model] + change) / weight if weight else np.nan

    def training(self, model: int) -> Derivatives:
        hessian = self.hessians.get(model)
        return Derivatives(self.weight[model], self.loss[model], self.gradient[:, model], hessian)


def _sums(block: Block, family: Family, coefficients: Floats) -> tuple[Floats, Floats]:
    """Each model's summed loss, and its gradient."""
    n_columns, n_models, k = coefficients.shape
    loss, gradient = np.zeros(n_models), np.zeros(coefficients.shape)
    if not n_models:
        return loss, gradient
    is_weighted = (block.weight != 1).any()
    side_by_side = np.ascontiguousarray(coefficients).reshape(n_columns, -1)
    step = max(_STRIP_CELLS // (n_models * k), sum(block.n_levels), 64)
    for start in range(0, len(block), step):
        strip = block.take(slice(start, start + step))
        # A family takes each pairing of a row and a model as a row of its own.
        losses, residual = family.loss_and_residual(
            np.repeat(strip.target, n_models), predictor_of(strip, side_by_side).reshape(-1, k)
        )
        loss += strip.weight @ losses.reshape(len(strip), n_models)
        weighted = residual.reshape(len(strip), -1)
        if is_weighted:
            weighted *= strip.weight[:, None]
        gradient += strip.transpose_times(weighted).reshape(gradient.shape)
    return loss, gradient
