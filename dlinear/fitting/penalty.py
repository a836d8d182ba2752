"""The penalty of one model: the elastic net that the options ask for, plus each feature's own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod
from statistics import median
from typing import NamedTuple, Self

import numpy as np

from dlinear.errors import OptionError
from dlinear.fitting.options import FIRST_ORDER, Options
from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.penalties import (
    Constrained,
    Penalty,
    Quadratic,
    Summand,
    TotalPenalty,
    elastic_net,
)
from dlinear.solvers.reml import Strength
from dlinear.stats.arrays import Bools, Floats, Ints
from dlinear.terms.penalty_factors import factors_by_feature
from dlinear.terms.terms import Feature, Terms

_ONE = Strength(1.0)


class FeaturePenalty(NamedTuple):
    """A penalty on all of a feature's design `columns`. That of a reference level counts as 0.

    strength: what the penalty is multiplied by, if REML chooses that.
    """

    penalty: TotalPenalty
    columns: Ints
    strength: Strength | None = None

    @property
    def is_given(self) -> bool:
        """Whether it biases the estimates by an amount that the data did not choose."""
        summands = self.penalty.summands
        return not (self.strength or all(isinstance(s.penalty, Constrained) for s in summands))

    def on_design(self, n_columns: int) -> TotalPenalty:
        """At a strength of 1."""
        return self.penalty.moved(self.columns, n_columns)


@dataclass(frozen=True)
class ModelPenalty:
    """It is false if nothing is penalised.

    by_feature: the features' own penalties, by name.
    factors: (design columns,), what alpha is multiplied by; or 1 for them all.
    exempt: the features whose factor is zero.
    """

    alpha: float
    l1_ratio: float
    standardize: bool
    by_feature: Mapping[str, FeaturePenalty]
    factors: Floats | float = 1.0
    exempt: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, options: Options, terms: Terms, n_rows: int, strengths: Mapping[str, Strength]
    ) -> Self:
        """`terms` have their levels, and no references yet. strengths: those chosen so far."""
        own = dict(_feature_penalties(terms, n_rows))
        own |= {name: own[name]._replace(strength=each) for name, each in strengths.items()}
        penalty = cls(options.alpha, options.l1_ratio, options.standardize, own)
        if not (given := factors_by_feature(options.penalty_factor or {}, terms)):
            return penalty
        placement = terms.placement()
        factors = np.ones(placement.n_columns)
        for feature, run in zip(terms.features, placement.features, strict=True):
            factors[placement.columns[run]] = given.get(feature.name, 1.0)
        exempt = tuple(name for name, factor in given.items() if not factor)
        return replace(penalty, factors=factors, exempt=exempt)

    def __bool__(self) -> bool:
        return bool(self.alpha or self.by_feature)

    @property
    def shrinks_all(self) -> bool:
        """Whether no term can be dependent or separated, so that no check is needed."""
        return self.alpha > 0 and not self.exempt

    @property
    def strengths(self) -> dict[str, Strength]:
        """By feature, those that REML chooses."""
        return {name: own.strength for name, own in self.by_feature.items() if own.strength}

    @property
    def allows_errors(self) -> bool:
        """Whether the fit has standard errors, and so degrees of freedom."""
        return not (self.alpha or any(own.is_given for own in self.by_feature.values()))

    @property
    def needs_matrix(self) -> bool:
        """Whether gradients alone cannot fit it, however many levels there are."""
        return any(not own.is_given for own in self.by_feature.values())

    def acts_on(self, feature: Feature) -> bool:
        return self._alpha_shrinks(feature) or feature.name in self.by_feature

    def shrinks(self, feature: Feature) -> bool:
        """Whether it pulls each coefficient towards zero, so that no level need be a reference."""
        own = self.by_feature.get(feature.name)
        return self._alpha_shrinks(feature) or bool(own and own.penalty.shrunk.all())

    def _alpha_shrinks(self, feature: Feature) -> bool:
        return self.alpha > 0 and feature.name not in self.exempt

    def shrunk(self, n_columns: int) -> Bools:
        """The design columns that it pulls towards zero."""
        by_alpha = (self.alpha * self.factors > 0) & (np.arange(n_columns) > 0)
        return by_alpha | self.of_features(n_columns).shrunk

    def of_features(self, n_columns: int) -> TotalPenalty:
        """On the design columns, the part that does not depend on alpha."""
        every = self.by_feature.values()
        moved = (own.on_design(n_columns) * (own.strength or _ONE).value for own in every)
        return sum(moved, TotalPenalty(n_columns))

    def per_alpha(self, coordinates: Coordinates) -> TotalPenalty:
        """On the design columns, the part that alpha multiplies."""
        scale = coordinates.penalty_scale(self.standardize)
        return TotalPenalty.of(elastic_net(self.l1_ratio, scale, self.factors), len(scale))

    def on_columns(self, coordinates: Coordinates) -> TotalPenalty:
        own = self.of_features(len(coordinates.free))
        return own + self.per_alpha(coordinates) * self.alpha if self.alpha else own

    def on_free(self, coordinates: Coordinates) -> TotalPenalty:
        """As an `Objective` takes it."""
        return self.on_columns(coordinates).packed(coordinates.free)


def _feature_penalties(terms: Terms, n_rows: int) -> Iterator[tuple[str, FeaturePenalty]]:
    own = {v.name: penalty for v in terms.variables if (penalty := v.penalty())}
    if not own and all(feature.role == "fixed" for feature in terms.features):
        return
    placement = terms.placement()
    for feature, run in zip(terms.features, placement.features, strict=True):
        columns = placement.columns[run]
        summands = [
            Summand(own[name], places)
            for name in feature.variables
            if name in own
            for places in _along(terms, feature, name)
        ]
        if by_role := _penalty_of_role(terms, feature, len(columns)):
            summands.append(Summand(by_role, np.arange(len(columns))))
        if summands:
            total, strength = TotalPenalty(len(columns), tuple(summands)), None
            if terms.has_estimated_strength(feature):
                strength = _first_strength(terms, feature, total.diagonal, n_rows)
            yield feature.name, FeaturePenalty(total, columns, strength)


def _penalty_of_role(terms: Terms, feature: Feature, n_terms: int) -> Penalty | None:
    if feature.direction:
        return Constrained(feature.direction * terms.named[feature.variables[0]].rises())
    return Quadratic(np.ones(n_terms)) if feature.role == "random" else None


def _first_strength(terms: Terms, feature: Feature, ridge: Floats, n_rows: int) -> Strength:
    """Where REML starts: a typical term is shrunk as by one row without an effect.

    From a stronger start, a smooth of a long-tailed column would stop at a local optimum that bends
    only in the tail.
    """
    numbers = (each for each in terms.numbers(feature) if each.is_plain)
    size = prod(max(abs(each.low or 0), abs(each.high or 0)) / 2 or 1.0 for each in numbers)
    return Strength(size**2 / n_rows / median(ridge[ridge > 0].tolist() or [1.0]))


def _along(terms: Terms, feature: Feature, variable: str) -> Ints:
    """(combinations of the other variables, this one's columns or levels): the feature's terms.

    In an interaction, a variable's penalty applies once for each combination, as in mgcv's `by`
    smooths and tensor products. A cell that was never met has no term, and is marked by -1.
    """
    positions, axis = terms.positions(feature), feature.variables.index(variable)
    others = positions.copy()
    others[axis] = 0
    combinations = np.unique(others, axis=1, return_inverse=True)[1].ravel()
    places = np.full((combinations.max() + 1, len(terms.named[variable].part_names())), -1)
    places[combinations, positions[axis]] = np.arange(len(combinations))
    return places


def check_feature_penalties(penalty: ModelPenalty, options: Options, n_classes: int) -> None:
    """`Options` makes the checks that need no data."""
    for name, own in penalty.by_feature.items():
        needs_ridge = options.solver in (*FIRST_ORDER, "qr")
        for is_asked, other in (
            (needs_ridge and not own.penalty.is_ridge, f"solver={options.solver!r}"),
            (own.is_given and options.cov_type != "auto", f"cov_type={options.cov_type!r}"),
            (own.is_given and options.cluster and not options.cv, "`cluster`"),
            (options.absorbs, "absorbed effects"),
            (n_classes > 2, "three or more classes"),
        ):
            if is_asked:
                raise OptionError(
                    f"The penalty of {name!r} cannot go with {other}. Leave one of them out."
                )
