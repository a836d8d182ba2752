"""A source with further columns, which are computed from its own as they stream by."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import pyarrow as pa

from dlinear.expressions.evaluation import evaluate
from dlinear.expressions.kinds import value_type
from dlinear.expressions.tree import Expression, columns_of, compared_columns
from dlinear.runtime.definitions import digest_of_definition
from dlinear.runtime.pieces import Batch, Piece
from dlinear.runtime.summary_file import token
from dlinear.sources.schema import Schema
from dlinear.sources.source import Source, Wrapper, batch_of

# Gives the further columns of each batch of one piece. It may remember the earlier batches.
Compute: TypeAlias = Callable[[pa.RecordBatch], Mapping[str, pa.Array]]


class Computed(Wrapper):
    """needs: the columns that the others are computed from. coded: those that may be dictionaries.
    start: makes the `Compute` of one piece. Calling one on an empty batch checks the types of the
        raw columns, and gives those of the new ones.
    definitions: a user's classes that it runs. Work that was kept is stale once they are edited.
    """

    def __init__(
        self,
        base: Source,
        needs: Sequence[str],
        coded: Collection[str],
        start: Callable[[], Compute],
        definitions: Sequence[type] = (),
    ) -> None:
        self._definitions = definitions
        self._needs, self._coded, self._start = needs, coded, start
        columns = start()(base.schema.no_rows(needs))
        self._made = frozenset(columns)
        super().__init__(base, own_columns=self._made)
        self.schema = with_types_of(columns, base.schema)

    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        if self._made.isdisjoint(columns):
            return self.base.pieces(columns, as_codes)
        read = list(dict.fromkeys([*(n for n in columns if n not in self._made), *self._needs]))
        coded = [name for name in read if name in as_codes or name in self._coded]
        pieces = self.base.pieces(read, coded)
        stamped = any(piece.stamp for piece in pieces)
        own = [token(self._start), *map(digest_of_definition, self._definitions)] if stamped else []
        return [
            replace(
                piece,
                read=partial(_read, piece.read, self._start, columns),
                stamp=piece.stamp and token([piece.stamp, *own]),
            )
            for piece in pieces
        ]


def with_types_of(columns: Mapping[str, pa.Array], schema: Schema) -> Schema:
    types = {name: value_type(column.type) for name, column in columns.items()}
    return replace(schema, types={**schema.types, **types}, extras=schema.extras.union(types))


def with_column(source: Source, name: str, expression: Expression) -> Source:
    start = partial(partial, _one, name, expression)
    return Computed(source, columns_of([expression]), compared_columns([expression]), start)


def extended(batch: Batch, compute: Compute, columns: Iterable[str]) -> Batch:
    """A batch of these columns, each of which is computed or is taken from this batch."""
    rows, names, made = batch.rows, list(columns), compute(batch.rows)
    if not made:
        return batch
    arrays = [made[name] if name in made else rows.column(name) for name in names]
    return Batch(batch_of(arrays, names, len(rows)), batch.origin)


def _one(name: str, expression: Expression, rows: pa.RecordBatch) -> dict[str, pa.Array]:
    return {name: evaluate(expression, rows)}


def _read(
    read: Callable[..., Iterator[Batch]],
    start: Callable[[], Compute],
    columns: Sequence[str],
    *arguments: Any,
) -> Iterator[Batch]:
    compute = start()
    return (extended(batch, compute, columns) for batch in read(*arguments))
