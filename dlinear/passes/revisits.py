"""The passes after the survey, when levels and classes are known.

Blocks may be left on the workers that encoded them, in memory or on disk, for the passes that
follow. A pass gives the same bits whether its blocks are decoded or were kept.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from enum import Enum, auto
from functools import partial
from typing import Any, Generic, Self

import pyarrow as pa

from dlinear.runtime import cluster
from dlinear.runtime.execution import Pass, keep_pieces, on_dask, reduce_kept
from dlinear.runtime.pieces import Read
from dlinear.runtime.scratch_space import current_scratch_space, current_spill
from dlinear.sizes import SIZES
from dlinear.sources.schema import Schema
from dlinear.sources.vectors import element_bytes
from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.block import Block, PackedBlock
from dlinear.stats.blocks.products import HessianForm
from dlinear.stats.summaries.merging import Additive, S, merged
from dlinear.terms.encoder import Encoder
from dlinear.terms.encoding import Encoding

# Keeping short rows costs as much as two more passes save, so it waits for so many.
_FEW_PASSES = 3
_SHORT_ROW_BYTES = 256
# A spilled piece is soon summed, so a task takes several.
_SPILLED_RUN = 4


@dataclass(frozen=True)
class Counted(Additive, Generic[S]):
    summary: S
    n_rows: int


@dataclass(frozen=True)
class BlockReader(Generic[S]):
    encoding: Encoding
    summarise: Callable[[Block], S]

    def __call__(self, read: Read, piece: int) -> Counted[S] | None:
        return _sum_blocks(self.summarise, _blocks_of(self.encoding, read, piece))


class _Medium(Enum):
    MEMORY = auto()
    DISK = auto()


class KeptBlocks:
    """is_slow_to_read: whether reading costs far more than the rows that it gives, because a lazy
    frame's graph must run, or because most of the rows that are read are dropped."""

    def __init__(self, is_slow_to_read: bool, schema: Schema) -> None:
        self._is_slow_to_read, self._schema = is_slow_to_read, schema
        self._encoding: Encoding | None = None
        self._kept: list[Any] = []
        self._spilled: uuid.UUID | None = None
        self._n_decoded = 0

    def run(self, reader: BlockReader[Any], n_rows: int, this: Pass[Any]) -> Any:
        """The runner of a pass with this reader, over so many rows."""
        encoding, shift = replace(reader.encoding, shift=None), reader.encoding.shift
        if not (self._encoding and _are_alike(self._encoding, encoding)):
            self._encoding, self._kept, self._spilled, self._n_decoded = encoding, [], None, 0
        match None if self._kept or self._spilled else self._medium(encoding, n_rows, this):
            case _Medium.MEMORY:
                self._kept = keep_pieces(this, partial(_PackedPiece.of, reader.encoding))
            case _Medium.DISK:
                self._spilled = uuid.uuid4()
        if self._kept:
            return reduce_kept(this, self._kept, partial(_sum_packed, reader.summarise, shift))
        if self._spilled:
            return on_dask(_spilling(this, reader, self._spilled))
        self._n_decoded += 1
        return on_dask(this)

    def _medium(self, encoding: Encoding, n_rows: int, this: Pass[Any]) -> _Medium | None:
        """Where to keep the blocks, if they are costly to make: reading is slow, as that of lists
        is, or many levels must be looked up. Short rows are also kept once a fit has needed many
        passes."""
        # Only levels are slow to look up. The columns of a sparse vector come as numbers.
        named = zip(encoding.categorical, encoding.levels or (), strict=True)
        n_levels = [len(levels) for name, levels in named if not encoding.sparse.get(name)]
        form = HessianForm.of(n_levels, 1 + len(encoding.numeric), bool(encoding.sparse))
        row_bytes = self._row_bytes(encoding)
        is_long = self._n_decoded >= _FEW_PASSES and row_bytes <= _SHORT_ROW_BYTES
        has_lists = bool(encoding.vectors or encoding.sparse) and not this.in_memory
        is_costly = form is not HessianForm.DENSE or has_lists or self._is_slow_to_read
        if not (is_costly or (is_long and not this.in_memory)):
            return None
        if can_keep(n_bytes := n_rows * row_bytes, this):
            return _Medium.MEMORY
        if this.in_memory or n_bytes > SIZES.spilled_share * (memory := cluster.memory_in_all()):
            return None
        takes_many_passes = form is HessianForm.PRODUCTS
        if any(piece.inputs for piece in this.pieces):
            # Only a result that Dask holds saves running the graph again. A cluster spills it.
            can_spill = takes_many_passes and cluster.current_client()
            return _Medium.MEMORY if can_spill and _fits_a_task(n_bytes, this, memory) else None
        is_worth_writing = takes_many_passes or (has_lists and self._n_decoded > 0)
        return _Medium.DISK if is_worth_writing and current_scratch_space() else None

    def _row_bytes(self, encoding: Encoding) -> float:
        """Numbers, a target, a weight and an id take 8 bytes each, and codes take 4."""
        n_bytes = 8 * (3 + len(encoding.scalars) + len(encoding.id_columns))
        for name, size in encoding.vectors.items():
            n_bytes += size * max(element_bytes(self._schema.types[name]), 4)
        return n_bytes + 4 * len(encoding.categorical) + 12 * self._schema.n_stored(encoding.sparse)


