"""The sizes at which work is cut up. None of them changes an answer beyond its rounding.

They are read when they are needed, so that a test can make small data behave like large.
"""

from dataclasses import dataclass


@dataclass(slots=True)
class Sizes:
    # Arrow decodes long batches soonest, and they bound a worker's memory.
    batch_cells: int = 1_800_000
    # A block stays in the cache between its products, and outweighs Python's time on it.
    block_cells: int = 600_000
    min_batch_rows: int = 2_500
    max_batch_rows: int = 2**16
    # The most cross-products between the largest factor and the other terms that are held.
    max_border_cells: int = 2**21
    # A piece of a table that is in memory already: 32 MB of float64.
    memory_piece_cells: int = 2**22
    # With more pieces, a pass sends its reader to the cluster once, and not with each task.
    many_pieces: int = 4096


SIZES = Sizes()
