"""Running one pass on Dask: a summary of each piece, then a fixed binary tree of merges.

The tree depends only on the pieces, so the result is the same to the last bit whichever workers
run it, and however many of them fail, if their processors and libraries are alike. Where a merge
is made is free: in a task that reads several pieces, in a task of its own, or in this process.
"""

import pickle
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache, partial, reduce
from itertools import chain
from typing import Any, Generic, TypeAlias, TypeVar

import cloudpickle  # type: ignore[import-untyped]
import dask
import dask.threaded
from dask.delayed import Delayed

from dlinear.runtime import cluster
from dlinear.runtime.dask_internals import callbacks_with, machine_cores
from dlinear.runtime.journal import current_journal
from dlinear.runtime.pieces import Fetch, Piece, Read
from dlinear.runtime.progress import progress_bar
from dlinear.runtime.runs import runs_of
from dlinear.runtime.scratch_space import ScratchSpace, current_scratch_space
from dlinear.runtime.subtrees import Subtrees
from dlinear.runtime.tuning import one_blas_thread, reusing_memory
from dlinear.sizes import SIZES
from dlinear.stats.summaries.merging import S

_LARGE_READER = 2**22  # bytes
_LONGEST_RUN = 256  # pieces


T = TypeVar("T")
# Reads one piece, given its number.
Reader: TypeAlias = Callable[[Read, int], T]
# Makes a task's result from those of its pieces, which are read as it asks for them.
Collector: TypeAlias = Callable[[Iterator[Any]], Any]


class Reuse(Enum):
    """When the summary of a piece can stand for that of a piece in a later fit."""

    NEVER = auto()
    SAME_ROWS = auto()
    SAME_PLACE = auto()  # the piece's number must be the same too, as when it decides the folds


@dataclass(frozen=True)
class Pass(Generic[S]):
    """What to read, and how to reduce it. On the same data, equal readers give equal summaries.

    in_memory: whether the rows are in this process, where they are then summed.
    fan_in: how many summaries a task merges.
    n_fetched: once the tree is down to so many summaries, this process merges them.
    longest_run: the most pieces that a task reads. By default, one if merges take only two
        summaries, which are then large.
    is_pilot: whether it reads only the first rows of some pieces.
    """

    label: str
    pieces: Sequence[Piece]
    reader: Reader[S | None]
    in_memory: bool = False
    fan_in: int = 4
    n_fetched: int = 1
    longest_run: int | None = None
    reuse: Reuse = Reuse.NEVER
    is_pilot: bool = False

    @property
    def purpose(self) -> str:
        """The label without the pass's number."""
        return self.label.partition(": ")[2] or self.label


def on_dask(this: Pass[S]) -> S | None:
    """The plain runner, which reads every piece."""
    is_sent = not this.in_memory and cluster.current_client() is not None
    longest = this.longest_run or (_LONGEST_RUN if this.fan_in > 2 else 1)
    reader, collect = partial(_read_subtree, this.reader), partial(reduce, Subtrees.merge)
    tasks = _run_tasks(this.pieces, reader, collect, longest, is_sent)
    return _reduce(this, tasks, this.n_fetched)


def keep_pieces(this: Pass[Any], reader: Reader[Any]) -> list[Any]:
    """This reader's result for each piece, left where it was made until the list is dropped.

    A cluster spills results to disk as it needs, and makes again those that a worker loses.
    """
    client = None if this.in_memory else cluster.prepare()
    leaves = _run_tasks(this.pieces, reader, next, None, is_sent=client is not None)
    if client:
        return client.persist(leaves)
    return list(map(_constant, _gather(leaves, this.label, this.in_memory)))


def reduce_kept(
    this: Pass[S], kept: Sequence[Any], summarise: Callable[[Any], S | None]
) -> S | None:
    """The same tree as `on_dask`, over what `keep_pieces` gave."""
    name, shared = f"dlinear-kept-{uuid.uuid4().hex}", _constant(_Shared(summarise))
    leaves = [
        dask.delayed(_kept_task)(shared, index, each, dask_key_name=(name, index))
        for index, each in enumerate(kept)
    ]
    return _reduce(this, leaves, n_fetched=1)


def _constant(value: object) -> Delayed:
    return dask.delayed(value, name=f"dlinear-constant-{uuid.uuid4().hex}", traverse=False)


def _reduce(this: Pass[S], leaves: list[Delayed], n_fetched: int) -> S | None:
    """The leaves give `Subtrees`, which follow the fixed tree however they are bracketed."""
    if not (nodes := leaves):
        return None
    while len(nodes) > max(n_fetched, this.fan_in):
        name = f"dlinear-merge-{uuid.uuid4().hex}"
        runs = [nodes[start : start + this.fan_in] for start in range(0, len(nodes), this.fan_in)]
        nodes = [
            dask.delayed(_merge_task)(*run, dask_key_name=(name, index)) if len(run) > 1 else run[0]
            for index, run in enumerate(runs)
        ]
    return reduce(Subtrees.merge, _compute(nodes, leaves, this.label, this.in_memory)).total()


def gather_pieces(
    pieces: Sequence[Piece], reader: Reader[T], label: str, in_memory: bool = False
) -> list[T]:
    """Each piece's own result, for results that are small."""
    longest = _LONGEST_RUN if any(piece.fetches for piece in pieces) else 1
    is_sent = not in_memory and cluster.current_client() is not None
    tasks = _run_tasks(pieces, reader, list, longest, is_sent)
    return list(chain(*_gather(tasks, label, in_memory)))


