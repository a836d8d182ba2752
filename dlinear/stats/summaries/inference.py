"""Sums that check a fit: for its statistics, robust errors, dependence and separation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dlinear.stats.arrays import Floats, Ints
from dlinear.stats.balance import Balance, rebalanced
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.products import CrossProducts
from dlinear.stats.families import ExponentialFamily, Family, Gaussian
from dlinear.stats.leverage import Jackknife
from dlinear.stats.summaries.derivatives import ByRow, Derivatives, Matrices, predictor_of
from dlinear.stats.summaries.gram import Gram
from dlinear.stats.summaries.merging import Additive, S

# These bound the linear program that the rows go into, and the room that they take.
_MOST_ROWS, _MOST_CELLS = 5000, 2**22


@dataclass(frozen=True)
class GlmSums(Additive):
    """What a generalised linear model's statistics need, beyond its loss and derivatives.

    pearson: the sum of w (y - m)**2 / V(m), with its gradient (columns, 1). Zero where the
    family has no dispersion.
    constant: the part of the log-likelihood that depends on no coefficient.
    information: the expected Hessian. None where it equals the solver's Hessian or the Gram matrix.
    """

    pearson: float
    gradient: Floats
    constant: float
    is_count: bool
    information: Matrices | None

    @classmethod
    def of(cls, block: Block, family: ExponentialFamily, coefficients: Floats) -> Self:
        y, w = block.target, block.weight
        pearson, gradient, information = 0.0, np.zeros_like(coefficients), None
        if cls.vary_with_coefficients(family):
            predictor = predictor_of(block, coefficients)
        if family.has_dispersion:
            squares, slopes = family.pearson(y, predictor)
            pearson, gradient = float(w @ squares), block.transpose_times((w * slopes)[:, None])
        if not (family.curvature_is_information or family.has_unit_information):
            information = Matrices.of(block, w, [family.information(predictor)])
        return cls(
            pearson, gradient, family.likelihood_constant(y, w), family.is_count(y, w), information
        )

    def products(
        self, family: ExponentialFamily, gram: Gram, shift: Floats
    ) -> CrossProducts | None:
        """The information, or None if it is the solver's Hessian. gram: the survey's."""
        if family.has_unit_information:
            return gram.about(np.append(shift, 0.0)).products.peeled()[0]
        return self.information.parts[0] if self.information else None

    @staticmethod
    def vary_with_coefficients(family: ExponentialFamily) -> bool:
        return family.has_dispersion or not family.curvature_is_information

    def merge(self, other: Self) -> Self:
        return replace(super().merge(other), is_count=self.is_count and other.is_count)


@dataclass(frozen=True)
class ThetaScore(Additive):
    """The derivative of the negative binomial's log-likelihood by log(theta)."""

    score: float

    @classmethod
    def of(
        cls, block: Block, family: ExponentialFamily, coefficients: Floats, theta: float
    ) -> Self:
        mean = family.link.mean(predictor_of(block, coefficients))[:, 0]
        return cls.of_means(block.target, mean, block.weight, theta)

    @classmethod
    def of_means(cls, y: Floats, mean: Floats, weight: Floats, theta: float) -> Self:
        from scipy.special import digamma

        rows = digamma(y + theta) - digamma(theta) - np.log1p(mean / theta)
        return cls(theta * float(weight @ (rows + (mean - y) / (mean + theta))))


@dataclass(frozen=True)
class Overlap:
    """What the test for separation needs: the rows in which the classes may overlap.

    doubt: the unweighted cross-products of the rows that are not predicted with certainty.
    rows, contrasts, slack: the least certain of the other rows, as `Family.recession` gives them.
    """

    doubt: Matrices
    rows: Block
    contrasts: Floats
    slack: Floats

    @classmethod
    def of(
        cls,
        block: Block,
        family: Family,
        coefficients: Floats,
        certain: float,
    ) -> Self:
        residual = ByRow.of(block, family, coefficients, with_curvature=False).residual
        doubt, rows, contrasts, slack = family.recession(block.target, residual, certain)
        kept = _least_certain(block, slack)
        doubtful = Matrices.of(block, np.ones(len(block)), doubt)
        return cls(doubtful, block.take(rows[kept]), contrasts[kept], slack[kept])

    def merge(self, other: Self) -> Self:
        rows, slack = Block.stacked([self.rows, other.rows]), np.append(self.slack, other.slack)
        kept = _least_certain(rows, slack)
        contrasts = np.vstack([self.contrasts, other.contrasts])[kept]
        return type(self)(self.doubt.merge(other.doubt), rows.take(kept), contrasts, slack[kept])


def _least_certain(block: Block, slack: Floats) -> Ints:
    most = min(_MOST_ROWS, _MOST_CELLS // (1 + len(block.shift)))
    return np.argsort(-slack, kind="stable")[:most]


def score_products(
    block: Block,
    family: Family,
    coefficients: Floats,
    weights_are_counts: bool,
    balance: Balance | None = None,
    jackknife: Jackknife | None = None,
) -> Matrices:
    """The summed outer products of the rows' gradients: the middle of a sandwich covariance.

    A count stands for that many independent rows, so it enters once. A precision, or a number
    of copies, scales one row's gradient, so it enters squared. So does a count in the part of
    the variance that comes from drawing, because its rows are drawn together.

    jackknife: for HC3. It leaves out what is independent: one of a count's rows, and otherwise the
    whole row with its copies.
    """
    block, copies = rebalanced(block, balance)
    squared_share: Floats | float = 0.0 if weights_are_counts else 1.0
    if balance is not None:
        squared_share = balance.drawn_share(block)
    together = 1 - squared_share + block.weight * squared_share
    predictor = predictor_of(block, coefficients)
    residual = family.loss_and_residual(block.target, predictor)[1]
    if jackknife:
        left_out = np.minimum(together, block.weight) * copies
        residual = jackknife.residuals(block, family, predictor, residual, left_out)
    weight = block.weight * together * copies**2
    return Matrices.of(block, weight, family.residual_products(residual))


def unweighted_products(block: Block) -> CrossProducts:
    return block.cross_products(np.ones(len(block)))


def weighted_products(block: Block) -> CrossProducts:
    return block.cross_products(block.weight)


def reweighted(
    summarise: Callable[[Block], S], weigh: Callable[[Block], Floats], block: Block
) -> S:
    return summarise(replace(block, weight=weigh(block)))


def against_zero(
    block: Block, coefficients: Floats, weigh: Callable[[Block], Floats] | None
) -> Derivatives:
    """Of least squares on a target of zeros. `weigh` gives the rows other weights."""
    weight = weigh(block) if weigh else block.weight
    block = replace(block, target=np.zeros(len(block)), weight=weight, offset=None)
    return Derivatives.of(block, Gaussian(), coefficients, with_hessian=False)


def weights_in_doubt(block: Block, family: Family, coefficients: Floats, certain: float) -> Floats:
    """The rows' weights, with zero for those whose residuals are under `certain`."""
    residual = ByRow.of(block, family, coefficients, with_curvature=False).residual
    return block.weight * ~family.is_certain(block.target, residual, certain).any(axis=1)
