"""What the codes of a summary stand for. Each piece numbers levels as it meets them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dlinear.sources.levels import Level, Levels
from dlinear.stats.arrays import Ints
from dlinear.stats.blocks.relabelling import Relabelling, old_codes_of
from dlinear.terms.checks import check_class_count, check_coefficient_count, check_level_count
from dlinear.terms.encoder import Encoder
from dlinear.terms.encoding import Encoding


@dataclass(frozen=True)
class Vocabulary:
    """The levels behind each categorical column's codes, and the classes behind the target's.

    orders: for each categorical column, its categories if they are ordered. Only the survey's own
    vocabulary has them.
    """

    levels: Mapping[str, Sequence[Level]]
    target: str
    classes: tuple[Level, ...]
    orders: tuple[tuple[Level, ...], ...] = ()

    def __post_init__(self) -> None:
        check_class_count(self.target, self.classes)
        n_levels = {name: len(levels) for name, levels in self.levels.items()}
        for name, count in n_levels.items():
            check_level_count(name, count)
        check_coefficient_count(n_levels, len(self.classes))

    @classmethod
    def met_by(cls, encoder: Encoder, encoding: Encoding) -> Self:
        """In the rows that it has encoded so far."""
        coders = zip(encoding.categorical, encoder.coders, strict=True)
        return cls(
            {name: coder.levels for name, coder in coders},
            encoding.target or "",
            encoder.class_coder.levels.values if encoding.classify else (None,),
            tuple(coder.order for coder in encoder.coders),
        )

    @property
    def n_levels(self) -> list[int]:
        return list(map(len, self.levels.values()))

    def is_same(self, other: Self) -> bool:
        return (self.classes, self.orders) == (other.classes, other.orders) and all(
            len(own) == len(others) and Levels.of(own).starts_with(Levels.of(others))
            for own, others in zip(self.levels.values(), other.levels.values(), strict=True)
        )

    def union(self, other: Self) -> tuple[Self, Relabelling, Relabelling]:
        """These levels and classes, then the other's new ones; and how to relabel each side."""
        unions = [a.union(b) for a, b in zip(self._packed(), other._packed(), strict=True)]
        *levels, classes = united = [each for each, _ in unions]
        orders = tuple(max(both, key=len) for both in zip(self.orders, other.orders, strict=True))
        by_name = dict(zip(self.levels, levels, strict=True))
        both = type(self)(by_name, self.target, classes.values, orders)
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
