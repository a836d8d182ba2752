"""The progress of a pass: shown in a terminal or a notebook, and never in a pipe or a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

_QUIET_SECONDS = 0.5
# Passes that follow each other within this time count as one wait, as those of a fit do.
_PAUSE_SECONDS = 1.0
_LAYOUT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left"

# When the current run of passes began, and when its latest pass ended.
_run: ContextVar[tuple[float, float]] = ContextVar("dlinear_run", default=(0.0, float("-inf")))


@contextmanager
def progress_bar(label: str, n_pieces: int) -> Iterator[tqdm]:
    """It appears once the user has waited a moment, for one long pass or for many short ones."""
    now, (began, ended) = time.monotonic(), _run.get()
    if now - ended > _PAUSE_SECONDS:
        began = now
    # A notebook's stream is no terminal, but it does redraw a line.
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    with tqdm(
        desc=label,
        total=n_pieces,
        bar_format=_LAYOUT,
        leave=False,
        delay=max(began + _QUIET_SECONDS - now, 0.0),
        disable=False if in_notebook else None,
    ) as bar:
        yield bar
    _run.set((began, time.monotonic()))
