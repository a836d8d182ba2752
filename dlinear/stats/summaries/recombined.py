"""Blocks of XT, where the columns of T are combinations of the design columns."""

from collections.abc import Callable

from dlinear.sizes import SIZES
from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.dense import DenseColumns
from dlinear.stats.summaries.merging import S, merged


def summarised_in_basis(summarise: Callable[[Block], S], basis: Floats, block: Block) -> S:
    """The summary of XT. It is dense whatever X is, so it is made a strip at a time."""
    step = max(SIZES.block_cells // len(basis), 1)
    strips = (block.take(slice(start, start + step)) for start in range(0, len(block) or 1, step))
    total = merged(summarise(_recombined(strip, basis)) for strip in strips)
    assert total is not None
    return total


def _recombined(block: Block, basis: Floats) -> Block:
    return block.with_parts(DenseColumns.of(list(block.times(basis[:, 1:]).T), len(block)))
