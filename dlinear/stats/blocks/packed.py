"""A block that waits for later passes, in as little memory as loses nothing."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dlinear.stats.blocks.block import Block


@dataclass(frozen=True)
class PackedBlock:
    """rows: with codes and classes in the narrowest integers, and no weights if all are 1."""

    rows: Block

    @classmethod
    def of(cls, block: Block) -> Self:
        return cls(
            replace(
                block,
                codes=tuple(map(_narrowed, block.codes)),
                target=_narrowed(block.target) if block.has_classes else block.target,
                weight=np.empty(0) if (block.weight == 1).all() else block.weight,
            )
        )

    @property
    def n_bytes(self) -> int:
        rows = self.rows
        vectors = rows.target, rows.weight, rows.row_id, rows.offset, *rows.slopes
        arrays = *rows.numbers.arrays, *rows.codes, *rows.clusters, *rows.groups, *vectors
        return sum(each.nbytes for each in arrays if each is not None)

    def unpacked(self) -> Block:
        rows = self.rows
        return replace(
            rows,
            codes=tuple(each.astype(np.int32, copy=False) for each in rows.codes),
            target=rows.classes if rows.has_classes else rows.target,
            weight=rows.weight if len(rows.weight) else np.ones(len(rows)),
        )


def _narrowed(codes: np.ndarray) -> np.ndarray:
    return codes.astype(np.min_scalar_type(-1 - int(codes.max(initial=0))), copy=False)
