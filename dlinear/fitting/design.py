"""The data of one fit, as the first pass found it, and the way to further passes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Generic, Self, TypeVar

import numpy as np

from dlinear.errors import DataError
from dlinear.fitting.nesting import Nest, nests_of
from dlinear.fitting.options import Options
from dlinear.fitting.penalty import ModelPenalty
from dlinear.fitting.single_levels import without_columns
from dlinear.passes.passes import Passes
from dlinear.passes.survey import Survey
from dlinear.passes.warm_start import WarmStart
from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.rank import CholeskyFactor, Factoring
from dlinear.solvers.reml import Strength
from dlinear.sources.levels import Level
from dlinear.stats.arrays import Floats
from dlinear.stats.balance import Balance
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.dense import WIDE
from dlinear.stats.blocks.pairs import summarised_in_full
from dlinear.stats.blocks.products import HessianForm
from dlinear.stats.summaries.gram import Gram
from dlinear.stats.summaries.inference import unweighted_products
from dlinear.stats.summaries.merging import S, Summarisers, Together
from dlinear.stats.summaries.recombined import summarised_in_basis
from dlinear.terms.contrasts import with_references
from dlinear.terms.encoding import Encoding
from dlinear.terms.limits import has_class_matrix
from dlinear.terms.terms import Terms
from dlinear.terms.vectors import Tags

OptionsT = TypeVar("OptionsT", bound=Options)

# A Gram matrix of so many rows for each column has eigenvalues that are right to about a fifth.
_ROWS_PER_COLUMN = 100


@dataclass(frozen=True)
class Rows:
    """The one way to a summary of all the rows. Its callers need not know if that takes a pass.

    A survey holds rows in one of two ways. Its sample is the whole table if that is small, and then
    gives every summary. Or it holds the distinct rows, each with the weight of all its copies.
    Those give every summary that is linear in the weights, such as a gradient or a Hessian, but not
    one that counts or draws rows, such as a robust error.
    """

    passes: Passes
    encoding: Encoding
    survey: Survey
    has_all_pairs: bool = False
    basis: Floats | None = None

    @property
    def in_memory(self) -> bool:
        """Whether derivatives cost no pass."""
        return self._held(is_linear=True) is not None

    def summarise(
        self, purpose: str, shift: Floats, summarise: Callable[[Block], S], is_linear: bool = False
    ) -> S:
        """With `shift` taken off the numeric columns. is_linear: in the rows' weights."""
        if self.basis is not None:
            summarise = partial(summarised_in_basis, summarise, self.basis)
        if (held := self._held(is_linear)) is not None:
            return summarise(held.shifted_to(shift))
        encoding = replace(self.encoding, shift=shift)
        summarise = partial(summarised_in_full, summarise) if self.has_all_pairs else summarise
        return self.passes.revisit(purpose, encoding, summarise, self.survey.tally.n_rows)

    def summarise_together(
        self, shift: Floats, wanted: Summarisers, is_linear: bool = False
    ) -> Mapping[str, Any]:
        """All the wanted summaries from one pass. If none is wanted, no pass is made."""
        if not wanted:
            return {}
        together = partial(Together.of, summarisers=wanted)
        return self.summarise(", ".join(wanted), shift, together, is_linear).parts

    @property
    def drawn(self) -> Block | None:
        """The rows that the survey holds, if any, with their own weights."""
        held = self.survey.sample or self.survey.distinct
        return held.rows if held else None

    def sample(self, shift: Floats, balance: Balance | None = None) -> Block | None:
        """Rows in memory whose weighted sums estimate those of all the rows, if there are any."""
        if self.basis is not None:
            return None
        if (sample := self.survey.sample) is None:
            distinct = self._held(is_linear=balance is None)
            return distinct and distinct.shifted_to(shift)
        rows, chance = sample.rows, sample.whole.chance
        weight = rows.weight / chance
        if balance is not None:
            # Drawing again from rows that were drawn already would only add noise.
            weight *= np.where(chance == 1, balance.copies(rows), balance.rates[rows.target])
        return replace(rows.shifted_to(shift), weight=weight)

    def _held(self, is_linear: bool) -> Block | None:
        sample, distinct = self.survey.sample, self.survey.distinct
        if sample and sample.n_rows == self.survey.tally.n_rows:
            return sample.rows
        return distinct.rows if distinct and is_linear else None


