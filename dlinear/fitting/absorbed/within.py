"""Least squares on what the effects leave of each column (Frisch, Waugh and Lovell)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from dlinear.fitting.absorbed.panel import Panel
from dlinear.fitting.estimates import Estimates
from dlinear.fitting.inference import NO_FREEDOM, UNCONVERGED, Sandwich, Uncertainty
from dlinear.model.model import Flag
from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.projection import Projection
from dlinear.solvers.rank import CholeskyFactor, Factoring, least_penalised
from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.effects.clusters import Nesting
from dlinear.stats.effects.effect_sums import Equations
from dlinear.stats.effects.within import inverse_level_weights
from dlinear.stats.families import Family
from dlinear.stats.summaries.gram import Gram, with_target
from dlinear.stats.summaries.merging import Summarisers, Together

# Subtraction loses as many digits as the share that is left has zeros. Under this, a pass sums it.
_SAFE_TO_SUBTRACT = 1e-6
# The effects explain a column if they leave no more than this share of its squares.
_EXPLAINED = 1e-14
_NESTING = "nested effects"
_WEAKLY_CONNECTED = (
    "The fit has not converged: the absorbed effects are too weakly connected to be told apart. "
    "Absorb fewer or coarser effects."
)


@dataclass(frozen=True)
class Within:
    """The design's columns and then the target, as the effects leave them.

    coordinates: of those columns, which all count as numeric. The intercept is not free.
    projection: (levels, free columns + 1), the effects that fit each of those columns best.
    products: (columns + 1, columns + 1), the weighted cross-products of what is left. The target
        in them has `base` (columns,) as its slopes taken off.
    squares: (columns + 1,), the diagonal that `products` would have with only an intercept.
    level_weights: those of the first effect's levels.
    """

    panel: Panel
    coordinates: Coordinates
    projection: Floats
    products: Floats
    squares: Floats
    base: Floats
    converged: bool
    level_weights: Floats

    @classmethod
    def of(cls, panel: Panel) -> Self:
        """With the rows' own weights and target, exact even where the effects leave little."""
        within = cls.by_subtraction(panel)
        return within if within._is_accurate else within._summed_directly()

    @classmethod
    def by_subtraction(cls, panel: Panel) -> Self:
        """With the rows' own weights and target, and no further pass."""
        design = panel.design
        coordinates = design.coordinates()
        is_term = np.zeros(len(coordinates.spread), bool)
        is_term[design.fitted_terms.placement().columns[1:]] = True
        as_numbers = Coordinates(
            np.zeros(len(is_term) - 1),
            coordinates.spread,
            coordinates.constant,
            (is_term & ~coordinates.constant)[:, None],
            np.zeros(len(is_term), np.int64),
        )
        return cls.of_sums(panel, panel.sums, as_numbers)

    @classmethod
    def of_sums(
        cls, panel: Panel, sums: Equations, coordinates: Coordinates, start: Floats | None = None
    ) -> Self:
        mean, n_columns = sums.gram.mean, len(coordinates.spread)
        is_wanted = np.append(coordinates.used, True)
        # A Gram has the target after the numeric columns, and before the levels.
        order = np.append(np.delete(np.arange(n_columns + 1), len(mean)), len(mean))
        products = sums.gram.about(mean).products.to_matrix()[np.ix_(order, order)]
        products *= np.outer(is_wanted, is_wanted)
        # One product takes the mean off, puts the columns in order, and leaves the wanted ones.
        choice = np.eye(n_columns + 1)
        choice[0, 1 : 1 + len(mean)] = sums.gram.shift - mean
        choice = choice[:, order[is_wanted]]
        by_level = np.vstack([each.products @ choice for each in sums.effects])
        project = Projection([each.weights for each in sums.effects], sums.pair_tables)
        projection, explained, converged = project(by_level, products.diagonal()[is_wanted], start)
        # Passes take off another shift than the mean. The first effect makes up the difference.
        difference = np.zeros(n_columns + 1)
        difference[1 : len(mean)], difference[-1] = mean[:-1] - panel.shift, mean[-1]
        projection[: len(panel.levels[0])] += difference[is_wanted]
        left, base = products.copy(), np.zeros(n_columns)
        left[np.ix_(is_wanted, is_wanted)] -= explained
        squares, weights = products.diagonal(), sums.effects[0].weights
        return cls(panel, coordinates, projection, left, squares, base, converged, weights)

    def warm_start(self, coordinates: Coordinates) -> Floats:
        """For `of_sums` with other weights and another target, on some of these columns.

        The target starts from zero. Another target's effects can be in other units, and cancelling
        them would leave their rounding behind.
        """
        kept = self.projection[:, :-1][:, coordinates.used[self.coordinates.used]]
        return np.column_stack([kept, np.zeros(len(kept))])

    @property
    def explained(self) -> Bools:
        is_gone = self.products.diagonal() <= _EXPLAINED * self.squares
        return self.coordinates.used & is_gone[:-1]

    @cached_property
    def factor(self) -> CholeskyFactor:
        matrix = self.products[:-1, :-1].copy()
        np.fill_diagonal(matrix, matrix.diagonal().clip(min=0))
        return Factoring(matrix, self.coordinates.without(self.explained)).from_gram()

    @property
    def independent(self) -> Coordinates:
        return self.coordinates.without(self.factor.left_out)

    @cached_property
    def slopes(self) -> Floats:
        return self.base + self.factor.solve(self.products[:-1, -1])

    @property
    def residual_sum(self) -> float:
        return max(self.products[-1, -1] - (self.slopes - self.base) @ self.products[:-1, -1], 0.0)

    @property
    def explained_sum(self) -> float:
        """By the slopes, beyond the effects."""
        return float(self.slopes @ self.products[:-1, :-1] @ self.slopes)

    @property
    def solution(self) -> Floats:
        """(columns + levels,): the slopes and then the effects, on columns less the shift."""
        effects = self.projection @ np.append(-self.slopes[self.coordinates.used], 1.0)
        return np.append(self.slopes, effects)

    def mixing(self, solution: Floats) -> Floats:
        """For `Panel.summarise_within`: these columns, and the solution's predictor."""
        free = np.flatnonzero(self.coordinates.used)
        mixing = np.zeros((len(solution), len(self.base)))
        mixing[free, free - 1], mixing[:, -1] = 1.0, solution
        mixing[len(self.base) :, free - 1] = -self.projection[:, :-1]
        return mixing

    def estimates(
        self, solution: Floats, uncertainty: Uncertainty, statistics: Mapping[str, float]
    ) -> Estimates:
        coordinates, panel, null = self.coordinates, self.panel, self.factor.null
        found, effects = np.split(solution, [len(self.slopes)])
        slopes = least_penalised(found, null, coordinates.penalty_scale(standardize=True))
        effects = effects + self.projection[:, :-1] @ (found - slopes)[coordinates.used]
        effects[: len(panel.levels[0])] -= panel.shift @ slopes[1 : 1 + len(panel.shift)]
        flags: dict[Flag, Bools] = {
            "constant": coordinates.constant[:, None],
            "absorbed": self.explained[:, None],
            "dependent": coordinates.involved(null[:, None]),
        }
        return Estimates(
            slopes[:, None],
            flags,
            uncertainty,
            statistics,
            "projection",
            failure=None if self.converged else _WEAKLY_CONNECTED,
            notes=tuple(panel.notes()),
            effects=panel.effects(effects),
            n_left_out=panel.n_singletons + panel.n_all_zero,
        )

    @property
    def _is_accurate(self) -> bool:
        factor = self.factor
        left = np.append(factor.root.diagonal() ** 2, self.residual_sum)
        is_safe = left >= _SAFE_TO_SUBTRACT * self.squares[np.append(factor.kept, -1)]
        return len(factor.kept) == self.coordinates.n_free and bool(is_safe.all())

    def _summed_directly(self) -> Self:
        purpose = "summing what the effects leave"
        gram = self.panel.summarise_within(self.mixing(self.solution), {purpose: _gram})[purpose]
        products = gram.about(0 * gram.shift).products.dense
        return replace(self, products=products, base=self.slopes)


