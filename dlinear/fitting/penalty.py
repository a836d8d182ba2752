"""The penalty of one model: the elastic net that the options ask for, plus each feature's own."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from dlinear.errors import OptionError
from dlinear.fitting.options import FIRST_ORDER, Options
from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.penalties import Summand, TotalPenalty, elastic_net
from dlinear.stats.arrays import Bools, Floats, Ints
from dlinear.terms.penalty_factors import factors_by_feature
from dlinear.terms.terms import Feature, Terms


class FeaturePenalty(NamedTuple):
    """A penalty on all of a feature's design `columns`. That of a reference level counts as 0."""

    penalty: TotalPenalty
    columns: Ints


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
    def of(cls, options: Options, terms: Terms) -> Self:
        """`terms` have their levels, and no references yet."""
        own = feature_penalties(terms)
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
        moved = (own.moved(columns, n_columns) for own, columns in self.by_feature.values())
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


def feature_penalties(terms: Terms) -> dict[str, FeaturePenalty]:
    """`terms` have their levels, and no references yet."""
    if not (own := {v.name: penalty for v in terms.variables if (penalty := v.penalty())}):
        return {}
    placement, found = terms.placement(), {}
    for feature, run in zip(terms.features, placement.features, strict=True):
        summands = tuple(
            Summand(own[name], places)
            for name in feature.variables
            if name in own
            for places in _along(terms, feature, name)
        )
        if summands:
            columns = placement.columns[run]
            found[feature.name] = FeaturePenalty(TotalPenalty(len(columns), summands), columns)
    return found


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
    """`Options` makes the same checks for `alpha`, before the terms are known."""
    for name, (own, _) in penalty.by_feature.items():
        needs_ridge = options.solver in (*FIRST_ORDER, "qr")
        for is_asked, other in (
            (needs_ridge and not own.is_ridge, f"solver={options.solver!r}"),
            (options.cov_type != "auto", f"cov_type={options.cov_type!r}"),
            (options.cluster and not options.cv, "`cluster`"),
            (options.absorbs, "absorbed effects"),
            (n_classes > 2, "three or more classes"),
        ):
            if is_asked:
                raise OptionError(
                    f"The penalty of {name!r} cannot go with {other}. Leave one of them out."
                )
