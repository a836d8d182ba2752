"""What the codes of a summary stand for. Each piece numbers levels as it meets them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dlinear.sources.levels import Level, Levels
from dlinear.stats.arrays import Ints
from dlinear.stats.blocks.relabelling import Relabelling, old_codes_of
from dlinear.terms.checks import check_class_count, check_coefficient_count, check_level_count


@dataclass(frozen=True)
class Vocabulary:
    """The levels behind each categorical column's codes, and the classes behind the target's."""

    levels: Mapping[str, Sequence[Level]]
    target: str
    classes: tuple[Level, ...]

    def __post_init__(self) -> None:
        check_class_count(self.target, self.classes)
        n_levels = {name: len(levels) for name, levels in self.levels.items()}
        for name, count in n_levels.items():
            check_level_count(name, count)
        check_coefficient_count(n_levels, len(self.classes))

    def is_same(self, other: Self) -> bool:
        return self.classes == other.classes and all(
            len(own) == len(others) and Levels.of(own).starts_with(Levels.of(others))
            for own, others in zip(self.levels.values(), other.levels.values(), strict=True)
        )

    def union(self, other: Self) -> tuple[Self, Relabelling, Relabelling]:
        """These levels and classes, then the other's new ones; and the way there from each."""
        unions = [a.union(b) for a, b in zip(self._packed(), other._packed(), strict=True)]
        *levels, classes = united = [each for each, _ in unions]
        both = type(self)(dict(zip(self.levels, levels, strict=True)), self.target, classes.values)
        unchanged = [np.arange(len(each)) for each in (*self.levels.values(), self.classes)]
        return both, _change(unchanged, united), _change([codes for _, codes in unions], united)

    def relabelling_from(self, old: Self) -> Relabelling:
        packed = self._packed()
        return _change([a.union(b)[1] for a, b in zip(packed, old._packed(), strict=True)], packed)

    def _packed(self) -> list[Levels]:
        return [Levels.of(each) for each in (*self.levels.values(), self.classes)]


def _change(new_codes: Sequence[Ints], new: Sequence[Levels]) -> Relabelling:
    *levels, classes = map(old_codes_of, new_codes, map(len, new))
    return Relabelling(tuple(levels), classes)
