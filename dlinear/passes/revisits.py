"""The passes after the survey, when levels and classes are known.

Blocks may be left on the workers that encoded them, for the passes that follow. A pass gives the
same bits whether its blocks are decoded or were kept.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Generic, Self

import pyarrow as pa

from dlinear.runtime import cluster
from dlinear.runtime.execution import Pass, keep_pieces, on_dask, reduce_kept
from dlinear.runtime.pieces import Read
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


class KeptBlocks:
    """is_slow_to_read: whether reading costs far more than the rows that it gives, because a lazy
    frame's graph must run, or because most of the rows that are read are dropped."""

    def __init__(self, is_slow_to_read: bool, schema: Schema) -> None:
        self._is_slow_to_read, self._schema = is_slow_to_read, schema
        self._encoding: Encoding | None = None
        self._kept: list[Any] = []
        self._n_decoded = 0

    def run(self, reader: BlockReader[Any], n_rows: int, this: Pass[Any]) -> Any:
        """The runner of a pass with this reader, over so many rows."""
        encoding, shift = replace(reader.encoding, shift=None), reader.encoding.shift
        assert shift is not None
        if not (self._encoding and _are_alike(self._encoding, encoding)):
            self._encoding, self._kept, self._n_decoded = encoding, [], 0
        if not self._kept and self._is_worth_keeping(encoding, n_rows, this):
            self._kept = keep_pieces(this, partial(_PackedPiece.of, reader.encoding))
        if not self._kept:
            self._n_decoded += 1
            return on_dask(this)
        summed = partial(_PackedPiece.summed, summarise=reader.summarise, shift=shift)
        return reduce_kept(this, self._kept, summed)

    def _is_worth_keeping(self, encoding: Encoding, n_rows: int, this: Pass[Any]) -> bool:
        """If the blocks fit, and are costly to make: reading is slow, as that of lists is, or many
        levels must be looked up. Short rows are also kept once a fit has needed many passes."""
        # Only levels are slow to look up. The columns of a sparse vector come as numbers.
        named = zip(encoding.categorical, encoding.levels or (), strict=True)
        n_levels = [len(levels) for name, levels in named if not encoding.sparse.get(name)]
        form = HessianForm.of(n_levels, 1 + len(encoding.numeric), bool(encoding.sparse))
        row_bytes = self._row_bytes(encoding)
        is_long = self._n_decoded >= _FEW_PASSES and row_bytes <= _SHORT_ROW_BYTES
        has_lists = bool(encoding.vectors or encoding.sparse) and not this.in_memory
        is_costly = form is not HessianForm.DENSE or has_lists or self._is_slow_to_read
        if not (is_costly or (is_long and not this.in_memory)):
            return False
        can_spill = not this.in_memory and cluster.current_client() is not None
        spills = can_spill and form is HessianForm.PRODUCTS
        return can_keep(n_rows * row_bytes, this, may_spill=spills)

    def _row_bytes(self, encoding: Encoding) -> float:
        """Numbers, a target, a weight and an id take 8 bytes each, and codes take 4."""
        n_bytes = 8 * (3 + len(encoding.scalars) + len(encoding.id_columns))
        for name, size in encoding.vectors.items():
            n_bytes += size * max(element_bytes(self._schema.types[name]), 4)
        return n_bytes + 4 * len(encoding.categorical) + 12 * self._schema.n_stored(encoding.sparse)


def can_keep(n_bytes: float, this: Pass[Any], may_spill: bool = False) -> bool:
    """Whether the workers have room for so many bytes from the pieces of this pass."""
    memory, share = cluster.memory_in_all(), SIZES.spilled_share if may_spill else SIZES.kept_share
    # A task holds a whole piece, which spilling cannot help.
    task_bytes = SIZES.kept_share * memory / cluster.threads_in_all()
    return n_bytes / len(this.pieces) <= task_bytes and n_bytes <= share * memory


@dataclass(frozen=True)
class _PackedPiece:
    blocks: tuple[PackedBlock, ...]

    @classmethod
    def of(cls, encoding: Encoding, read: Read, piece: int) -> Self:
        packed = cls(tuple(map(PackedBlock.of, _blocks_of(encoding, read, piece))))
        # Dask would count what Arrow has freed but still holds, and spill blocks that fit.
        pa.default_memory_pool().release_unused()
        return packed

    def __sizeof__(self) -> int:
        """Dask goes by this, to spill it and to run tasks where it is."""
        return sum(block.n_bytes for block in self.blocks)

    def summed(self, summarise: Callable[[Block], S], shift: Floats) -> Counted[S] | None:
        return _sum_blocks(summarise, (each.unpacked().shifted_to(shift) for each in self.blocks))


def _blocks_of(encoding: Encoding, read: Read, piece: int) -> Iterator[Block]:
    return (each.block for each in Encoder(encoding, piece).encode_all(read))


def _sum_blocks(summarise: Callable[[Block], S], blocks: Iterable[Block]) -> Counted[S] | None:
    return merged(Counted(summarise(block), len(block)) for block in blocks)


def _are_alike(a: Encoding, b: Encoding) -> bool:
    return all(getattr(a, each.name) is getattr(b, each.name) for each in fields(a))
