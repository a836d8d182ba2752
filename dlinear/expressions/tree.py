"""An expression is a tree of plain values, which can be compared, saved and walked."""

from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Column:
    column: str


Expression: TypeAlias = Column
