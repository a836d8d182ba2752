"""From Arrow batches to blocks: columns are checked and coded, and numbers are not copied."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from dlinear.errors import DataError
from dlinear.expressions.kinds import Kind, kind_of, to_float64
from dlinear.runtime.pieces import Batch, Read
from dlinear.sources.coder import MISSING, UNSEEN, Coder, KnownLevels
from dlinear.sources.levels import Levels
from dlinear.sources.schema import listing
from dlinear.sources.vectors import TagLists, as_matrix, as_sparse, infinity_in, is_spark_vector
from dlinear.stats.arrays import Bools, Floats, Ints
from dlinear.stats.blocks.block import RANK_BITS, Block
from dlinear.stats.blocks.coded import CodedColumns
from dlinear.stats.blocks.compiled import code_kernels
from dlinear.stats.blocks.dense import DenseColumns
from dlinear.stats.blocks.sparse import rows_with
from dlinear.stats.effects.keys import combined
from dlinear.terms.encoding import Encoding, fills, missing_values
from dlinear.terms.ids import keyed
from dlinear.terms.joining import joined, naming_the_file, short_runs

T = TypeVar("T")

# A block has at least this many rows for each level, or summing its tables of levels would take
# longer than reading its rows.
_ROWS_PER_LEVEL = 100
_ROWS_FOR_A_SHIFT = 255


class Skip(NamedTuple):
    """A reason to leave rows out: a missing value, a level not met before, or no exposure."""

    column: str
    cause: Literal["missing", "unseen", "unexposed"]


Skips: TypeAlias = dict[Skip, Bools]


def skipped_rows(skips: Skips, n_rows: int) -> Bools:
    """Those that any reason applies to."""
    return np.any([np.zeros(n_rows, bool), *skips.values()], axis=0)


class Encoded(NamedTuple):
    """kept: which rows of the batch are in the block; None for all.
    n_skipped: rows left out for some `Skip`, and not just for a weight of zero.
    skips: for each reason that applies, the rows of the batch that it applies to.
    gaps: for each numeric column in which numbers were filled in, those rows of the block.
    """

    block: Block
    kept: Ints | None
    n_skipped: int
    skips: Skips
    gaps: dict[int, Bools]


class Encoder:
    """Encodes the batches of one piece, in order.

    labels: for each absorbed column, the levels behind the last batch's keys.
    """

    def __init__(self, encoding: Encoding, piece: int) -> None:
        self._encoding = encoding
        self._piece = piece
        self._block_rows = encoding.block_rows
        self._shift = encoding.shift
        self._next_ids = np.empty(0, np.int64)  # by class
        self._has_gaps = False
        self.labels: dict[str, Levels] = {}
        self.coders = [
            Coder(name, known, missing_is_level=fills(encoding.missing))
            for name, known in zip(encoding.categorical, encoding.known_levels, strict=True)
        ]
        self._named = list(zip(encoding.categorical, self.coders, strict=True))
        self.class_coder = Coder(
            encoding.target or "", KnownLevels(encoding.classes) if encoding.classes else None
        )

    def encode_all(self, read: Read) -> Iterator[Encoded]:
        return self._each(read, self._checked)

    def summarise_all(
        self, read: Read, summarise: Callable[[Encoded], T], is_finite: Callable[[T], bool]
    ) -> Iterator[tuple[Encoded, T]]:
        """Each block and its summary, for a summary that shows whether the numbers were finite.

        That saves reading them once more to check. The first block that turns out to have a
        missing number is encoded again with the check, and so is every later one.
        """

        def summarised(block: Block, skips: Skips, origin: str) -> tuple[Encoded, T]:
            if not self._has_gaps:
                before = self._shift, self._next_ids.copy()
                encoded = self._checked(block, skips, origin, is_trusted=True)
                # A row that is left out for another reason may still have a gap to count.
                if encoded.kept is None and is_finite(summary := summarise(encoded)):
                    return encoded, summary
                (self._shift, self._next_ids), self._has_gaps = before, True
            encoded = self._checked(block, skips, origin)
            return encoded, summarise(encoded)

        return self._each(read, summarised)

    def _each(self, read: Read, finish: Callable[[Block, Skips, str], T]) -> Iterator[T]:
        """Short batches, such as those of small files, are joined into one block."""
        batch_rows = self._encoding.batch_rows
        for run in short_runs(read(batch_rows), batch_rows):
            with naming_the_file(run, self.encode):
                batch = joined(run)
                block, skips = self._unchecked(batch)
                for rows, own in self._cut(block, skips):
                    yield finish(rows, own, batch.origin)

    def encode(self, batch: Batch) -> Encoded:
        """The whole batch as one block."""
        return self._checked(*self._unchecked(batch), batch.origin)

    def most_rows(self, block: Block) -> int:
        """How long a block with these levels should be, at most."""
        n_levels = sum(block.n_levels)
        most = max(self._block_rows, _ROWS_PER_LEVEL * n_levels)
        return min(most, max(self._encoding.most_predicted, n_levels))

    def _cut(self, block: Block, skips: Skips) -> Iterator[tuple[Block, Skips]]:
        most = self.most_rows(block)
        if len(block) <= most:
            yield block, skips
            return
        step = ceil(len(block) / ceil(len(block) / most))
        for rows in (slice(start, start + step) for start in range(0, len(block), step)):
            yield block.take(rows), {skip: where[rows] for skip, where in skips.items()}

    def _unchecked(self, batch: Batch) -> tuple[Block, Skips]:
        """A block of every row, and the rows to skip. The numeric columns are checked later."""
        encoding, n_rows = self._encoding, len(batch.rows)
        skips: Skips = {}

        def required(name: str | None) -> Floats | None:
            return None if name is None else self._required_numbers(batch, name, skips)

        target, weight = self._target(batch, skips), self._weight(batch, skips)
        numbers = self._numeric(batch, skips)
        coded = {name: self._coded(batch, name, coder, skips) for name, coder in self._named}
        offset = required(encoding.offset)
        for factor, slope in encoding.slopes.items():
            coded[factor] = replace(coded[factor], slope=required(slope))
        parts = numbers, *coded.values()
        row_id = np.empty(n_rows, np.int64)
        block = Block(parts, target, weight, row_id, offset, *self._keys(batch, skips))
        _check_support(block, encoding, batch.origin)
        if name := encoding.exposure:
            exposure = self._required_numbers(batch, name, skips)
            block = _with_exposure(block, exposure, encoding, batch.origin)
            if encoding.target and not exposure.all():
                skips[Skip(name, "unexposed")] = exposure == 0
        return block, skips

    def _checked(
        self, block: Block, skips: Skips, origin: str, is_trusted: bool = False
    ) -> Encoded:
        encoding, gaps = self._encoding, {}
        is_trusted = is_trusted or encoding.is_finite or not len(block)
        for index in () if is_trusted else _not_finite(block.numbers):
            name = encoding.origins[index]
            absent = _nan_rows(block.numbers.arrays[index], name, origin)
            if fills(encoding.missing):
                gaps[index] = absent
            else:
                self._skip(skips, absent, name, origin, can_fill=True)
        kept, n_skipped = None, 0
        if skips or (encoding.weight and not block.weight.all()):
            skipped = skipped_rows(skips, len(block))
            kept, n_skipped = np.flatnonzero(~skipped & (block.weight != 0)), int(skipped.sum())
            block, gaps = block.take(kept), {index: rows[kept] for index, rows in gaps.items()}
        if self._shift is None and len(block):
            self._shift = _middle_values(block.numbers)
        if self._shift is not None and block.shift is not self._shift:
            block = block.shifted_to(self._shift)
        if gaps:
            fill = block.shift if encoding.fill is None else encoding.fill
            block = _filled(block, gaps, np.where(np.isnan(fill), block.shift, fill))
        self._number_rows(block)
        return Encoded(block, kept, n_skipped, skips, gaps)

    def _numeric(self, batch: Batch, skips: Skips) -> DenseColumns:
        encoding, (rows, origin) = self._encoding, batch
        arrays = list(map(rows.column, encoding.scalars))
        self._has_gaps = self._has_gaps or any(array.null_count for array in arrays)
        values = map(partial(_numbers, origin), encoding.scalars, arrays)
        numbers = DenseColumns.of(list(values), len(rows))
        for name, size in encoding.vectors.items():
            matrix = as_matrix(name, rows[name], size, origin)
            if is_spark_vector(rows[name].type):  # as if it had stayed sparse
                self._skip(skips, np.isnan(matrix).any(axis=1), name, origin, can_fill=False)
            numbers = numbers.beside(DenseColumns.of_rows(matrix))
        return numbers if self._shift is None else numbers.shifted_to(self._shift)

    def _coded(self, batch: Batch, name: str, coder: Coder, skips: Skips) -> Any:
        """The part of the block for one of the encoding's `categorical`."""
        array, size = batch.rows.column(name), self._encoding.sparse.get(name)
        if size:  # the means would make it dense
            part, is_missing = as_sparse(name, array, size, batch.origin)
            self._skip(skips, is_missing, name, batch.origin, can_fill=False)
            return part
        lists = None if size is None else TagLists.of(array, fills(self._encoding.missing))
        values, is_spared = lists.tags if lists else array, name in self._encoding.spared
        codes = coder.codes(values)
        if lists:
            self._skip(skips, lists.is_missing, name, batch.origin, can_fill=True)
        if codes.min(initial=0) < 0:
            if not lists:
                self._skip(skips, codes == MISSING, name, batch.origin, can_fill=True)
            if is_spared:
                codes[codes == UNSEEN] = len(coder)
            elif (unseen := codes == UNSEEN).any():
                self._check_unseen(name, values[int(unseen.argmax())].as_py(), batch.origin)
                skips[Skip(name, "unseen")] = rows_with(unseen, lists.starts) if lists else unseen
        width = len(coder) + is_spared
        return lists.indicators(codes, width) if lists else CodedColumns(codes, width)

    def _check_unseen(self, name: str, value: object, origin: str) -> None:
        if self._encoding.unseen != "null":
            cause = self._encoding.unseen_causes.get(name, "not met in training")
            raise DataError(
                f"Column {name!r} holds {value!r} in {origin}, a level {cause}. "
                'Set unseen="null" or unseen="reference".'
            )

    def _keys(self, batch: Batch, skips: Skips) -> tuple[tuple[Ints, ...], tuple[Ints, ...]]:
        """A block's `clusters` and `effect_keys`. Like a weight, a cluster is never filled in."""
        encoding, keys = self._encoding, {}
        for name in encoding.id_columns:
            can_fill = name not in encoding.cluster_columns
            is_filled = can_fill and fills(encoding.missing)
            keys[name], is_missing, labels = keyed(name, batch.rows.column(name), is_filled)
            if is_missing is not None:
                self._skip(skips, is_missing, name, batch.origin, can_fill)
            if any(name in columns for columns in encoding.absorbed):
                self.labels[name] = labels
        effects = (
            np.array([keys[name] for name in own]) if len(own) > 1 else keys[own[0]][None]
            for own in encoding.absorbed
        )
        clusters = (combined([keys[name] for name in own]) for own in encoding.cluster)
        return tuple(clusters), tuple(effects)

    def _target(self, batch: Batch, skips: Skips) -> np.ndarray:
        name = self._encoding.target
        if name is None:
            return np.zeros(len(batch.rows))
        if not self._encoding.classify:
            return self._required_numbers(batch, name, skips)
        codes = self.class_coder.codes(batch.rows.column(name))
        if codes.min(initial=0) < 0:
            self._skip(skips, codes == MISSING, name, batch.origin, can_fill=False)
            if (unseen := codes == UNSEEN).any():
                raise DataError(
                    f"Column {name!r} holds {_first(batch, name, unseen)!r} in {batch.origin}, but "
                    f"the model's classes are {listing(self.class_coder.levels)}. Use its labels."
                )
        return codes.astype(np.int64)

    def _weight(self, batch: Batch, skips: Skips) -> Floats:
        name = self._encoding.weight
        if name is None:
            return np.ones(len(batch.rows))
        weight = self._required_numbers(batch, name, skips)
        if (weight < 0).any():
            raise DataError(
                f"Column {name!r} has negative weights in {batch.origin}. Weights must be zero or "
                "more."
            )
        return weight

    def _required_numbers(self, batch: Batch, name: str, skips: Skips) -> Floats:
        values = _numbers(batch.origin, name, batch.rows.column(name)).astype(float, copy=False)
        if not np.isfinite(values).all():
            absent = _nan_rows(values, name, batch.origin)
            self._skip(skips, absent, name, batch.origin, can_fill=False)
        return values

    def _skip(self, skips: Skips, rows: Bools, name: str, origin: str, can_fill: bool) -> None:
        if not rows.any():
            return
        if self._encoding.missing == "error":
            raise missing_values(name, f"has missing values in {origin}", can_fill)
        skip = Skip(name, "missing")
        skips[skip] = rows | skips.get(skip, False)  # a vector has many columns

    def _number_rows(self, block: Block) -> None:
        if n_new := max(len(self.class_coder), 1) - len(self._next_ids):
            self._next_ids = np.append(self._next_ids, np.full(n_new, self._piece << RANK_BITS))
        code_kernels().fill_ranks(block.classes, self._next_ids, block.row_id)


