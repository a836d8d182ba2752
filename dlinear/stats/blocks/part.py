"""What a block asks of each of its parts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np

from dlinear.stats.arrays import Floats, Ints


class BlockPart(ABC):
    """Adjacent columns P of the design matrix that are stored in one way, as in tabmat.

    A subclass is a frozen dataclass. `Block` gives it contiguous float64 arrays of the right
    lengths, and D is always a diagonal matrix that comes as a vector of (n,).

    width: the number of columns.
    """

    width: int

    @property
    @abstractmethod
    def n_bytes(self) -> int: ...

    @abstractmethod
    def times(self, coefficients: Floats) -> Floats:
        """PB: (width, k) to (n, k)."""

    @abstractmethod
    def transpose_times(self, values: Floats) -> Floats:
        """P'V: (n, k) to (width, k)."""

    @abstractmethod
    def gram(self, diagonal: Floats) -> Floats:
        """P'DP. If no row has a value in two columns, it may be only the diagonal, (width,)."""

    @abstractmethod
    def take(self, rows: Ints | slice) -> Self: ...

    @classmethod
    @abstractmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        """The rows of all the parts, in the columns of the last."""

    def cross(self, other: "BlockPart", diagonal: Floats) -> Floats:
        """P'DQ, for another part Q.

        A new kind of part overrides this for every kind that it can meet in a block. The older
        kinds leave to it the products that they do not know.
        """
        return other.cross(self, diagonal).T

    def add_times(self, coefficients: Floats, out: Floats) -> None:
        """out += PB."""
        out += self.times(coefficients)

    def squares(self, diagonal: Floats) -> Floats:
        """The diagonal of P'DP. A part that can be very wide overrides this."""
        return diagonal_of(self.gram(diagonal))

    def reordered(self, order: Ints) -> Self:
        """As `take`, for a permutation of all the rows."""
        return self.take(order)

    def relabelled(self, old_codes: Ints) -> Self:
        """With its levels renumbered, if it has any. See `Relabelling`."""
        return self

    def packed(self) -> Self:
        """In as little memory as loses nothing. It gives no products until it is `unpacked`."""
        return self

    def unpacked(self) -> Self:
        return self


def diagonal_of(gram: Floats) -> Floats:
    return gram if gram.ndim == 1 else np.diagonal(gram)
