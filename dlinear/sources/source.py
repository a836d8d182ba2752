"""What every kind of input is reduced to: a schema, and pieces that yield Arrow batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from dlinear.runtime.footprint import Footprint
from dlinear.runtime.pieces import Batch, Piece, Read, row_edges
from dlinear.sizes import SIZES
from dlinear.sources.row_order import require_same_shuffles
from dlinear.sources.schema import ROW_NUMBER, Schema
from dlinear.sources.vectors import VectorShape

# The length of a batch where no fit chooses one, as in counting rows or filling a DataFrame.
BATCH_ROWS = 2**15
# A wider table is cut as if it had this many columns, since few of them may be read.
_MAX_COUNTED_COLUMNS = 256


class Derived(NamedTuple):
    """Further columns. `compute` reads the columns in `needs`, and gives a row for each row.

    as_codes: those of them that it uses as levels or compares.
    """

    needs: Sequence[str]
    compute: Callable[[Read], pa.Table]
    as_codes: Collection[str] = ()


class Source(ABC):
    """A table. A subclass sets `schema` and `name`, and defines `pieces`; the rest is optional."""

    schema: Schema
    name: str
    # The condition that its rows were chosen by, if any.
    selection: str | None = None
    in_memory = False
    # Whether it gives only a small share of the rows that it reads, which are then worth keeping.
    is_thinned = False
    # Whether its columns are known by position, and results should be arrays too.
    is_array = False
    # The column that labels the rows of its DataFrame. Without one, they are numbered.
    index_column: str | None = None
    _n_reads = 0

    @abstractmethod
    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        """Pieces of these columns. Those in `as_codes` are used as levels or compared, so no
        widening may change what they equal. Text among them may come as Arrow dictionaries.

        Each piece holds the same rows whatever the columns.
        """

    @property
    def n_reads(self) -> int:
        """How often the data was read to make the pieces, such as to convert a CSV file."""
        return self._n_reads

    @property
    def description(self) -> str:
        return f"{self.name}, where {self.selection}" if self.selection else self.name

    @cached_property
    def footprint(self) -> Footprint:
        """The paths that it reads, which no output may touch. A source that lists files sets it.

        By default: those of the sources and Dask collections among its attributes.
        """
        return Footprint.found_in(list(vars(self).values()))

    def as_written(
        self, levels: Collection[str] = (), kept: Collection[str] = (), text: Collection[str] = ()
    ) -> Self:
        """The same rows, with some columns that were parsed from text as that text again.

        levels, kept: used as categories, or copied to the output. They become text only where
        their numbers would lose something for that use.
        text: compared with levels that are text.
        """
        return self

    def with_vectors(self, shapes: Mapping[str, VectorShape]) -> Self:
        """The same rows, whose vectors are expected to have these shapes."""
        if not shapes:
            return self
        source = copy(self)
        source.schema = replace(self.schema, vectors={**self.schema.vectors, **shapes})
        return source

    def may_have_nulls(self, name: str) -> bool:
        return True

    def require_same_order(self, values: Any, role: str) -> None:
        """Refuse a target or weights, given apart, whose rows are not in the order of these."""
        require_same_shuffles(None, values, role)

    def row_width(self, columns: Collection[str]) -> int:
        """About how many values a row has in these columns, as a `width` for `partitions`."""
        return len(columns)

    def partitions(
        self, columns: Sequence[str], as_codes: Collection[str] = (), width: int | None = None
    ) -> list[list[Piece]]:
        """Each piece, cut into runs of rows that fit in memory at `width` values a row.

        The cuts depend on `width` and never on the columns, since a draw counts its strata in
        the same partitions from which it later reads whole rows.

        The columns may include `ROW_NUMBER`. A partition's `read` takes `columns=`, to read only
        some of them, because Dask chooses those long after a DataFrame is made.
        """
        pieces = self._cut([name for name in columns if name != ROW_NUMBER], as_codes, width)
        starts = iter(row_edges(list(chain(*pieces))))
        return [
            [
                replace(p, read=partial(_numbered, p.read, next(starts), columns=columns))
                for p in cut
            ]
            for cut in pieces
        ]

    def _cut(
        self, columns: Sequence[str], as_codes: Collection[str], width: int | None
    ) -> list[list[Piece]]:
        """Overridden by a source whose pieces may be large, or which can skip columns."""
        pieces = self.pieces(columns, as_codes)
        return [[replace(piece, read=partial(_selected, piece.read))] for piece in pieces]


class Wrapper(Source):
    """A source that is made from another, and is like it in all that a subclass leaves alone.

    own_columns: those that it supplies or tests, whose types must stay as they are.
    """

    def __init__(self, base: Source, own_columns: Collection[str] = ()) -> None:
        self.base, self._own_columns = base, frozenset(own_columns)
        self.schema, self.name, self.selection = base.schema, base.name, base.selection
        self.in_memory, self.index_column = base.in_memory, base.index_column
        self.is_thinned = base.is_thinned

    @property
    def n_reads(self) -> int:
        return self.base.n_reads

    def as_written(
        self, levels: Collection[str] = (), kept: Collection[str] = (), text: Collection[str] = ()
    ) -> Self:
        base = self.base.as_written(
            *(set(each) - self._own_columns for each in (levels, kept, text))
        )
        if base is self.base:
            return self
        wrapper = copy(self)
        changed = base.schema.types.items() - self.base.schema.types.items()
        types = {**self.schema.types, **{n: t for n, t in changed if n in self.schema.types}}
        wrapper.base, wrapper.schema = base, replace(self.schema, types=types)
        return wrapper

    def with_vectors(self, shapes: Mapping[str, VectorShape]) -> Self:
        wrapper = super().with_vectors(shapes)
        wrapper.base = self.base.with_vectors(shapes)
        return wrapper

    def require_same_order(self, values: Any, role: str) -> None:
        self.base.require_same_order(values, role)


def row_ranges(n_rows: int, n_columns: int) -> list[slice]:
    """The pieces of a table that is in memory."""
    step = max(SIZES.memory_piece_cells // min(max(n_columns, 1), _MAX_COUNTED_COLUMNS), 1)
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def batch_of(arrays: Sequence[pa.Array], names: Sequence[str], n_rows: int) -> pa.RecordBatch:
    """A batch that has its length even without columns."""
    if not arrays:
        return pa.record_batch({"": pa.nulls(n_rows)}).select([])
    return pa.RecordBatch.from_arrays(arrays, names)


def _selected(
    read: Callable[..., Iterator[Batch]], *arguments: Any, columns: Sequence[str]
) -> Iterator[Batch]:
    return (Batch(rows.select(columns), origin) for rows, origin in read(*arguments))


def _numbered(
    read: Callable[..., Iterator[Batch]], start: int, *arguments: Any, columns: Sequence[str]
) -> Iterator[Batch]:
    for rows, origin in read(*arguments, columns=[name for name in columns if name != ROW_NUMBER]):
        if ROW_NUMBER in columns:
            rows = rows.append_column(ROW_NUMBER, pa.array(np.arange(start, start + len(rows))))
        start += len(rows)
        yield Batch(rows, origin)
