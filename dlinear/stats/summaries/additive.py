"""Summaries that merge by adding up each of their fields."""

from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Additive:
    """A base class. A field is a number, an array or a summary; a tuple or a dict of those; or
    None for something that was not asked for."""

    def merge(self, other: Self) -> Self:
        names: tuple[str, ...] = self.__match_args__  # the fields, far sooner than from `fields`
        return type(self)(*[_sum(getattr(self, name), getattr(other, name)) for name in names])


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
