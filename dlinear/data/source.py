"""What every kind of input is reduced to: a schema, and pieces that yield Arrow batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from dlinear.data.schema import Schema

# The size of a piece of a table that is in memory already.
MEMORY_PIECE_CELLS = 2**22


class Batch(NamedTuple):
    rows: pa.RecordBatch
    origin: str  # where the rows come from, for messages


# Yields one piece's rows, in batches of at most so many. None is empty.
Read: TypeAlias = Callable[[int], Iterator[Batch]]


@dataclass(frozen=True)
class Piece:
    """The rows of one task. `read(batch_rows, *inputs)` yields them in order.

    inputs: lazy Dask values, such as a partition, that reach `read` computed.
    n_rows: None when only reading could tell.
    """

    read: Callable[..., Iterator[Batch]]
    inputs: tuple[Any, ...] = ()
    n_rows: int | None = None


def row_edges(pieces: Sequence[Piece]) -> list[int]:
    """Each piece's first row, and then the total. A piece of unknown length counts as empty."""
    return [0, *accumulate(piece.n_rows or 0 for piece in pieces)]


class Source(ABC):
    schema: Schema
    name: str
    in_memory = False
    # Reads of the data that were needed before any pass, such as converting a CSV file.
    n_reads = 0

    @abstractmethod
    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        """Pieces of these columns. Text in `as_codes` may come as Arrow dictionaries."""
