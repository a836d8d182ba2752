"""The mean and the range of the offset, which a model's starting intercept must allow for."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dlinear.stats.blocks.block import Block


@dataclass(frozen=True)
class OffsetSums:
    weight: float
    total: float
    low: float
    high: float

    @classmethod
    def of(cls, block: Block) -> Self:
        offset = np.zeros(len(block)) if block.offset is None else block.offset
        low, high = float(offset.min(initial=np.inf)), float(offset.max(initial=-np.inf))
        return cls(float(block.weight.sum()), float(block.weight @ offset), low, high)

    def merge(self, other: Self) -> Self:
        low, high = min(self.low, other.low), max(self.high, other.high)
        return type(self)(self.weight + other.weight, self.total + other.total, low, high)

    @property
    def mean(self) -> float:
        return self.total / self.weight
