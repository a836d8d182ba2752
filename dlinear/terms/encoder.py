"""From Arrow batches to blocks: one copy, into a reused column-major buffer."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dlinear.errors import DataError
from dlinear.runtime.pieces import Batch, Read
from dlinear.sources.levels import MISSING, UNSEEN, Coder, KnownLevels
from dlinear.sources.schema import Kind, kind_of, listing, to_float64
from dlinear.stats.arrays import Bools, Floats, Ints
from dlinear.stats.blocks.block import RANK_BITS, Block
from dlinear.stats.draws import ranks_within
from dlinear.terms.encoding import Encoding, missing_values
from dlinear.terms.joining import joined, short_runs

# Past this, a block's tables of levels cost more than the cache saves, and a batch is one block.
_MANY_LEVELS = 500


class Encoded(NamedTuple):
    """kept: which rows of the batch are in the block; None for all.
    n_skipped: rows left out for a missing value or an unseen level, not for a weight of zero.
    gaps: (rows, numeric columns), where a number was filled in; None for nowhere.
    room: the block's dense columns, and a spare one after them.
    """

    block: Block
    kept: Ints | None
    n_skipped: int
    gaps: Bools | None
    room: Floats


class _Columns(NamedTuple):
    """A batch as NumPy arrays. skipped: rows that are known to be left out so far."""

    numbers: list[np.ndarray]
    codes: list[Ints]
    target: np.ndarray
    weight: Floats
    skipped: Bools
    origin: str


class Encoder:
    """Encodes the batches of one piece, in order. Each block is valid until the next is made."""

    def __init__(self, encoding: Encoding, piece: int) -> None:
        self._encoding = encoding
        self._piece = piece
        self._block_rows = encoding.block_rows
        self._shift = encoding.shift
        self._buffer = np.empty(0)
        self._class_rows = np.zeros(1, dtype=np.int64)
        self.coders = [
            Coder(name, known, missing_is_level=encoding.missing == "fill")
            for name, known in zip(encoding.categorical, encoding.known_levels, strict=True)
        ]
        self.class_coder = Coder(
            encoding.target or "", KnownLevels(encoding.classes) if encoding.classes else None
        )

    def encode_all(self, read: Read) -> Iterator[Encoded]:
        """Short batches, as of small files, share a block."""
        for run in short_runs(read(self._encoding.batch_rows), self._block_rows):
            try:
                columns = self._columns(joined(run))
                for rows in self._blocks_of(len(columns.weight)):
                    yield self._encode(columns, rows)
            except DataError:
                for batch in run:  # so that the message names the very file
                    self.encode(batch)
                raise

    def encode(self, batch: Batch) -> Encoded:
        """As one block."""
        return self._encode(self._columns(batch), slice(None))

    def _blocks_of(self, n_rows: int) -> list[slice]:
        if sum(map(len, self.coders)) > _MANY_LEVELS:
            return [slice(None)]
        step = ceil(n_rows / ceil(n_rows / self._block_rows))
        return [slice(start, start + step) for start in range(0, n_rows, step)]

    def _columns(self, batch: Batch) -> _Columns:
        skipped = np.zeros(len(batch.rows), dtype=bool)
        target, weight = self._target(batch, skipped), self._weight(batch, skipped)
        numbers = [_numbers(batch, name) for name in self._encoding.numeric]
        codes = self._categorical(batch, skipped)
        return _Columns(numbers, codes, target, weight, skipped, batch.origin)

    def _encode(self, columns: _Columns, rows: slice) -> Encoded:
        encoding = self._encoding
        skipped, weight = columns.skipped[rows], columns.weight[rows]
        room, gaps = self._numeric(
            [each[rows] for each in columns.numbers], skipped, columns.origin
        )
        block = Block(
            room,
            np.zeros(len(encoding.numeric)) if self._shift is None else self._shift,
            tuple(each[rows] for each in columns.codes),
            tuple(len(coder) + (encoding.unseen == "reference") for coder in self.coders),
            columns.target[rows],
            weight,
            np.empty(len(room), np.int64),
        )
        kept = None
        if skipped.any() or not weight.all():
            kept = np.flatnonzero(~skipped & (weight != 0))
            block, gaps = block.take(kept), None if gaps is None else gaps[kept]
        room, block = block.dense, replace(block, dense=block.dense[:, :-1])
        if self._shift is None and len(block):
            self._choose_shift(block)
        if gaps is not None:
            filled = 0.0 if encoding.fill is None else encoding.fill - block.shift
            np.copyto(block.dense[:, 1:], filled, where=gaps)
        self._number_rows(block)
        return Encoded(block, kept, int(np.count_nonzero(skipped)), gaps, room)

    def _numeric(
        self, numbers: list[np.ndarray], skipped: Bools, origin: str
    ) -> tuple[Floats, Bools | None]:
        names = self._encoding.numeric
        size = len(skipped) * (len(names) + 2)
        if len(self._buffer) < size:
            self._buffer = np.empty(size)
        room = self._buffer[:size].reshape(len(names) + 2, len(skipped))
        columns = room[:-1]
        columns[0] = 1.0
        shift = np.zeros(len(names)) if self._shift is None else self._shift
        with np.errstate(invalid="ignore", over="ignore"):
            for values, offset, column in zip(numbers, shift.tolist(), columns[1:], strict=True):
                np.subtract(values, offset, column)
            # One product finds the columns that hold a NaN or an infinity.
            suspects = np.flatnonzero(~np.isfinite(columns[1:] @ columns[0]))
        fills = self._encoding.missing == "fill" and len(suspects)
        gaps = np.zeros(columns[1:].shape, dtype=bool) if fills else None
        for index in suspects:
            absent = _nan_rows(columns[1 + index], names[index], origin)
            if gaps is None:
                self._skip(skipped, absent, names[index], origin, can_fill=True)
            else:
                gaps[index] = absent
        return room.T, None if gaps is None else gaps.T

    def _categorical(self, batch: Batch, skipped: Bools) -> list[Ints]:
        columns = []
        for name, coder in zip(self._encoding.categorical, self.coders, strict=True):
            codes = coder.codes(batch.rows.column(name))
            if codes.min(initial=0) < 0:
                self._skip(skipped, codes == MISSING, name, batch.origin, can_fill=True)
                unseen = codes == UNSEEN
                if self._encoding.unseen == "reference":
                    codes[unseen] = len(coder)
                elif self._encoding.unseen == "null":
                    skipped |= unseen
                elif unseen.any():
                    raise DataError(
                        f"Column {name!r} holds {_first(batch, name, unseen)!r} in {batch.origin}, "
                        'a level not met in training. Set unseen="null" or unseen="reference".'
                    )
            columns.append(codes)
        return columns

    def _target(self, batch: Batch, skipped: Bools) -> np.ndarray:
        name = self._encoding.target
        if name is None:
            return np.zeros(len(skipped))
        if not self._encoding.classify:
            return self._required_numbers(batch, name, skipped)
        codes = self.class_coder.codes(batch.rows.column(name))
        if codes.min(initial=0) < 0:
            self._skip(skipped, codes == MISSING, name, batch.origin, can_fill=False)
            if (unseen := codes == UNSEEN).any():
                raise DataError(
                    f"Column {name!r} holds {_first(batch, name, unseen)!r} in {batch.origin}, but "
                    f"the model's classes are {listing(self.class_coder.levels)}. Use its labels."
                )
        return codes

    def _weight(self, batch: Batch, skipped: Bools) -> Floats:
        name = self._encoding.weight
        if name is None:
            return np.ones(len(skipped))
        weight = self._required_numbers(batch, name, skipped)
        if (weight < 0).any():
            raise DataError(
                f"Column {name!r} has negative weights in {batch.origin}. Weights must be zero or "
                "more."
            )
        return weight

    def _required_numbers(self, batch: Batch, name: str, skipped: Bools) -> Floats:
        values = _numbers(batch, name).astype(float, copy=False)
        if not np.isfinite(values).all():
            self._skip(
                skipped, _nan_rows(values, name, batch.origin), name, batch.origin, can_fill=False
            )
        return values

    def _skip(self, skipped: Bools, rows: Bools, name: str, origin: str, can_fill: bool) -> None:
        if self._encoding.missing == "error" and rows.any():
            raise missing_values(name, f"has missing values in {origin}", can_fill)
        skipped |= rows

    def _choose_shift(self, block: Block) -> None:
        """A middle value of the first rows. Being one of them, it keeps whole numbers exact."""
        head = np.sort(block.dense[:255, 1:], axis=0)
        middle = np.maximum(np.isfinite(head).sum(axis=0) - 1, 0) // 2
        self._shift = np.nan_to_num(head[middle, np.arange(head.shape[1])])
        block.dense[:, 1:] -= self._shift
        block.shift[:] = self._shift

    def _number_rows(self, block: Block) -> None:
        first_id = self._piece << RANK_BITS
        if not (self._encoding.classify and self._encoding.target):
            block.row_id[:] = np.arange(len(block)) + (first_id + self._class_rows[0])
            self._class_rows += len(block)
            return
        seen = np.zeros(max(len(self.class_coder), 1), dtype=np.int64)
        seen[: len(self._class_rows)] = self._class_rows
        block.row_id[:] = ranks_within(block.target, seen + first_id)
        self._class_rows = seen + np.bincount(block.target, minlength=len(seen))


def _numbers(batch: Batch, name: str) -> np.ndarray:
    """A column's values, with NaN for nulls. A plain float64 column is not copied."""
    array = batch.rows.column(name)
    if array.type != pa.float64():
        if kind_of(array.type) not in (Kind.NUMBER, Kind.EMPTY):
            raise DataError(
                f"Column {name!r} holds {kind_of(array.type)} in {batch.origin}, where numbers "
                "are needed. Convert it to numbers."
            )
        array = to_float64(array)
    return array.to_numpy(zero_copy_only=False)


def _nan_rows(values: Floats, name: str, origin: str) -> Bools:
    if np.isinf(values).any():
        raise DataError(
            f"Column {name!r} holds an infinity (inf) in {origin}. Replace it with a number "
            "or a null, or filter those rows out."
        )
    return np.isnan(values)


def _first(batch: Batch, name: str, rows: Bools) -> object:
    return batch.rows.column(name)[int(rows.argmax())].as_py()
