"""Several summaries from one pass."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from dlinear.stats.blocks.block import Block
from dlinear.stats.summaries.additive import Additive

# By what each is for, the functions that turn a block into a summary.
Summarisers: TypeAlias = Mapping[str, Callable[[Block], Any]]


@dataclass(frozen=True)
class Together(Additive):
    parts: Mapping[str, Any]

    @classmethod
    def of(cls, block: Block, summarisers: Summarisers) -> Self:
        return cls({name: summarise(block) for name, summarise in summarisers.items()})
