"""Variables that have yet to learn. Each is replaced by an ordinary one before the survey."""

from dataclasses import dataclass, replace

import numpy as np

from dlinear.errors import DataError
from dlinear.stats.summaries.distribution import Moments, Quantiles
from dlinear.terms.bases import Number, Polynomial, Spline
from dlinear.terms.found import listed, numbered
from dlinear.terms.questions import AskLevels, AskMoments, AskQuantiles, LevelCounts, Question
from dlinear.terms.variables import POOL, Categorical, Numeric


@dataclass(frozen=True)
class PolynomialPlan(Numeric):
    degree: int

    @property
    def width(self) -> int:
        return self.degree

    @property
    def question(self) -> Question:
        return AskMoments(self.name, self.expression, self.degree)

    def learnt(self, moments: Moments) -> Number:
        a, b = moments.recurrence()
        if len(b) < self.degree or not b.all():
            raise DataError(
                f"{self.name!r} needs more than {self.degree} distinct values, but has "
                f"{moments.n_distinct}. Lower the degree, or leave it out."
            )
        basis = Polynomial(moments.n_rows, tuple(a.tolist()), tuple(b.tolist()))
        return Number(self.name, self.expression, basis)


@dataclass(frozen=True)
class SplinePlan(Numeric):
    """knots: the inner ones; or how many, to be put at evenly spaced quantiles."""

    degree: int
    knots: tuple[float, ...] | int
    is_natural: bool

    @property
    def width(self) -> int:
        n_knots = self.knots if isinstance(self.knots, int) else len(self.knots)
        return n_knots + (1 if self.is_natural else self.degree)

    @property
    def question(self) -> Question:
        return AskQuantiles(self.name, self.expression)

    def learnt(self, quantiles: Quantiles) -> Number:
        low, high = quantiles.low, quantiles.high
        if low == high:
            raise only_one_value(self.name)
        if isinstance(self.knots, int):
            # Tied values give tied knots. At an end, or past the degree, those would add nothing.
            inner = quantiles.at(np.arange(1, self.knots + 1) / (self.knots + 1))
            inner, ties = np.unique(inner[(low < inner) & (inner < high)], return_counts=True)
            knots = tuple(inner.repeat(np.minimum(ties, self.degree)).tolist())
        elif not low < (knots := self.knots)[0] <= knots[-1] < high:
            raise DataError(
                f"The knots of {self.name!r} must lie strictly inside its range in training, which "
                f"is {low:g} to {high:g}. Leave out the others."
            )
        basis = Spline(self.degree, (low, *knots, high), self.is_natural)
        return Number(self.name, self.expression, basis)


@dataclass(frozen=True)
class PoolingPlan(Categorical):
    min_count: int
    max_levels: int | None

    @property
    def question(self) -> Question:
        return AskLevels(self.name, self.expression)

    def learnt(self, counts: LevelCounts) -> Categorical:
        levels = listed([level for level in counts.levels if level != POOL], counts.order)
        rows = counts.rows[list(map(numbered(counts.levels).__getitem__, levels))]
        commonest = np.argsort(-rows, kind="stable")[: self.max_levels]
        kept = np.sort(commonest[rows[commonest] >= self.min_count])
        variable = Categorical(
            self.name, self.expression, label=self.label, is_declared=True, reference=self.reference
        )
        if len(kept) == len(counts.levels):
            return variable
        return replace(variable, is_pooled=True, levels=(*(levels[index] for index in kept), POOL))


def only_one_value(name: str) -> DataError:
    return DataError(f"{name!r} has only one value to learn from. Leave it out.")
