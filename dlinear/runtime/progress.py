"""The progress of a pass: shown in a terminal or a notebook, and never in a pipe."""

import sys

from tqdm import tqdm

_QUIET_SECONDS = 0.5


def progress_bar(label: str, n_pieces: int) -> tqdm:
    # A notebook's stream is no terminal, but it does redraw a line.
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return tqdm(
        desc=label,
        total=n_pieces,
        unit=" pieces",
        leave=False,
        delay=_QUIET_SECONDS,
        disable=False if in_notebook else None,
    )
