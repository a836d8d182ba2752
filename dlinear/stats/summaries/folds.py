"""Many models in one pass, each trained on all folds but one and scored on that one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dlinear.stats.arrays import Floats, Ints
from dlinear.stats.balance import Balance
from dlinear.stats.blocks.block import Block
from dlinear.stats.draws import assign_folds
from dlinear.stats.families import Family
from dlinear.stats.summaries.derivatives import Derivatives, Matrices, predictor_of
from dlinear.stats.summaries.gram import Gram, with_target

# Bounds the predictors of all the models on a strip of rows, so that they stay in the cache.
_STRIP_CELLS = 2**15
# Keeps the ranks of different classes apart.
_CLASS_BITS = 44


@dataclass(frozen=True)
class Folds:
    """Rows are dealt by their rank in their class over the whole table, so folds are stratified
    and do not depend on how it is cut. first_ranks: (pieces, classes), from `Tally`."""

    count: int
    seed: int
    first_ranks: Ints

    def of(self, block: Block) -> Ints:
        ranks = self.first_ranks[block.piece, block.classes] + block.rank
        return assign_folds(
            ranks + (block.classes * self.count << _CLASS_BITS), self.count, self.seed
        )


@dataclass(frozen=True)
class FoldGrams:
    """For each fold, the Gram matrix of its numeric columns."""

    grams: tuple[Gram, ...]

    @classmethod
    def of(cls, block: Block, folds: Folds) -> Self:
        fold_of_row = folds.of(block)
        numeric = with_target(replace(block, codes=(), n_levels=(), slopes=()))
        parts = (numeric.take(np.flatnonzero(fold_of_row == fold)) for fold in range(folds.count))
        return cls(tuple(map(Gram.of, parts)))

    def merge(self, other: Self) -> Self:
        return type(self)(tuple(map(Gram.merge, self.grams, other.grams)))


@dataclass(frozen=True)
class FoldSums:
    """Per model: weighted sums over its training rows, and over its held-out rows.

    gradient: (columns, models, predictors).
    hessians: for the models that asked for one.
    """

    weight: Floats
    loss: Floats
    gradient: Floats
    held_weight: Floats
    held_loss: Floats
    hessians: Mapping[int, Matrices]

    @classmethod
    def of(
        cls,
        block: Block,
        family: Family,
        coefficients: Floats,
        held_out: Ints,
        with_hessian: Sequence[int],
        folds: Folds,
        balance: Balance | None,
        balance_offset: Floats | float,
    ) -> Self:
        """`coefficients` are (columns, models, predictors), and include `balance_offset`.

        Held-out rows are never rebalanced, so they are scored without that offset.
        """
        fold_of_row = folds.of(block)
        copies = np.ones(len(block)) if balance is None else balance.copies(block)
        weight, loss, held_weight, held_loss = np.zeros((4, len(held_out)))
        gradient = np.zeros_like(coefficients)
        for fold in range(folds.count):
            scoring, training = held_out == fold, held_out != fold
            rows = np.flatnonzero(fold_of_row == fold)
            part = block.take(rows)
            held_weight[scoring] += part.weight.sum()
            plain = coefficients[:, scoring]
            plain[0] -= balance_offset
            held_loss[scoring] += _sums(part, part.weight, family, plain, None)
            if balance is not None:
                rows = rows[copies[rows] > 0]
                part = block.take(rows)
            slope = np.zeros_like(coefficients[:, training])
            counted = part.weight * copies[rows]
            weight[training] += counted.sum()
            loss[training] += _sums(part, counted, family, coefficients[:, training], slope)
            gradient[:, training] += slope
        hessians = {}
        for model in with_hessian:
            counted = block.weight * copies * (fold_of_row != held_out[model])
            predictor = predictor_of(block, coefficients[:, model])
            _, residual = family.loss_and_residual(block.target, predictor)
            curvature = family.curvature(block.target, predictor, residual)
            hessians[model] = Matrices.of(block, counted, curvature)
        return cls(weight, loss, gradient, held_weight, held_loss, hessians)

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.weight + other.weight,
            self.loss + other.loss,
            self.gradient + other.gradient,
            self.held_weight + other.held_weight,
            self.held_loss + other.held_loss,
            {model: own.merge(other.hessians[model]) for model, own in self.hessians.items()},
        )

    def mean_held_loss(self, model: int) -> float:
        """NaN for a model that holds no rows out."""
        weight = self.held_weight[model]
        return self.held_loss[model] / weight if weight else np.nan

    def training(self, model: int) -> Derivatives:
        hessian = self.hessians.get(model)
        return Derivatives(self.weight[model], self.loss[model], self.gradient[:, model], hessian)


def _sums(
    block: Block, weight: Floats, family: Family, coefficients: Floats, gradient: Floats | None
) -> Floats:
    """Each model's summed loss. Its gradient is added to `gradient`, if that is given."""
    n_columns, n_models, k = coefficients.shape
    loss = np.zeros(n_models)
    if not n_models:
        return loss
    side_by_side = np.ascontiguousarray(coefficients).reshape(n_columns, -1)
    step = max(_STRIP_CELLS // (n_models * k), sum(block.n_levels), 64)
    for start in range(0, len(block), step):
        strip, part = block.take(slice(start, start + step)), weight[start : start + step]
        # A family takes each pairing of a row and a model as a row of its own.
        losses, residual = family.loss_and_residual(
            np.repeat(strip.target, n_models), predictor_of(strip, side_by_side).reshape(-1, k)
        )
        loss += part @ losses.reshape(len(strip), n_models)
        if gradient is not None:
            weighted = residual.reshape(len(strip), -1) * part[:, None]
            gradient += strip.transpose_times(weighted).reshape(gradient.shape)
    return loss
