"""Which pieces share a task.

A task of several pieces costs the scheduler less. From a store, it also fetches the next piece
while it decodes this one, so only its first has to wait.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from dlinear.runtime import cluster
from dlinear.runtime.pieces import Piece
from dlinear.runtime.scratch_space import ScratchSpace

# A table with more pieces has long ones, and a retry or a cancellation should wait for only one.
_FEW_PIECES = 256
_FEWEST_ROUNDS = 4
# About a second of decoding, beside which the wait for the first bytes is short.
_RUN_CELLS = 2**27


class Run(NamedTuple):
    """pieces: their numbers. worker: the one that should read them, if it is there."""

    pieces: range
    worker: str | None = None


def runs_of(
    pieces: Sequence[Piece], longest: int | None, is_sent: bool, scratch: ScratchSpace | None
) -> list[Run]:
    """The pieces, cut into runs that each make one task.

    longest: the most pieces in a run, besides one that continues another. None if every piece
        needs a task of its own.
    is_sent: whether they are for a cluster.
    """
    if any(piece.inputs for piece in pieces):  # a task would hold all its pieces' at once
        longest = None
    if any(piece.uses_scratch for piece in pieces):
        return _by_thread(pieces, longest, _threads(is_sent, scratch))
    n_pairs = _n_pairs(len(pieces)) if is_sent and (longest or 1) > 1 else 0
    edges = accumulate([2] * n_pairs + [1] * (len(pieces) - 2 * n_pairs), initial=0)
    return [Run(range(*ends)) for ends in pairwise(edges)]


def _n_pairs(n_pieces: int) -> int:
    """How many tasks read two pieces, since a task costs a cluster about 5 ms.

    Every thread gets as many pairs, and enough of them that none waits long at the end.
    """
    n_threads = cluster.threads_in_all()
    n_rounds = n_pieces // (2 * n_threads)
    return n_rounds * n_threads if n_rounds >= _FEWEST_ROUNDS and n_pieces <= _FEW_PIECES else 0


def _threads(is_sent: bool, scratch: ScratchSpace | None) -> Sequence[str | None]:
    """The worker of each thread, in the same order for every pass, so that a piece is read where
    its bytes or blocks were kept. None for each if nothing is kept."""
    if not (is_sent and scratch and (workers := cluster.worker_of_each_thread())):
        return [None] * cluster.threads_in_all()
    first = scratch.token.int % len(workers)  # so that small fits use different workers
    return workers[first:] + workers[:first]


def _by_thread(
    pieces: Sequence[Piece], longest: int | None, threads: Sequence[str | None]
) -> list[Run]:
    """Each thread has an equal stretch of the table. Dask moves runs from one that falls behind."""
    runs: dict[int, Run] = {}  # by their first piece
    start = n_cells = thread = 0
    for number, piece in enumerate(pieces):
        continues = number > 0 and any(fetch.is_continuation for fetch in piece.fetches[:1])
        owner = thread if continues else (2 * number + 1) * len(threads) // (2 * len(pieces))
        is_full = n_cells >= _RUN_CELLS or number - start >= (longest or 1)
        if owner != thread or longest is None or (is_full and not continues):
            start, n_cells, thread = number, 0, owner
        runs[start] = Run(range(start, number + 1), threads[thread])
        n_cells += sum(fetch.n_cells for fetch in piece.fetches)
    return list(runs.values())
