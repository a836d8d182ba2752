"""Several summaries from one pass."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from dlinear.stats.blocks.block import Block

# By what each is for, the functions that turn a block into a summary.
Summarisers: TypeAlias = Mapping[str, Callable[[Block], Any]]


@dataclass(frozen=True)
class Together:
    parts: Mapping[str, Any]

    @classmethod
    def of(cls, block: Block, summarisers: Summarisers) -> Self:
        return cls({name: summarise(block) for name, summarise in summarisers.items()})

    def merge(self, other: Self) -> Self:
        return type(self)({name: own.merge(other.parts[name]) for name, own in self.parts.items()})
