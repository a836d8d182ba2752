"""The loss and its derivatives at given coefficients, summed over rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from dlinear.stats.arrays import Floats
from dlinear.stats.balance import Balance, rebalanced
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.products import CrossProducts
from dlinear.stats.blocks.relabelling import Relabelling, gather_terms
from dlinear.stats.families import Family
from dlinear.stats.families.base import PairProducts
from dlinear.stats.summaries.merging import Additive

# From this many classes on, one cross-product for all their pairs is quicker than one for each.
_MANY_CLASSES = 8


@dataclass(frozen=True)
class Matrices(Additive):
    """The X'DX matrices from which a family assembles one matrix over all its predictors."""

    parts: tuple[CrossProducts, ...]

    @classmethod
    def of(cls, block: Block, weight: Floats, diagonals: Iterable[Floats]) -> Self:
        pairs = diagonals if isinstance(diagonals, PairProducts) and not block.n_levels else None
        if pairs and len(pairs.scales) >= _MANY_CLASSES:
            grams = pairs.sign * block.pair_grams(weight, pairs.scales)
            places = combinations(range(len(grams)), 2)
            return cls(
                tuple(CrossProducts((grams[a, :, b] + grams[b, :, a]) / 2) for a, b in places)
            )
        parts = (block.cross_products(weight * each, always_diagonal=True) for each in diagonals)
        return cls(tuple(parts))

    def assemble(self, family: Family) -> Floats:
        return family.assemble(part.to_matrix() for part in self.parts)


class ByRow(NamedTuple):
    """Each row's loss, and its derivatives by the predictors, as the family gives them."""

    loss: Floats
    residual: Floats
    curvature: Iterable[Floats] | None

    @classmethod
    def of(cls, block: Block, family: Family, coefficients: Floats, with_curvature: bool) -> Self:
        predictor = predictor_of(block, coefficients)
        loss, residual = family.loss_and_residual(block.target, predictor)
        curvature = family.curvature(block.target, predictor, residual) if with_curvature else None
        return cls(loss, residual, curvature)


@dataclass(frozen=True)
class Derivatives(Additive):
    """Weighted sums of 1, of the loss, of its gradient (columns, k) and of its Hessian."""

    weight: float
    loss: float
    gradient: Floats
    hessian: Matrices | None

    @classmethod
    def of(
        cls,
        block: Block,
        family: Family,
        coefficients: Floats,
        with_hessian: bool,
        balance: Balance | None = None,
    ) -> Self:
        block, copies = rebalanced(block, balance)
        rows = ByRow.of(block, family, coefficients, with_hessian)
        return cls.of_rows(block, block.weight * copies, rows)

    @classmethod
    def of_rows(cls, block: Block, weight: Floats, rows: ByRow) -> Self:
        residual = weight[:, None] * rows.residual
        hessian: Matrices | None
        match rows.curvature:
            case [diagonal] if residual.shape[1] == 1:
                products, gradient = block.both_products(weight * diagonal, residual)
                hessian = Matrices((products,))
            case diagonals:
                gradient = block.transpose_times(residual)
                hessian = None if diagonals is None else Matrices.of(block, weight, diagonals)
        return cls(float(weight.sum()), float(weight @ rows.loss), gradient, hessian)

    def relabelled(self, change: Relabelling) -> Self:
        """For new codes of levels. The Hessian must have its levels' part."""
        assert self.hessian
        n_levels = list(map(len, self.hessian.parts[0].by_level))
        hessian = Matrices(tuple(part.relabelled(change) for part in self.hessian.parts))
        return replace(
            self, gradient=gather_terms(self.gradient, n_levels, change), hessian=hessian
        )

    def translated(self, change: Floats) -> Self:
        """The sums at the same predictors, after adding `change` to the numeric columns."""
        assert self.hessian
        gradient = self.gradient.copy()
        gradient[1 : 1 + len(change)] += np.outer(change, gradient[0])
        parts = tuple(part.translated(np.append(0.0, change)) for part in self.hessian.parts)
        return replace(self, gradient=gradient, hessian=Matrices(parts))


def predictor_of(block: Block, coefficients: Floats) -> Floats:
    """XB plus the offset, (n, k)."""
    predictor = block.times(coefficients)
    return predictor if block.offset is None else predictor + block.offset[:, None]