def can_keep(n_bytes: float, this: Pass[Any]) -> bool:
    """Whether the workers' memory has room for so many bytes from the pieces of this pass."""
    memory = cluster.memory_in_all()
    return n_bytes <= SIZES.kept_share * memory and _fits_a_task(n_bytes, this, memory)


def _fits_a_task(n_bytes: float, this: Pass[Any], memory: int) -> bool:
    """Whether a task can hold a whole piece's part of them. memory: of all the workers."""
    return n_bytes / len(this.pieces) <= SIZES.kept_share * memory / cluster.threads_in_all()


@dataclass(frozen=True)
class _PackedPiece:
    blocks: tuple[PackedBlock, ...]

    @classmethod
    def of(cls, encoding: Encoding, read: Read, piece: int) -> Self:
        packed = cls(tuple(_packed(encoding, read, piece)))
        # Dask would count what Arrow has freed but still holds, and spill blocks that fit.
        pa.default_memory_pool().release_unused()
        return packed

    def __sizeof__(self) -> int:
        """Dask goes by this, to spill it and to run tasks where it is."""
        return sum(block.n_bytes for block in self.blocks)

    def __iter__(self) -> Iterator[PackedBlock]:
        return iter(self.blocks)


def _spilling(this: Pass[Any], reader: BlockReader[Any], subject: uuid.UUID) -> Pass[Any]:
    """The same pass, whose blocks are written to a scratch disk, or read from it if it has them."""
    return replace(
        this,
        pieces=[replace(piece, spills=True) for piece in this.pieces],
        reader=partial(_read_spilled, reader, subject),
        longest_run=this.longest_run or _SPILLED_RUN,
    )


def _read_spilled(
    reader: BlockReader[S], subject: uuid.UUID, read: Read, piece: int
) -> Counted[S] | None:
    blocks = current_spill(subject).values(piece, partial(_packed, reader.encoding, read, piece))
    return _sum_packed(reader.summarise, reader.encoding.shift, blocks)


def _packed(encoding: Encoding, read: Read, piece: int) -> Iterator[PackedBlock]:
    return map(PackedBlock.of, _blocks_of(encoding, read, piece))


def _sum_packed(
    summarise: Callable[[Block], S], shift: Floats | None, blocks: Iterable[PackedBlock]
) -> Counted[S] | None:
    assert shift is not None
    return _sum_blocks(summarise, (each.unpacked().shifted_to(shift) for each in blocks))


def _blocks_of(encoding: Encoding, read: Read, piece: int) -> Iterator[Block]:
    return (each.block for each in Encoder(encoding, piece).encode_all(read))


def _sum_blocks(summarise: Callable[[Block], S], blocks: Iterable[Block]) -> Counted[S] | None:
    return merged(Counted(summarise(block), len(block)) for block in blocks)


def _are_alike(a: Encoding, b: Encoding) -> bool:
    return all(getattr(a, each.name) is getattr(b, each.name) for each in fields(a))