class Errors:
    """Standard errors of the slopes: the usual sandwich, on what the effects leave of the columns.

    It makes the last pass, which the errors share with `also`. sums: that pass's summaries.
    """

    def __init__(
        self, within: Within, solution: Floats, family: Family, cov_type: str, also: Summarisers
    ) -> None:
        self._within, self._panel = within, within.panel
        design, encoding = self._panel.design, self._panel.design.encoding
        absorbed, ways = list(map(set, encoding.absorbed)), list(map(set, encoding.cluster))
        summarise = partial(self._panel.summarise_within, within.mixing(solution))
        no_slopes = np.zeros((len(within.slopes), 1))  # the pass has the predictor as its offset
        self.sandwich = Sandwich(design, summarise, within.independent, family, no_slopes, cov_type)

        # Effects that are nested in a cluster take one degree of freedom in all. Where neither the
        # columns' names nor the survey show whether one is, this pass checks.
        self._nested = {
            f for f, columns in enumerate(absorbed) if any(map(columns.issuperset, ways))
        }
        for g in (absorbed.index(columns) for columns in ways if columns in absorbed):
            self._nested.update(self._panel.nested_in(g))
        checks = {
            f"{f} in {way}": partial(Nesting.of, effect=f, way=way)
            for f in sorted(set(range(len(absorbed))) - self._nested)
            for way, columns in enumerate(ways)
            if columns not in absorbed
        }
        nesting = {_NESTING: partial(Together.of, summarisers=checks)} if checks else {}
        levels, weights = self._panel.levels[0], within.level_weights
        effect = partial(inverse_level_weights, levels=levels, weights=weights)
        own = self.sandwich.summarisers(self._root, effect)
        self.sums: Mapping[str, Any] = summarise({**own, **also, **nesting})
        for name, check in checks.items():
            if self.sums[_NESTING].parts[name] is not None:
                self._nested.add(check.keywords["effect"])

    @property
    def df_resid(self) -> int:
        return max(self._panel.n_rows - len(self._within.factor.kept) - self._panel.rank(), 0)

    def uncertainty(self, dispersion: float, deviance: float) -> Uncertainty:
        if not self._within.converged:
            return UNCONVERGED
        if not self.df_resid:
            return NO_FREEDOM
        n_rows, root = self._panel.n_rows, self._root()
        rank = root.shape[1] + self._panel.rank(self._nested)
        return self.sandwich.uncertainty(root, self.sums, n_rows, dispersion, deviance, rank=rank)

    def _root(self) -> Floats:
        return self._within.factor.inverse_root()[self.sandwich.coordinates.used]


def _gram(block: Block) -> Gram:
    return Gram.of(with_target(block))
