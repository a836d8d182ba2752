"""The one way to run a pass, and the wrappers that can stand around it.

A pass goes through the current wrappers, outermost first, to a runner that reads the data. Each
wrapper may hand the pass on, or give the summary itself. A job's checkpoints are a wrapper, and so
are the folder of `reuse` and the wait for a pass that many fits share.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Protocol, TypeAlias

from dlinear.runtime.execution import Pass, on_dask
from dlinear.stats.summaries.merging import S


class Runner(Protocol):
    def __call__(self, this: Pass[S], /) -> S | None:
        """The merged summary of all the pieces, or None if they have no rows."""


# A runner that is first given the next one inwards.
RunnerWrapper: TypeAlias = Callable[[Runner, Pass[Any]], Any]

_wrappers: ContextVar[tuple[RunnerWrapper, ...]] = ContextVar("dlinear_wrappers", default=())


def run_pass(this: Pass[S], runner: Runner = on_dask) -> S | None:
    for wrapper in reversed(_wrappers.get()):
        runner = partial(wrapper, runner)
    return runner(this)


@contextmanager
def wrapping_passes(wrapper: RunnerWrapper) -> Iterator[None]:
    """Put a wrapper inside those that are there already."""
    token = _wrappers.set((*_wrappers.get(), wrapper))
    try:
        yield
    finally:
        _wrappers.reset(token)
