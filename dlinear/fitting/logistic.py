"""Logistic regression, for two classes or more: what the optimum means, and how sure it is."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from dlinear.errors import OptionError
from dlinear.fitting import inference
from dlinear.fitting.class_mix import TUNED_RULES, ClassMix
from dlinear.fitting.design import Design
from dlinear.fitting.estimates import Estimates
from dlinear.fitting.high_cardinality import UNCHECKED_RANK
from dlinear.fitting.inference import Uncertainty
from dlinear.fitting.iterating import failure_of
from dlinear.fitting.likelihood import Likelihood
from dlinear.fitting.options import LogisticOptions
from dlinear.results.model import Flag
from dlinear.solvers.curvature import Curvature
from dlinear.solvers.objective import Objective, Point
from dlinear.solvers.rank import least_penalised
from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.balance import Balance
from dlinear.stats.blocks.block import Block
from dlinear.stats.families import Family
from dlinear.stats.summaries.derivatives import Matrices, score_products
from dlinear.stats.summaries.scores import ScoreBins

_COMPLETE_SEPARATION = (
    "The fit has not converged, because of complete separation: the features tell the classes "
    "apart without error, so no finite estimates exist. Look for a feature that leaks the target, "
    "or set alpha above 0."
)
_REBALANCED = (
    "The intercept and the probabilities are corrected back to the real class shares. Deviances "
    "are left out, because rebalanced rows have no likelihood."
)


@dataclass(frozen=True)
class _Closing:
    """What can only be summed once the coefficients are final. Both parts share one pass."""

    products: Matrices | None
    scores: ScoreBins | None

    @classmethod
    def of(
        cls,
        block: Block,
        family: Family,
        coefficients: Floats,
        offset: Floats,
        balance: Balance | None,
        with_products: bool,
        tuned_class: int | None,
    ) -> Self:
        products = scores = None
        if with_products:
            products = score_products(block, family, coefficients, True, balance)
        if tuned_class is not None:
            log_odds = block.times_repeatably(coefficients)[:, 0] - offset
            scores = ScoreBins.of(log_odds, block.target == tuned_class, block.weight)
        return cls(products, scores)

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.products and other.products and self.products.merge(other.products),
            self.scores and other.scores and self.scores.merge(other.scores),
        )


def fit_logistic(
    design: Design, options: LogisticOptions, start: Floats | None = None
) -> Estimates:
    mix = ClassMix(design, options)
    cov_type = _cov_type(mix, options)
    likelihood = Likelihood(design, mix, options)
    objective, solution = likelihood.objective, likelihood.maximise(start)
    point = solution.point
    failure = failure_of(solution, likelihood.solver)
    if objective.is_perfect(point):
        failure = _COMPLETE_SEPARATION
    curvature = None if options.alpha or point.hessian is None else likelihood.curvature(point)

    robust = bool(curvature and not failure and cov_type != "classical")
    closing = _close(design, mix, objective, point, robust, options.threshold in TUNED_RULES)
    if options.alpha or failure or curvature is None:
        reason = inference.UNCONVERGED if failure else inference.TOO_MANY_TERMS
        uncertainty = Uncertainty.absent(inference.PENALISED if options.alpha else reason)
    else:
        uncertainty = _uncertainty(mix, objective, point, curvature, closing.products, cov_type)

    statistics, notes = {}, [_REBALANCED]
    if mix.balance is None:
        rank = objective.coordinates.n_free if curvature else None
        statistics = inference.likelihood_statistics(point.loss, mix.null_loss, point.weight, rank)
        notes = []
    if objective.gram is None and not options.alpha:
        notes.append(UNCHECKED_RANK)
    return Estimates(
        _coefficients(design, likelihood, point, options),
        _flags(likelihood, point, curvature),
        uncertainty,
        statistics,
        likelihood.solver,
        solution.n_iterations,
        failure,
        notes=tuple(notes),
        classes=mix.classes(closing.scores),
    )


def _cov_type(mix: ClassMix, options: LogisticOptions) -> str:
    """Classical errors hold only while each row counts as often as it was observed, or never."""
    classical = mix.balance is None or mix.balance.only_drops_rows
    if options.cov_type == "classical" and not classical:
        raise OptionError(
            "Classical standard errors do not hold here: with sample weights or rare levels, "
            "undersampling also reweights rows. Use cov_type='auto'."
        )
    return options.cov_type.replace("auto", "classical" if classical else "HC0")


def _close(
    design: Design, mix: ClassMix, objective: Objective, point: Point, robust: bool, tuned: bool
) -> _Closing:
    if not (robust or tuned):
        return _Closing(None, None)
    summarise = partial(
        _Closing.of,
        family=mix.family,
        coefficients=objective.coefficients(point.position),
        offset=mix.offset,
        balance=mix.balance,
        with_products=robust,
        tuned_class=mix.positive if tuned else None,
    )
    purpose = " and ".join(["standard errors"] * robust + ["threshold"] * tuned)
    return design.summarise(purpose, objective.coordinates.shift, summarise)


def _uncertainty(
    mix: ClassMix,
    objective: Objective,
    point: Point,
    curvature: Curvature,
    products: Matrices | None,
    cov_type: str,
) -> Uncertainty:
    coordinates = objective.coordinates
    middle = coordinates.pack_matrix(products.assemble(mix.family)) if products else None
    root = curvature.inverse_root / np.sqrt(point.weight)
    variances = inference.variances(coordinates, root, middle)
    variances[0] -= mix.variance_of_fixed_totals
    variances *= inference.small_sample_factor(cov_type, mix.weight, coordinates.n_free)
    return Uncertainty.of(variances, coordinates, cov_type)


def _coefficients(
    design: Design, likelihood: Likelihood, point: Point, options: LogisticOptions
) -> Floats:
    coordinates = likelihood.objective.coordinates
    coefficients = least_penalised(
        coordinates.unshifted(coordinates.unpack(point.position)),
        coordinates.unshifted(likelihood.null),
        coordinates.penalty_scale(options.standardize),
    )
    coefficients = design.sparsest(coefficients, options.penalty)
    if coefficients.shape[1] > 1:
        # As in scikit-learn, what no penalty pins down sums to zero over the classes.
        loose = coefficients[:1] if options.alpha else coefficients
        loose -= loose.mean(axis=1, keepdims=True)
    return coefficients


def _flags(likelihood: Likelihood, point: Point, curvature: Curvature | None) -> dict[Flag, Bools]:
    coordinates = likelihood.objective.coordinates
    everywhere = np.ones(coordinates.free.shape, dtype=bool)
    flags: dict[Flag, Bools] = {
        "constant": everywhere & coordinates.constant[:, None],
        "dependent": everywhere & coordinates.involved(likelihood.null[:, None]),
    }
    if likelihood.objective.is_perfect(point):
        flags["separated"] = coordinates.free | flags["dependent"]
    elif curvature:
        separated = coordinates.involved(coordinates.unpack(curvature.flat))
        # Dependent terms share their coefficient out, also one that is on its way to infinity.
        for direction in likelihood.null.T:
            group = coordinates.involved(direction[:, None, None])
            separated |= group & (separated & group).any(axis=0)
        flags["separated"] = separated
    return flags
