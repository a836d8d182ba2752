"""Dask DataFrames whose rows can be streamed from their source, without going through pandas.

That holds for a frame that dlinear made, and still after column selections and `dropna`. A step is
recognised by repeating it on the parent frame, and finding that Dask builds the same expression.
Any other frame is read partition by partition.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from dlinear.runtime.dask_internals import (
    DaskFrame,
    call_when_unused,
    frame_token,
    is_dask_frame,
    last_step,
)
from dlinear.runtime.pieces import Piece
from dlinear.sources.frames.lazy import to_dask
from dlinear.sources.frames.tables import DaskTable
from dlinear.sources.source import Source
from dlinear.sources.subsets import without_nulls


class Lineage(NamedTuple):
    """Where a frame's rows come from.

    width: the number of columns by which the size of its partitions was chosen.
    complete: the columns whose nulls `dropna` has removed.
    """

    source: Source
    width: int
    complete: frozenset[str] = frozenset()


# By the token of each frame that was made here, for as long as it or a frame made from it lives.
_lineages: dict[str, Lineage] = {}


class StreamedTable(DaskTable):
    """further: columns of the source that the frame has left out, to be read all the same."""

    def __init__(self, frame: DaskFrame, lineage: Lineage, further: Sequence[str] = ()) -> None:
        self.frame, self.lineage = frame, lineage
        self._rows = without_nulls(lineage.source, sorted(lineage.complete))
        self.name, self.footprint = self._rows.name, self._rows.footprint
        self.selection = self._rows.selection
        self.index_column, self.is_thinned = self._rows.index_column, self._rows.is_thinned
        types = self._rows.schema.types
        hidden = {name for name in [self.index_column] if name and name not in frame.columns}
        self.schema = replace(
            self._rows.schema,
            types={name: types[name] for name in [*frame.columns, *further, *hidden]},
            extras=frozenset(hidden),
        )

    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        return self._rows.pieces(columns, as_codes)

    def partitions(
        self, columns: Sequence[str], as_codes: Collection[str] = (), width: int | None = None
    ) -> list[list[Piece]]:
        return self._rows.partitions(columns, as_codes, self.lineage.width)

    def inspect(self, columns: Collection[str]) -> None:
        """The source has told every type."""

    def may_have_nulls(self, name: str) -> bool:
        return self._rows.may_have_nulls(name)

    def frame_of(self, subset: Source) -> DaskFrame:
        divisions = self.frame.divisions if self.frame.known_divisions else None
        return streamed_frame(subset, list(self.frame.columns), divisions)

    def holds(self, values: Any, name: str) -> bool:
        """Whether the values are the source's column of this name, in these very rows."""
        is_series = is_dask_frame(values) and values.name == name
        return is_series and lineage_of(values) == self.lineage


def streamed_frame(
    source: Source, columns: Sequence[str] | None = None, divisions: Sequence[Any] | None = None
) -> DaskFrame:
    """`to_dask(source, columns)`, which `lineage_of` will know."""
    source = source.as_written(source.schema.dictionaries)
    columns = source.schema.default_columns if columns is None else list(columns)
    frame = to_dask(source, columns, divisions=divisions)
    if not source.in_memory and len(set(columns)) == len(columns):
        token = frame_token(frame)
        _lineages[token] = Lineage(source, len(columns))
        call_when_unused(frame, partial(_lineages.pop, token, None))
    return frame


def lineage_of(frame: DaskFrame) -> Lineage | None:
    """None unless the frame's rows can be streamed from a source."""
    token = frame_token(frame)
    if token in _lineages or (made_from := last_step(frame)) is None:
        return _lineages.get(token)
    parent, arguments = made_from
    for step, complete in _steps(parent, arguments):
        with suppress(KeyError, TypeError, ValueError):  # the argument named no columns after all
            if frame_token(step()) == token and (found := lineage_of(parent)):
                return found._replace(complete=found.complete.union(complete))
    return None


def _steps(
    parent: DaskFrame, arguments: Sequence[object]
) -> Iterator[tuple[Callable[[], DaskFrame], Sequence[str]]]:
    """The calls that may have had these arguments, each with the columns whose nulls it drops."""
    for names in (None, *(each for each in arguments if isinstance(each, str | list | tuple))):
        subset = parent.columns if names is None else [names] if isinstance(names, str) else names
        yield partial(parent.dropna, subset=names), subset
        yield partial(parent.dropna, subset=names, how="any"), subset
        if names is not None:
            yield partial(parent.__getitem__, names), ()
            yield partial(parent.drop, columns=names), ()
