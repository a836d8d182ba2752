"""The hook through which a job records, replays and cancels passes."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from dlinear.errors import PredictionWarning

T = TypeVar("T")


class Journal:
    """Outside a job, passes simply run."""

    def run(self, label: str, request: object, compute: Callable[[], T]) -> T:
        """The summary from one pass. On the same data, equal requests have equal summaries."""
        return compute()

    def keep_going(self) -> None:
        """Called again and again while a pass runs. Raising stops the pass."""

    def before_replacing(self) -> None:
        """Called when a folder of output is whole, and is about to take the old one's place."""

    def log(self, message: str) -> None:
        """Tell what the work did, where a record of it is kept."""

    def note(self, message: str) -> None:
        """Tell the user why nothing seems to be happening."""
        print(message, file=sys.stderr, flush=True)

    def warn(self, message: str) -> None:
        """Tell the user about predictions that are not ordinary ones."""
        warnings.warn(message, PredictionWarning, stacklevel=2)


_current: ContextVar[Journal | None] = ContextVar("dlinear_journal", default=None)


def current_journal() -> Journal:
    return _current.get() or Journal()


@contextmanager
def journalling(journal: Journal) -> Iterator[None]:
    token = _current.set(journal)
    try:
        yield
    finally:
        _current.reset(token)