def _check_support(block: Block, encoding: Encoding, origin: str) -> None:
    if (family := encoding.family) is None:
        return
    if (wrong := family.support.excludes(block.target) & (block.weight > 0)).any():
        raise DataError(
            f"Column {encoding.target!r} holds {block.target[wrong][0]:g} in {origin}, but the "
            f"{family.name} family needs values that are {family.support}. Choose another "
            "`family`, or leave those rows out with `where`."
        )


def _with_exposure(block: Block, exposure: Floats, encoding: Encoding, origin: str) -> Block:
    """The block with log(exposure) added to its offset. An exposure of 0 gives a mean of 0."""
    name, counts = encoding.exposure, block.weight > 0
    if (negative := (exposure < 0) & counts).any():
        raise DataError(
            f"The exposure {name!r} holds {exposure[negative][0]:g} in {origin}, but must be 0 or "
            "more. Correct those rows, or leave them out with `where`."
        )
    if (impossible := (exposure == 0) & (np.abs(block.target) > 0) & counts).any():
        raise DataError(
            f"The exposure {name!r} is 0 in a row of {origin} where {encoding.target!r} is "
            f"{block.target[impossible][0]:g}, which no rate can explain. Correct those rows, or "
            "leave them out with `where`."
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        offset = np.log(exposure)
    return replace(block, offset=offset if block.offset is None else offset + block.offset)


def _not_finite(numbers: DenseColumns) -> list[int]:
    return np.flatnonzero(~np.isfinite(numbers.extremes).all(axis=0)).tolist()


def _middle_values(numbers: DenseColumns) -> Floats:
    """The low median of each column's first rows. An integer column stays exact under it."""
    first = numbers.take(slice(_ROWS_FOR_A_SHIFT)).shifted_to(np.zeros(numbers.width - 1))
    head = first.to_matrix()[:, 1:]
    head.sort(axis=0)
    middle = np.maximum(np.isfinite(head).sum(axis=0) - 1, 0) // 2
    return np.nan_to_num(head[middle, np.arange(head.shape[1])])


def _filled(block: Block, gaps: dict[int, Bools], values: Floats) -> Block:
    arrays = list(block.numbers.arrays)
    for index, rows in gaps.items():
        arrays[index] = arrays[index].astype(float)
        arrays[index][np.flatnonzero(rows)] = values[index]  # far quicker than by the mask
    return block.with_numbers(DenseColumns.of(arrays, len(block), block.shift))


def _numbers(origin: str, name: str, array: pa.Array) -> np.ndarray:
    """A column's values, with NaN for nulls. Integers and floats without nulls are not copied."""
    if not (pa.types.is_floating(dtype := array.type) or pa.types.is_integer(dtype)):
        if kind_of(array.type) not in (Kind.NUMBER, Kind.EMPTY):
            raise DataError(
                f"Column {name!r} holds {kind_of(array.type)} in {origin}, where numbers "
                "are needed. Convert it to numbers."
            )
        array = to_float64(array)
    return array.to_numpy(zero_copy_only=False)


def _nan_rows(values: Floats, name: str, origin: str) -> Bools:
    if np.isinf(values).any():
        raise infinity_in(name, origin)
    return np.isnan(values)


def _first(batch: Batch, name: str, rows: Bools) -> object:
    return batch.rows.column(name)[int(rows.argmax())].as_py()
