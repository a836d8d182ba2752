"""The variables of a model: each is a number or a category that a row gives."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from dlinear.expressions.tree import Expression
from dlinear.sources.levels import Level


@dataclass(frozen=True)
class Numeric:
    """mean, low, high: of the expression in training. The mean fills in for a missing value."""

    name: str
    expression: Expression
    mean: float | None = None
    low: float | None = None
    high: float | None = None
    kind: Literal["numeric"] = "numeric"

    @property
    def column_names(self) -> list[str]:
        return [self.name]


@dataclass(frozen=True)
class Categorical:
    """is_declared: whether the user asked for categories, which turns off the guards on meaning.
    levels: those met in training, in the order in which they are listed.
    baseline: the position of the level that the others are compared with, if there is no penalty.
    """

    name: str
    expression: Expression
    is_declared: bool = False
    levels: tuple[Level, ...] = ()
    baseline: int = 0
    kind: Literal["categorical"] = "categorical"

    def __post_init__(self) -> None:
        if not 0 <= self.baseline < max(len(self.levels), 1):
            raise ValueError(f"the baseline of {self.name!r} is not one of its levels")


Variable: TypeAlias = Numeric | Categorical
