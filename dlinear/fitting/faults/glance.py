"""A look at a bounded number of rows, for faults that the schema cannot show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dlinear.errors import DataError
from dlinear.expressions.evaluation import numbers
from dlinear.expressions.tree import Expression, columns_of, compared_columns
from dlinear.runtime.execution import gather_pieces
from dlinear.runtime.pieces import Read
from dlinear.sources.source import Source
from dlinear.stats.summaries.merging import merged
from dlinear.terms.questions import AskLevels, LevelCounts

# Over all pieces. The rows are fewer than `MAX_LEVELS`, so that any column's levels can be counted.
_MOST_ROWS, _MOST_CELLS, _MOST_BYTES = 2**18, 2**24, 2**27
_BATCH_ROWS = 2**13
_TOO_LARGE = 1e154  # to be squared
# Each piece costs a row group, so few are read of a table that is known to be large.
_PIECES, _PIECES_OF_UNKNOWN_LENGTH = 4, 16


class Seen(NamedTuple):
    """What some rows held of one value. levels: None for numbers, or if all were missing."""

    n_present: int = 0
    is_infinite: bool = False
    is_unusable: bool = False
    levels: LevelCounts | None = None


@dataclass(frozen=True)
class Glance:
    """n_rows: how many were looked at. n_all: how many there are; None if that is not known."""

    seen: Mapping[str, Seen] = field(default_factory=dict)
    n_rows: int = 0
    n_all: int | None = None

    @property
    def is_whole(self) -> bool:
        return self.n_rows == self.n_all


def glance(
    source: Source, numeric: Mapping[str, Expression], coded: Mapping[str, Expression]
) -> Glance:
    """At all the rows of a small table, and else at the first of a few pieces spread through it."""
    expressions = [*numeric.values(), *coded.values()]
    columns = columns_of(expressions)
    pieces = source.pieces(columns, compared_columns(expressions))
    lengths = [piece.n_rows for piece in pieces if piece.n_rows is not None]
    n_all = sum(lengths) if len(lengths) == len(pieces) else None
    most, chosen = min(_MOST_ROWS, _MOST_CELLS // max(len(expressions), 1)), pieces
    if n_all is None or n_all > most:
        count = min(_PIECES if n_all else _PIECES_OF_UNKNOWN_LENGTH, len(pieces))
        chosen = [pieces[i] for i in np.linspace(0, len(pieces) - 1, count).round().astype(int)]
        most //= count
    reader = partial(_of_piece, numeric, coded, most, _MOST_BYTES // max(len(chosen), 1))
    parts = gather_pieces(chosen, reader, "Looking for other faults", source.in_memory)
    n_rows = sum(part.n_rows for part in parts)
    if len(chosen) == len(pieces) and all(part.is_whole for part in parts):
        n_all = n_rows
    seen = {name: _together([part.seen[name] for part in parts]) for name in (*numeric, *coded)}
    return Glance(seen, n_rows, n_all)


def _of_piece(
    numeric: Mapping[str, Expression],
    coded: Mapping[str, Expression],
    most_rows: int,
    most_bytes: int,
    read: Read,
    piece: int,
) -> Glance:
    seen = dict.fromkeys((*numeric, *coded), Seen())
    counters = {name: AskLevels(name, each).start("error") for name, each in coded.items()}
    n_rows, n_bytes, is_whole = 0, 0, True
    for rows, _ in read(min(most_rows, _BATCH_ROWS)):
        if n_rows + len(rows) > most_rows or n_bytes > most_bytes:
            is_whole = False
            break
        n_rows, n_bytes = n_rows + len(rows), n_bytes + rows.nbytes
        for name in seen:
            try:
                if name in counters:
                    counters[name].add(rows)
                else:
                    seen[name] = _together([seen[name], _of_numbers(name, numeric[name], rows)])
            except DataError:
                seen[name] = Seen(is_unusable=True)
    for name, counter in counters.items():
        if isinstance(levels := counter.answer(), LevelCounts):
            seen[name] = seen[name]._replace(n_present=int(levels.rows.sum()), levels=levels)
    return Glance(seen, n_rows, n_rows if is_whole else None)


def _of_numbers(name: str, expression: Expression, rows: pa.RecordBatch) -> Seen:
    values = numbers(expression, rows, name)
    largest = np.fmax.reduce(np.abs(values), initial=0.0)
    n_present = len(values) - int(np.isnan(values).sum())
    return Seen(n_present, bool(largest == np.inf), bool(largest > _TOO_LARGE))


def _together(parts: Sequence[Seen]) -> Seen:
    return Seen(
        sum(part.n_present for part in parts),
        any(part.is_infinite for part in parts),
        any(part.is_unusable for part in parts),
        merged(part.levels for part in parts),
    )
