"""Where running work sends its messages, and asks whether it should go on."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from dlinear.errors import PredictionWarning, warn


class Journal:
    """This one prints and warns. A job's own writes to its log, and can cancel the work."""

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
        warn(message, PredictionWarning)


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
