"""The passes of one fit or evaluation over one source."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, fields, replace
from functools import partial
from math import ceil
from typing import Any, Generic

import pyarrow as pa

from dlinear.errors import DataError
from dlinear.passes.survey import Survey
from dlinear.passes.surveyor import Surveyor
from dlinear.runtime import cluster
from dlinear.runtime.execution import Reader, S, keep_pieces, merged, reduce_kept, reduce_pieces
from dlinear.runtime.journal import current_journal
from dlinear.runtime.pieces import Batch, Piece, Read
from dlinear.sizes import SIZES
from dlinear.sources.source import Source
from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.block import Block, PackedBlock
from dlinear.stats.blocks.products import HessianForm
from dlinear.stats.summaries.additive import Additive
from dlinear.terms.encoder import Encoder
from dlinear.terms.encoding import Encoding

_MANY_COLUMNS = 500
_FETCHED, _FETCHED_IF_SMALL, _FEW_COEFFICIENTS = 8, 16, 256
# Most fits end within so many passes after the survey.
_FEW_PASSES = 2
_SHORT_ROW_BYTES = 256
# A pilot reads from a tenth of the pieces within these bounds, since each costs it a row group.
_PILOT_PIECES = 2, 16


@dataclass(frozen=True)
class Counted(Additive, Generic[S]):
    summary: S
    n_rows: int
    n_skipped: int


@dataclass(frozen=True)
class BlockReader(Generic[S]):
    encoding: Encoding
    summarise: Callable[[Block], S]

    def __call__(self, read: Read, piece: int) -> Counted[S] | None:
        return _summed(self.summarise, _blocks(self.encoding, read, piece))


@dataclass(frozen=True)
class _Kept:
    """A piece's blocks, each with the number of rows that were skipped for it."""

    blocks: tuple[tuple[PackedBlock, int], ...]

    @classmethod
    def of(cls, encoding: Encoding, read: Read, piece: int) -> "_Kept":
        kept = cls(tuple((PackedBlock.of(b), n) for b, n in _blocks(encoding, read, piece)))
        # Dask would count what Arrow has freed but still holds, and spill blocks that fit.
        pa.default_memory_pool().release_unused()
        return kept

    def __sizeof__(self) -> int:
        """What Dask goes by, to spill it and to run tasks where it is."""
        return sum(block.n_bytes for block, _ in self.blocks)

    def summed(self, summarise: Callable[[Block], S], shift: Floats | None) -> Counted[S] | None:
        blocks = ((block.unpacked(), n) for block, n in self.blocks)
        shifted = ((b if shift is None else b.shifted_to(shift), n) for b, n in blocks)
        return _summed(summarise, shifted)


