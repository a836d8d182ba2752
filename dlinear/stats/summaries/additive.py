"""Summaries that merge by adding up each of their fields."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self


@dataclass(frozen=True)
class Additive:
    """A base class. A field is a number, an array or a summary; a tuple or a mapping of those; or
    None for something that was not asked for."""

    def merge(self, other: Self) -> Self:
        names = (field.name for field in fields(self))
        return type(self)(*(_sum(getattr(self, name), getattr(other, name)) for name in names))


def _sum(a: Any, b: Any) -> Any:
    if a is None or b is None:
        return None
    if hasattr(a, "merge"):
        return a.merge(b)
    if isinstance(a, tuple):
        return tuple(_sum(*both) for both in zip(a, b, strict=True))
    if isinstance(a, Mapping):
        return {key: _sum(own, b[key]) for key, own in a.items()}
    return a + b
