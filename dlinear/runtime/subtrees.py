"""What a task of a pass returns, so that summaries merge on the fixed tree wherever they meet."""

from dataclasses import dataclass
from typing import Any, Self

from dlinear.stats.summaries.merging import merged


@dataclass(frozen=True)
class Subtrees:
    """The summaries of some adjacent pieces, merged as far as the tree allows.

    parts: for each whole subtree, its pieces and their summary. None stands for no rows.
    """

    parts: tuple[tuple[range, Any], ...]

    @classmethod
    def of(cls, piece: int, summary: Any) -> Self:
        return cls(((range(piece, piece + 1), summary),))

    def merge(self, other: Self) -> Self:
        parts = list(self.parts)
        for pieces, summary in other.parts:
            while parts and len(parts[-1][0]) == len(pieces) and pieces.start // len(pieces) % 2:
                before, earlier = parts.pop()
                pieces, summary = range(before.start, pieces.stop), merged((earlier, summary))
            parts.append((pieces, summary))
        return type(self)(tuple(parts))

    def total(self) -> Any:
        """The summary of all the pieces. The incomplete subtrees are merged from the last back."""
        total = None
        for _, summary in reversed(self.parts):
            total = merged((summary, total))
        return total