class Passes:
    def __init__(self, source: Source, encoding: Encoding) -> None:
        self.source = source
        self.pieces = source.pieces(encoding.columns, encoding.coded_columns)
        self.count = source.n_reads
        self.is_pilot = False
        self.is_shared = source.is_group
        self._kept: list[Any] = []
        self._kept_as: Encoding | None = None
        self._n_decoded = 0
        # A wide tree has fewer tasks, but keeps more summaries waiting in memory.
        self._fan_in = 2 if len(encoding.columns) > _MANY_COLUMNS else 4
        self._encoding = encoding

    @property
    def is_recomputed(self) -> bool:
        """Whether each pass runs a graph of the user's, which may be slow, or give other rows."""
        return not self.source.in_memory and any(piece.inputs for piece in self.pieces)

    def pilot(self) -> "Passes | None":
        """Passes over the first rows of a few pieces, spread through the table. They are not
        counted. None where the table is small, or where any part may cost as much as the whole."""
        pieces, (fewest, most) = self.pieces, _PILOT_PIECES
        if self.is_recomputed:
            return None
        lengths = [piece.n_rows for piece in pieces if piece.n_rows is not None]
        if len(lengths) == len(pieces):
            n_samples = SIZES.pilot_share * sum(lengths) / SIZES.sample_rows
        else:
            n_samples = len(pieces) / most  # a table with so many pieces is large
        if n_samples < 1:
            return None
        count = min(max(len(pieces) // 10, fewest), most, len(pieces))
        n_rows = round(min(n_samples, 7) * SIZES.sample_rows / count)
        chosen = [pieces[i * (len(pieces) - 1) // max(count - 1, 1)] for i in range(count)]
        pilot = copy(self)
        pilot.is_pilot = True
        pilot.pieces = [
            Piece(partial(_first_rows, p.read, n_rows), p.inputs, fetches=p.fetches) for p in chosen
        ]
        return pilot

    def run(self, purpose: str, reader: Reader[S | None]) -> S:
        return self._run(purpose, reader, partial(self._reduce, self._encoding, reader))

    def survey(self, purpose: str, surveyor: Surveyor) -> Survey:
        return self.run(purpose, surveyor)

    def revisit(
        self, purpose: str, encoding: Encoding, summarise: Callable[[Block], S], n_rows: int
    ) -> S:
        """A further pass over the `n_rows` rows that an earlier one found.

        It gives the same bits whether its blocks are decoded or were kept from the last pass.
        """
        reader, unshifted = BlockReader(encoding, summarise), replace(encoding, shift=None)

        def reduce(label: str, in_memory: bool, fan_in: int) -> Counted[S] | None:
            if not (self._kept_as and _are_alike(self._kept_as, unshifted)):
                self._kept_as, self._kept, self._n_decoded = unshifted, [], 0
            if not self._kept and self._is_worth_keeping(encoding, n_rows):
                self._kept = keep_pieces(self.pieces, partial(_Kept.of, encoding), label, in_memory)
            if not self._kept:
                self._n_decoded += 1
                return self._reduce(encoding, reader, label, in_memory, fan_in)
            summed = partial(_Kept.summed, summarise=summarise, shift=encoding.shift)
            return reduce_kept(self._kept, summed, label, in_memory, fan_in)

        counted = self._run(purpose, reader, reduce)
        if counted.n_rows != n_rows:
            raise DataError(
                f"The rows of {self.source.name} changed between passes, from {n_rows:,} to "
                f"{counted.n_rows:,}. Seed any random step that makes it, or persist it first."
            )
        return counted.summary

    def _reduce(
        self, encoding: Encoding, reader: Reader[S | None], label: str, in_memory: bool, fan_in: int
    ) -> S | None:
        """The last merges are made here where that is quicker: for small summaries, and for sums by
        group, which are large and end up here, so that no worker need ever hold them all."""
        n_fetched = _FETCHED if encoding.id_columns else _FETCHED_IF_SMALL * _is_small(encoding)
        # A pilot leaves most of each piece unread, so the next one's turn is not known.
        longest = 1 if self.is_pilot else 2 if encoding.id_columns else None
        return reduce_pieces(self.pieces, reader, label, in_memory, fan_in, n_fetched, longest)

    def _run(self, purpose: str, request: object, reduce: Callable[..., S | None]) -> S:
        self.count += 1
        label = (
            "Pilot: reading the first rows" if self.is_pilot else f"Pass {self.count}: {purpose}"
        )
        compute = partial(reduce, label, self.source.in_memory, self._fan_in)
        if reducer := self.source.reducer:
            compute = partial(reducer, label, self.pieces, request, compute)
        summary = current_journal().run(label, request, compute)
        if summary is None:
            raise DataError(
                f"There are no rows in {self.source.description}. "
                "Check the path, `where` and filters."
            )
        return summary

    def _is_worth_keeping(self, encoding: Encoding, n_rows: int) -> bool:
        """Where making blocks costs far more than reading them: many levels must be looked up, a
        lazy frame's upstream graph must run, or most of the rows that are read are dropped. Also
        for short rows in a fit that has turned out to need many passes."""
        n_dense, n_levels = 1 + len(encoding.numeric), list(map(len, encoding.levels or ()))
        form = HessianForm.of(n_levels, n_dense)
        row_bytes = _row_bytes(n_dense + len(encoding.id_columns), len(n_levels))
        is_long = self._n_decoded >= _FEW_PASSES and row_bytes <= _SHORT_ROW_BYTES
        is_costly = form is not HessianForm.DENSE or self.is_recomputed or self.source.is_thinned
        if not (is_costly or (is_long and not (self.source.in_memory or self.is_shared))):
            return False
        can_spill = not self.source.in_memory and cluster.current_client() is not None
        spills = can_spill and form is HessianForm.PRODUCTS
        share = SIZES.spilled_share if spills else SIZES.kept_share
        piece_bytes = n_rows * row_bytes / len(self.pieces)
        # A task holds a whole piece's blocks, which spilling cannot help.
        memory = cluster.memory_in_all()
        fits_a_task = piece_bytes <= SIZES.kept_share * memory / cluster.threads_in_all()
        return fits_a_task and piece_bytes * len(self.pieces) <= share * memory


def _first_rows(
    read: Callable[..., Iterator[Batch]], n_rows: int, batch_rows: int, *inputs: Any
) -> Iterator[Batch]:
    for batch in read(ceil(n_rows / ceil(n_rows / batch_rows)), *inputs):
        yield Batch(batch.rows[:n_rows], batch.origin)
        if (n_rows := n_rows - len(batch.rows)) <= 0:
            return


def _blocks(encoding: Encoding, read: Read, piece: int) -> Iterable[tuple[Block, int]]:
    return ((each.block, each.n_skipped) for each in Encoder(encoding, piece).encode_all(read))


def _summed(
    summarise: Callable[[Block], S], blocks: Iterable[tuple[Block, int]]
) -> Counted[S] | None:
    return merged(Counted(summarise(block), len(block), n_skipped) for block, n_skipped in blocks)


def _is_small(encoding: Encoding) -> bool:
    if encoding.levels is None and encoding.categorical:
        return False
    n_terms = len(encoding.numeric) + sum(map(len, encoding.levels or ()))
    return n_terms * max(len(encoding.classes or ()) - 1, 1) <= _FEW_COEFFICIENTS


def _row_bytes(n_dense: int, n_factors: int) -> int:
    """Numbers, a target, a weight and an id; and codes."""
    return 8 * (n_dense + 2) + 4 * n_factors


def _are_alike(a: Encoding, b: Encoding) -> bool:
    return all(getattr(a, each.name) is getattr(b, each.name) for each in fields(a))
