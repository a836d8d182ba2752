"""The reader of every pass after the survey, when levels and classes are known."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic

from dlinear.runtime.pieces import Read
from dlinear.stats.blocks.block import Block
from dlinear.stats.summaries.merging import Additive, S, merged
from dlinear.terms.encoder import Encoder
from dlinear.terms.encoding import Encoding


@dataclass(frozen=True)
class Counted(Additive, Generic[S]):
    summary: S
    n_rows: int


@dataclass(frozen=True)
class BlockReader(Generic[S]):
    encoding: Encoding
    summarise: Callable[[Block], S]

    def __call__(self, read: Read, piece: int) -> Counted[S] | None:
        return sum_blocks(self.summarise, blocks_of(self.encoding, read, piece))


def blocks_of(encoding: Encoding, read: Read, piece: int) -> Iterator[Block]:
    return (each.block for each in Encoder(encoding, piece).encode_all(read))


def sum_blocks(summarise: Callable[[Block], S], blocks: Iterable[Block]) -> Counted[S] | None:
    return merged(Counted(summarise(block), len(block)) for block in blocks)