@dataclass(frozen=True)
class Design(Generic[OptionsT]):
    """What is to be fitted, what the survey found, and the way to further passes.

    terms: with their levels. `fitted_terms` have their references too.
    start: where a solver may start, for the survey's levels and classes.
    has_learnt_terms: whether the terms needed a pass of their own, so that new rows can move them.
    left_out: columns with one level, which the model lacks. The blocks may still have them.
    n_filled: by column, the missing values that became a mean or a level.
    strengths: by feature, those that REML has chosen.
    has_all_pairs: whether passes make X'DX in full, although the survey could not.
    eliminates: whether solvers eliminate the largest factor, although they need not.
    basis: T of (columns, columns), if passes sum over XT in place of X. Each column keeps its mean
        square, and the intercept stays as it is.
    """

    options: OptionsT
    terms: Terms
    encoding: Encoding
    survey: Survey
    passes: Passes
    start: WarmStart | None = None
    left_out: tuple[str, ...] = ()
    has_learnt_terms: bool = False
    n_filled: Mapping[str, int] = field(default_factory=dict)
    strengths: Mapping[str, Strength] = field(default_factory=dict)
    has_all_pairs: bool = False
    eliminates: bool = False
    basis: Floats | None = None

    def at(self, alpha: float, is_ridge: bool = False) -> Self:
        """Under another alpha. is_ridge: whether a standardised ridge replaces the elastic net."""
        kind = {"l1_ratio": 0.0, "standardize": True, "penalty_factor": None} if is_ridge else {}
        return replace(self, options=self.options.model_copy(update={"alpha": alpha, **kind}))

    @property
    def fit_intercept(self) -> bool:
        """Absorbed effects span an intercept."""
        return self.options.fit_intercept or self.options.absorbs

    @cached_property
    def gram(self) -> Gram:
        return self.survey.gram

    @property
    def n_rows(self) -> int:
        return self.survey.tally.n_rows

    @property
    def target(self) -> str:
        return self.survey.vocabulary.target

    @property
    def classes(self) -> tuple[Level, ...]:
        return self.survey.vocabulary.classes

    @property
    def levels(self) -> tuple[Sequence[Level], ...]:
        """Of each column of codes."""
        return tuple(self.survey.vocabulary.levels.values())

    @property
    def n_columns(self) -> int:
        return 1 + len(self.encoding.numeric) + sum(map(len, self.levels))

    @cached_property
    def rows(self) -> Rows:
        return Rows(self.passes, self.encoding, self.survey, self.has_all_pairs, self.basis)

    @cached_property
    def is_dense(self) -> bool:
        """Whether the Hessian is one matrix. Each of three or more classes has its own
        coefficients, so those can be too many for a matrix where the survey's columns are not."""
        has_matrix = self.survey.is_dense and has_class_matrix(len(self.classes), self.n_columns)
        return has_matrix and not self.eliminates

    @property
    def absorbing_advice(self) -> str:
        """For a fit that has too many levels. Empty where effects cannot be absorbed."""
        if self.encoding.sparse or self.options.classifies:
            return ""
        return " Or list the columns of many levels in `absorb`, which takes very few passes."

    @property
    def thinning(self) -> float:
        """One row in so many is enough for a Hessian that only preconditions."""
        n_numeric = len(self.encoding.numeric)
        return self.n_rows / (_ROWS_PER_COLUMN * n_numeric) if n_numeric >= WIDE else 1.0

    def reach(self, coordinates: Coordinates) -> Floats:
        """(columns,): how far from its shift each column goes."""
        reach, extremes = coordinates.spread.copy(), self.survey.extremes
        reach[coordinates.numeric] = np.abs(extremes - coordinates.shift).max(axis=0)
        reach[coordinates.first_sparse :] = coordinates.sparse.largest
        sizes = np.append(0.0, np.abs(extremes).max(axis=0))
        return np.where(coordinates.slopes, sizes[coordinates.slopes], reach)

    @cached_property
    def penalty(self) -> ModelPenalty:
        return ModelPenalty.of(self.options, self.terms, self.n_rows, self.strengths)

    def independent(
        self, coordinates: Coordinates, gram: Floats, curvature: float = 1.0
    ) -> tuple[Coordinates, Floats]:
        """The coordinates less the columns that the others span, and (columns, directions) that
        change neither a prediction nor the penalty. gram: X'WX. curvature: the loss's, about."""
        own = self.penalty.of_features(len(gram))
        # Leaving out a column could break another's sign constraint, or raise its L1 penalty.
        judged = coordinates.without(self.penalty.shrunk(len(gram)) | own.kink.is_present)
        factor = Factoring(gram + own.hessian() / curvature if own else gram, judged).from_gram()
        self.check_rank_is_not_from_weights(judged, factor)
        self.check_constraints_bite(judged, factor.null)
        return coordinates.without(factor.left_out & judged.used), factor.null

    def check_constraints_bite(self, coordinates: Coordinates, null: Floats) -> None:
        """A monotone term means nothing if others can undo it. null: as `independent` gives it."""
        is_dependent = coordinates.involved(null[:, None])[:, 0]
        for name, own in self.penalty.by_feature.items():
            if (is_dependent[own.columns] & own.penalty.inequalities.involved).any():
                raise DataError(
                    f"{name!r} is linearly dependent on other terms, which can undo its "
                    "constraint. Leave out those that repeat it."
                )

    def check_rank_is_not_from_weights(
        self, coordinates: Coordinates, factor: CholeskyFactor
    ) -> None:
        """Weights above zero cannot change which terms are dependent, except through rounding."""
        if not (factor.null.size and self.survey.tally.is_weighted):
            return
        products = self.rows.summarise(
            "checking dependence", coordinates.shift, unweighted_products
        )
        if len(Factoring(products.to_matrix(), coordinates).from_gram().kept) > len(factor.kept):
            raise DataError(
                f"The weights in {self.encoding.weight!r} are too unequal for float64: some terms "
                "rest on rows that weigh under 1e-12 of the others. Raise the smallest weights, or "
                "fit those rows apart."
            )

    @cached_property
    def fitted_terms(self) -> Terms:
        """The terms that have coefficients. Every level of a shrunk feature has one."""
        kept = without_columns(self.terms, self.left_out)
        kept = with_references(kept, self.fit_intercept, self.penalty.shrinks)
        if not self.left_out:
            return kept
        # A feature that is left out keeps its design columns, all of which are references.
        own = {feature.variables: feature for feature in kept.features}
        features = (
            own.get(each.variables) or replace(each, references=tuple(range(len(each.rows))))
            for each in self.terms.features
        )
        return replace(self.terms, features=tuple(features))

    def coordinates(self, gram: Gram | None = None) -> Coordinates:
        """`gram` is of some of the rows, if they are to have a scaling of their own."""
        placement = self.fitted_terms.placement()
        is_fitted = np.zeros(placement.n_columns, dtype=bool)
        is_fitted[placement.columns] = True
        for nest in self.nests:
            is_fitted = nest.by_cells(is_fitted)
        slopes = np.zeros(placement.n_columns, np.int64)
        for name, (_, slope) in self.terms.factors.items():
            slopes[placement.spans[name]] = placement.spans[slope].start if slope else 0
        coordinates = Coordinates.of(gram or self.gram, slopes, self.fit_intercept)
        # A level's random slope is estimated, as zero, even if its number is zero in all its rows.
        is_random = np.zeros(placement.n_columns, dtype=bool)
        for feature, run in zip(self.fitted_terms.features, placement.features, strict=True):
            is_random[placement.columns[run]] = feature.role == "random"
        spread = coordinates.spread.copy()
        for name in (name for name, each in self.terms.sparse.items() if isinstance(each, Tags)):
            spread[placement.spans[name]] = 1.0  # as for the levels of a category
        coordinates = replace(
            coordinates,
            spread=spread,
            constant=coordinates.constant & ~is_random,
            free=coordinates.free | is_random[:, None],
        )
        return coordinates.without(~is_fitted).rebased(self._whole_factors())

    def recoded(self, coefficients: Floats) -> Floats:
        """(columns, predictors): from the columns that `coordinates` leave free, to the terms."""
        for nest in self.nests:
            coefficients = nest.recoded(coefficients)
        return coefficients

    @cached_property
    def nests(self) -> list[Nest]:
        """Interactions that are fitted by their cells, for solvers that go by gradients. That
        would change the meaning of a penalty."""
        if self.penalty or self.survey.form is not HessianForm.PRODUCTS:
            return []
        terms = self.fitted_terms
        kept = without_columns(terms, self.left_out)
        return list(nests_of(kept, terms.placement().spans, self.fit_intercept))

    def _whole_factors(self) -> Iterator[tuple[slice, Floats]]:
        """For each factor with no slope or penalty: its columns, and its mixed levels' weights."""
        if self.penalty.needs_matrix and not self.is_dense:
            return  # the covariance that a change of reference needs is not formed
        start = 1 + len(self.encoding.numeric)
        levels = self.survey.tally.cell_weight, self.survey.mixed_levels
        for name, cells, is_mixed in zip(self.encoding.categorical, *levels, strict=False):
            span = slice(start, start := start + len(cells))
            feature, slope = self.terms.factors[name]
            if not (slope or self.penalty.acts_on(feature)):
                yield span, cells.sum(axis=1) * is_mixed

    @cached_property
    def level_shares(self) -> list[Floats]:
        """The mean square of each level's column, but for any slope. That is its share of the
        weight, unless it is of a sparse vector."""
        sums = [
            *(cells.sum(axis=1) for cells in self.survey.tally.cell_weight),
            *(s.table[:, 1] for s in self.gram.sparse),
        ]
        return [each / self.gram.weight for each in sums]
