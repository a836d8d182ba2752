"""One shared pass as a task sees it: rows are sorted by group, and each group gets a summary."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple, Self

from dlinear.errors import DataError
from dlinear.passes.by_group import blocks
from dlinear.passes.by_group.loads import Loader, SortedLoad
from dlinear.passes.by_group.memory import bounded
from dlinear.passes.by_group.stack import Stack
from dlinear.passes.sharing import Failure, attempt
from dlinear.runtime.execution import Reader
from dlinear.runtime.pieces import Batch, Read
from dlinear.sizes import SIZES
from dlinear.sources.groups import Key, check_group_count
from dlinear.stats.summaries.merging import merged
from dlinear.terms.encoding import Encoding
from dlinear.terms.limits import MAX_GROUPS

# Groups share a block only while a formula makes it no larger than so many loads.
_LOADS_IN_A_BLOCK = 4


class GroupRequest(NamedTuple):
    """What a group wants of a pass. `read` turns its rows into what `reader` takes."""

    read: Callable[..., Iterator[Batch]]
    reader: Reader[Any]

    def summary(self, rows: Batch, piece: int) -> Any:
        return attempt(self.reader, lambda batch_rows: self.read(batch_rows, rows), piece)


@dataclass(frozen=True)
class ByGroup:
    """Each group's summary and number of rows.

    n_rows: of all the groups, also those that asked for nothing.
    stack: more surveys, of other rows than those in `parts`. A group may be in both.
    """

    parts: Mapping[Key, Any]
    group_rows: Mapping[Key, int]
    n_rows: int
    by: tuple[str, ...]
    stack: Stack | None = None

    def merge(self, other: Self) -> Self:
        parts, stack = self._added(self.parts, other.parts), self.stack or other.stack
        if self.stack and other.stack and self.stack.can_merge(other.stack):
            stack = self.stack.merge(other.stack)
        elif self.stack and other.stack:
            parts = self._added(parts, other.stack.surveys())
        rows = dict(Counter(self.group_rows) + Counter(other.group_rows))
        check_group_count(self.by, len(rows), MAX_GROUPS)
        return type(self)(parts, rows, self.n_rows + other.n_rows, self.by, stack)

    def summaries(self) -> dict[Key, Any]:
        return self._added(self.parts, self.stack.surveys() if self.stack else {})

    def _added(self, own: Mapping[Key, Any], others: Mapping[Key, Any]) -> dict[Key, Any]:
        keys = {**own, **others}
        return bounded(self.by, ((key, _both(own.get(key), others.get(key))) for key in keys))


@dataclass(frozen=True)
class GroupReader:
    """Reads a piece in loads. To a group's reader, its rows in each load are a piece of their own.

    default: the request of every group, in the first pass. Without it, only the groups that have
        `requests` are read.
    common: an encoding that serves all the requests, if there is one.
    """

    loader: Loader
    requests: Mapping[Key, GroupRequest]
    default: GroupRequest | None
    common: Encoding | None
    n_pieces: int
    origin: str

    def __call__(self, read: Read, piece: int) -> ByGroup | None:
        return self.of_loads(
            self.loader.loads(read, None if self.default else self.requests), piece
        )

    def of_loads(self, loads: Iterable[SortedLoad], piece: int) -> ByGroup | None:
        return merged(map(self._summaries, loads, count(piece, self.n_pieces)))

    def _summaries(self, load: SortedLoad, piece: int) -> ByGroup:
        rows, runs, n_rows = load if self.default else load.only(self.requests)
        by = self.loader.by
        requests = [self.default or self.requests[key] for key in runs]
        parts: dict[Key, Any] | Stack | None = None
        if self.common and _can_share(self.common, len(rows), len(runs)):
            with suppress(DataError):  # reading each group apart, below, finds whose it is
                (batch,) = requests[0].read(len(rows), Batch(rows, self.origin))
                readers = [request.reader for request in requests]
                parts = blocks.summaries(self.common, batch, runs, readers, piece)
        if parts is None:
            each = (
                (key, request.summary(Batch(rows[run], self.origin), piece))
                for (key, run), request in zip(runs.items(), requests, strict=True)
            )
            parts = bounded(by, each)
        group_rows = {key: run.stop - run.start for key, run in runs.items()}
        if isinstance(parts, Stack):
            return ByGroup({}, group_rows, n_rows, by, parts)
        return ByGroup(parts, group_rows, n_rows, by)


def _can_share(encoding: Encoding, n_rows: int, n_groups: int) -> bool:
    """Whether one block for all the groups saves time, and is not too large."""
    is_small = n_rows * len(encoding.columns) <= _LOADS_IN_A_BLOCK * SIZES.group_load_cells
    return is_small and n_rows < n_groups * encoding.block_rows


def _both(a: Any, b: Any) -> Any:
    failures = (each for each in (a, b) if isinstance(each, Failure))
    return next(failures, None) or attempt(merged, (a, b))
