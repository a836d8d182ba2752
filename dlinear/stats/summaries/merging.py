"""What a summary is, and the ways to make one out of others."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeAlias, TypeVar

from dlinear.stats.blocks.block import Block


class Mergeable(Protocol):
    def merge(self, other: Self) -> Self: ...


S = TypeVar("S", bound=Mergeable)
# By what each is for, the functions that turn a block into a summary.
Summarisers: TypeAlias = Mapping[str, Callable[[Block], Any]]


def merged(summaries: Iterable[S | None]) -> S | None:
    """None stands for no rows."""
    total = None
    for summary in summaries:
        if summary is not None:
            total = summary if total is None else total.merge(summary)
    return total


@dataclass(frozen=True)
class Additive:
    """The base of a summary that merges by adding up each field. A field is a number, an array or a
    summary; a tuple or a dict of those; or None for something that was not asked for."""

    def merge(self, other: Self) -> Self:
        names: tuple[str, ...] = self.__match_args__  # the fields, far sooner than from `fields`
        return type(self)(*[_sum(getattr(self, name), getattr(other, name)) for name in names])


@dataclass(frozen=True)
class Together(Additive):
    """Several summaries from one pass."""

    parts: Mapping[str, Any]

    @classmethod
    def of(cls, block: Block, summarisers: Summarisers) -> Self:
        return cls({name: summarise(block) for name, summarise in summarisers.items()})


@dataclass(frozen=True)
class InOrder:
    """Several summaries by position. Unlike in `Together`, None stands for no rows."""

    each: tuple[Any, ...]

    def merge(self, other: Self) -> Self:
        return type(self)(tuple(map(merged, zip(self.each, other.each, strict=True))))


def _sum(a: Any, b: Any) -> Any:
    if a is None or b is None:
        return None
    if hasattr(a, "merge"):
        return a.merge(b)
    if isinstance(a, tuple):
        return tuple(map(_sum, a, b))
    if isinstance(a, dict):
        return {key: _sum(own, b[key]) for key, own in a.items()}
    return a + b
