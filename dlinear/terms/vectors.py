"""The variables that have several values in a row: vectors, sparse vectors and tags.

Each is a feature on its own. The encoder reads it from its one raw column.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field

from dlinear.expressions.kinds import Kind
from dlinear.expressions.tree import Column
from dlinear.sources.levels import Level, Positions
from dlinear.sources.schema import Schema
from dlinear.sources.vectors import element_kind
from dlinear.terms.limits import MAX_SPARSE_COLUMNS, MAX_VECTOR_SIZE
from dlinear.terms.variables import Categorical, Numeric, Variable

# Vectors that store under this share of their values stay sparse.
_SPARSE_SHARE = 0.25


@dataclass(frozen=True)
class Vector(Numeric):
    """A numeric column for each of its numbers. means: theirs in training."""

    kind = "vector"
    is_scalar = False

    size: int
    _: KW_ONLY
    means: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if not (0 < self.size <= MAX_VECTOR_SIZE and len(self.means) in (0, self.size)):
            raise ValueError(f"the size of {self.name!r} is not valid")

    @property
    def width(self) -> int:
        return self.size

    def part_names(self) -> list[str]:
        return [f"{self.name}[{index}]" for index in range(self.size)]


@dataclass(frozen=True)
class SparseVector(Categorical):
    """Its levels are its positions, of which a row has some, each with a value.

    is_matrix: whether it is a whole matrix, whose columns are named as an array's.
    """

    kind = "sparse_vector"
    is_scalar = False

    size: int
    is_matrix: bool = False
    levels: Sequence[Level] = field(init=False, default=(), compare=False, repr=False)  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if not 0 < self.size <= MAX_SPARSE_COLUMNS:
            raise ValueError(f"the size of {self.name!r} is not valid")
        vars(self)["levels"] = Positions.up_to(self.size)

    def part_names(self) -> list[str]:
        if self.is_matrix:
            return [f"{self.name}{index}" for index in range(self.size)]
        return [f"{self.name}[{index}]" for index in range(self.size)]


@dataclass(frozen=True)
class Tags(Categorical):
    """A category of which a row has any number of levels. None of them is a reference."""

    kind = "tags"
    is_scalar = False


def variable_of_lists(column: str, schema: Schema, is_declared: bool) -> Variable | None:
    """None unless the column holds tags, or vectors of a size that is allowed.

    is_declared: whether it was asked for as categories, as lists of numbers can be.
    """
    if schema.kind(column) is not Kind.NESTED:
        return None
    kind = element_kind(schema.types[column])
    if kind is Kind.TEXT or (kind is Kind.NUMBER and is_declared):
        return Tags(column, Column(column), is_declared=is_declared)
    if is_declared or not (shape := schema.vectors.get(column)):
        return None
    size, n_stored, is_matrix = shape
    is_dense = not is_matrix and n_stored >= _SPARSE_SHARE * size
    if is_dense and size <= MAX_VECTOR_SIZE:
        return Vector(column, Column(column), size)
    if kind is None and size <= MAX_SPARSE_COLUMNS:
        return SparseVector(column, Column(column), size, is_matrix)
    return None
