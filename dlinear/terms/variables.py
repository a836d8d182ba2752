"""The variables of a model: each is a number or a category that a row gives."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from dlinear.expressions.tree import Expression
from dlinear.sources.levels import Level, level_name
from dlinear.terms.bases import Basis

POOL = "<other>"


@dataclass(frozen=True)
class Named:
    """An expression, under the name that it was written as."""

    name: str
    expression: Expression


@dataclass(frozen=True)
class Numeric(Named):
    """mean, low, high: of the expression in training. The mean fills in for a missing value."""

    basis: Basis | None = None
    mean: float | None = None
    low: float | None = None
    high: float | None = None
    kind: Literal["numeric"] = "numeric"

    @property
    def width(self) -> int:
        return self.basis.width if self.basis else 1

    def part_names(self) -> list[str]:
        return [f"{self.name}[{k + 1}]" for k in range(self.width)] if self.basis else [self.name]


@dataclass(frozen=True)
class Categorical(Named):
    """label: what stands before a level in a term's name, if not the name.
    is_declared: whether the user asked for categories, which turns off the guards on meaning.
    reference: the baseline that the user asked for, if any.
    is_pooled: whether a value that is not a level counts as the level `POOL`.
    levels: those met in training, in the order in which they are listed.
    baseline: the position of the level that the others are compared with.
    """

    label: str | None = None
    is_declared: bool = False
    reference: Level = None
    is_pooled: bool = False
    levels: tuple[Level, ...] = ()
    baseline: int = 0
    kind: Literal["categorical"] = "categorical"

    def __post_init__(self) -> None:
        if not 0 <= self.baseline < max(len(self.levels), 1):
            raise ValueError(f"the baseline of {self.name!r} is not one of its levels")

    @property
    def own_levels(self) -> tuple[Level, ...]:
        """Those that the data holds."""
        return tuple(x for x in self.levels if x != POOL) if self.is_pooled else self.levels

    def part_names(self) -> list[str]:
        return [f"{self.label or self.name}[{level_name(level)}]" for level in self.levels]


Variable: TypeAlias = Numeric | Categorical


def keys_of(levels: Iterable[Level]) -> list[str]:
    """Levels as JSON, so that one column of text can hold levels of any types, joined by commas."""
    return list(map(json.dumps, levels))


def levels_in(keys: Iterable[Level]) -> list[list[Level]]:
    """The levels that were joined in each key."""
    return json.loads(f"[{','.join(f'[{key}]' for key in keys)}]")
