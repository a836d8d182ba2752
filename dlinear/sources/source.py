"""What every kind of input is reduced to: a schema, and pieces that yield Arrow batches."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from functools import cached_property

from dlinear.runtime.footprint import Footprint
from dlinear.runtime.pieces import Piece
from dlinear.sources.schema import Schema

# The size of a piece of a table that is in memory already.
MEMORY_PIECE_CELLS = 2**22


class Source(ABC):
    schema: Schema
    name: str
    in_memory = False
    # Reads of the data that were needed before any pass, such as converting a CSV file.
    n_reads = 0

    @cached_property
    def footprint(self) -> Footprint:
        """The paths that it reads, which no output may touch. A source that lists files sets it.

        By default: those of the sources and Dask collections among its attributes.
        """
        return Footprint.found_in(list(vars(self).values()))

    @abstractmethod
    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        """Pieces of these columns. Text in `as_codes` may come as Arrow dictionaries."""
