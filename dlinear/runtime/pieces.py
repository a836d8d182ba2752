"""A piece: the rows that one task reads, as Arrow batches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple, Protocol, TypeAlias

import pyarrow as pa


class Batch(NamedTuple):
    rows: pa.RecordBatch
    origin: str  # where the rows come from, for messages


# Yields one piece's rows, in batches of at most so many. No batch is empty.
Read: TypeAlias = Callable[[int], Iterator[Batch]]


class Fetch(Protocol):
    """What a piece will ask a store for."""

    @property
    def n_cells(self) -> int:
        """How many values that is."""

    @property
    def is_continuation(self) -> bool:
        """Whether it would fetch the last piece's bytes again, unless one task read both."""

    @staticmethod
    def fetching(run: Sequence[Any]) -> AbstractContextManager[None]:
        """A context for reading these fetches in order, in which their bytes are fetched ahead."""


@dataclass(frozen=True)
class Piece:
    """The rows of one task. `read(batch_rows, *inputs)` yields them in order.

    inputs: lazy Dask values, such as a partition, that reach `read` computed.
    n_rows: None when only reading could tell.
    stamp: if it has one, a digest that changes whenever its rows may have.
    fetches: what `read` takes from a store, if it is read to the end.
    spills: whether what is made of it stays on the scratch disk of the worker that reads it.
    """

    read: Callable[..., Iterator[Batch]]
    inputs: tuple[Any, ...] = ()
    n_rows: int | None = None
    stamp: str | None = None
    fetches: tuple[Fetch, ...] = ()
    spills: bool = False

    @property
    def uses_scratch(self) -> bool:
        return self.spills or bool(self.fetches)


def row_edges(pieces: Sequence[Piece]) -> list[int]:
    """Each piece's first row, and then the total. A piece of unknown length counts as empty."""
    return [0, *accumulate(piece.n_rows or 0 for piece in pieces)]
