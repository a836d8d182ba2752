"""Many fits, or evaluations, that share their passes.

Each is the ordinary code, run in a greenlet of its own, which is a coroutine that can pause in any
nested call. Where it would make a pass, it pauses. Once all have paused, the caller makes one pass
that serves them all, and each resumes with its own summary.
"""

from collections.abc import Callable, Hashable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from dlinear.errors import DataError, OptionError
from dlinear.passes.survey import Survey
from dlinear.runtime.execution import Pass
from dlinear.runtime.journal import current_journal
from dlinear.runtime.runner import Runner, wrapping_passes
from dlinear.runtime.tuning import one_blas_thread
from dlinear.sizes import SIZES

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

_is_shared = ContextVar("dlinear_is_shared", default=False)
_may_hold_rows = ContextVar("dlinear_may_hold_rows", default=True)

# Takes the place of a summary for a fit that is to wait for a later pass.
LATER = object()


@dataclass(frozen=True)
class Failure:
    """Takes the place of one fit's summary, or of its result."""

    reason: str


def attempt(work: Callable[..., T], *arguments: Any) -> T | Failure:
    try:
        return work(*arguments)
    except (DataError, OptionError) as error:
        return Failure(str(error))


def is_shared() -> bool:
    """Whether the caller is one of the fits of `run_together`."""
    return _is_shared.get()


def may_hold_rows() -> bool:
    """Whether the caller's survey may draw a sample. Those of many groups could hold every row."""
    return _may_hold_rows.get()


def first_pass_of(work: Callable[[], object]) -> Pass[Any]:
    """Run the work up to its first pass, and abandon it there. An error before that is raised."""
    coroutine = _coroutine(work)
    first = coroutine.switch()
    coroutine.throw()
    return first


def run_together(
    work: Mapping[K, Callable[[], T]],
    serve: Callable[[Mapping[K, Pass[Any]]], dict[K, Any]],
    n_fits: int = 1,
    first: dict[K, Any] | None = None,
    with_samples: bool = False,
) -> dict[K, T | Failure]:
    """The result of each piece of work.

    serve: makes one pass in the place of several, and gives each a summary, a `Failure` or `LATER`.
    n_fits: how many models each fits at once, as in a search.
    first: the summaries of their first passes, if those are made already.
    with_samples: whether their surveys draw samples, as that of a fit on its own does.
    """
    coroutines: dict[K, Any] = {}  # each is true from its first `switch` until its work has ended
    states: dict[K, Any] = {}  # the pass that each waits for, and in the end its result
    queued: dict[K, Any] = {}  # the summaries of those that wait for memory
    solving = _SolverMemory(n_fits)

    def resume(key: K, summary: Any) -> None:
        current_journal().keep_going()
        if summary is LATER:
            return
        if not solving.admits(key, summary):
            queued[key] = summary
            return
        states[key] = coroutines[key].switch(summary)
        if not coroutines[key]:
            solving.release(key)

    try:
        with one_blas_thread():
            for key, each in work.items():
                current_journal().keep_going()
                coroutines[key] = _coroutine(partial(attempt, each), with_samples)
                states[key] = coroutines[key].switch()
                if first and coroutines[key]:
                    resume(key, first.pop(key))
            while waiting := {k: states[k] for k in work if coroutines[k] and k not in queued}:
                found = serve(waiting)
                for key in waiting:
                    resume(key, found.pop(key, None))
                for key in list(queued):
                    resume(key, queued.pop(key))
    finally:
        for unfinished in filter(None, coroutines.values()):
            unfinished.throw()
    return states


def _coroutine(work: Callable[[], object], with_samples: bool = False) -> Any:
    # Imported here, since workers that only read need no greenlet.
    from greenlet import getcurrent, greenlet  # type: ignore[import-untyped]

    def pause(inner: Runner, this: Pass[Any]) -> Any:
        summary = getcurrent().parent.switch(this)
        if isinstance(summary, Failure):
            raise DataError(summary.reason)
        return summary

    def run() -> object:
        # A greenlet starts with an empty context, so `pause` is its only wrapper. That is what
        # stops each fit from writing a job's checkpoints: only the shared pass is stored.
        _is_shared.set(True)
        _may_hold_rows.set(with_samples)
        with wrapping_passes(pause):
            return work()

    return greenlet(run)


class _SolverMemory:
    """Limits the fits that are being solved at once. The others wait with their surveys."""

    def __init__(self, n_fits: int) -> None:
        self._n_fits, self._n_cells = n_fits, 0
        self._taken: dict[Hashable, int] = {}

    def admits(self, key: Hashable, summary: object) -> bool:
        """Whether the fit may go on with this summary. A fit on its own always may."""
        if key in self._taken or not isinstance(summary, Survey):
            return True
        n_cells = summary.cost.solving(self._n_fits)
        if summary.sample:
            n_cells += summary.sample.n_rows * summary.extremes.shape[1]
        if self._taken and self._n_cells + n_cells > SIZES.group_solving_cells:
            return False
        self._taken[key] = n_cells
        self._n_cells += n_cells
        return True

    def release(self, key: Hashable) -> None:
        self._n_cells -= self._taken.pop(key, 0)