def gather_calls(calls: Sequence[Callable[[], T]], label: str) -> list[T]:
    """The result of each call, made in a task of its own."""
    name = f"dlinear-call-{uuid.uuid4().hex}"
    tasks = [
        dask.delayed(call, name=name, traverse=False)(dask_key_name=(name, index))
        for index, call in enumerate(calls)
    ]
    return _gather(tasks, label)


def _gather(tasks: list[Delayed], label: str, in_memory: bool = False) -> list[Any]:
    return _compute([dask.delayed(tasks)], tasks, label, in_memory)[0] if tasks else []


def leaf_tasks(pieces: Sequence[Piece], reader: Reader[Any]) -> list[Delayed]:
    """A lazy result for each piece."""
    return _run_tasks(pieces, reader, next, None, is_sent=False)


def _run_tasks(
    pieces: Sequence[Piece],
    reader: Reader[Any],
    collect: Collector,
    longest: int | None,
    is_sent: bool,
) -> list[Delayed]:
    """A task for each run of pieces. is_sent: whether they are known to be for a cluster."""
    # Fresh keys: a key made from the path would return stale rows after a file is rewritten.
    name = f"dlinear-read-{uuid.uuid4().hex}"
    shared: Any = _Shared(reader)
    if len(pieces) > SIZES.many_pieces or (is_sent and len(shared.pickled()) > _LARGE_READER):
        # A reader may hold numbers by piece or by level, and must then not travel with each task.
        # With few tasks, a shared input would draw them all to the worker that has it.
        shared = _constant(shared)
    scratch = current_scratch_space() if any(piece.uses_scratch for piece in pieces) else None
    if scratch:
        scratch.is_used = True
    tasks = []
    for numbers, worker in runs_of(pieces, longest, is_sent, scratch):
        reads = {number: pieces[number].read for number in numbers}
        fetches = [fetch for number in numbers for fetch in pieces[number].fetches]
        read = partial(_read_run, reads, fetches, scratch, collect)
        with dask.annotate(workers=[worker], allow_other_workers=True) if worker else nullcontext():
            task = dask.delayed(read, name=name, traverse=False)
            tasks.append(task(shared, *pieces[numbers[0]].inputs, dask_key_name=(name, numbers[0])))
    return tasks


class _Shared:
    """A function that is pickled once for all its tasks, and unpickled once on each worker.

    It may hold a coefficient and a name for each of 100,000 levels.
    """

    def __init__(self, function: Callable[..., Any] | None, pickled: bytes = b"") -> None:
        self._function, self._pickled = function, pickled

    def pickled(self) -> bytes:
        # By value where it must be, as for a family that a notebook defines.
        self._pickled = self._pickled or cloudpickle.dumps(self._function)
        return self._pickled

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (None, self.pickled())

    def __call__(self, *arguments: Any) -> Any:
        return (self._function or _unpickled(self._pickled))(*arguments)


_unpickled = lru_cache(maxsize=1)(pickle.loads)


def _read_run(
    reads: Mapping[int, Callable[..., Any]],
    fetches: Sequence[Fetch],
    scratch: ScratchSpace | None,
    collect: Collector,
    *arguments: Any,
) -> Any:
    with reusing_memory(bool(fetches)), ExitStack() as stack:
        if scratch:
            stack.enter_context(scratch.in_task())
        if fetches:
            stack.enter_context(fetches[0].fetching(fetches))
        return collect(_read_piece(read, number, *arguments) for number, read in reads.items())


def _read_piece(read: Callable[..., Any], number: int, reader: Reader[T], *inputs: Any) -> T:
    return reader(lambda n_rows: (b for b in read(n_rows, *inputs) if len(b.rows)), number)


def _read_subtree(reader: Reader[Any], read: Read, number: int) -> Subtrees:
    return Subtrees.of(number, reader(read, number))


def _kept_task(summarise: Callable[[Any], Any], number: int, kept: Any) -> Subtrees:
    with reusing_memory():
        return Subtrees.of(number, summarise(kept))


def _merge_task(*subtrees: Subtrees) -> Subtrees:
    with reusing_memory():
        return reduce(Subtrees.merge, subtrees)


def _compute(roots: list[Delayed], leaves: list[Delayed], label: str, in_memory: bool) -> list[Any]:
    # Rows that are in this process already are summed sooner than they could be sent.
    client = None if in_memory else cluster.prepare()
    # A cluster's workers may be threads of this process too.
    with one_blas_thread(), progress_bar(label, len(leaves)) as bar:
        if client is not None:
            return cluster.compute(client, roots, leaves, bar)
        keys = {leaf.key for leaf in leaves}

        def after_task(key: object) -> None:
            current_journal().keep_going()
            bar.update(key in keys)

        threaded = in_memory or dask.config.get("scheduler", "threads") in ("threads", "threading")
        with ThreadPoolExecutor(dask.config.get("num_workers", None) or machine_cores()) as pool:
            # To choose a scheduler itself, even by name, Dask would import distributed.
            options = {"scheduler": dask.threaded.get, "pool": pool} if threaded else {}
            return list(dask.compute(*roots, callbacks=callbacks_with(after_task), **options))
