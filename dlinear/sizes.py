"""The sizes at which work is cut up. None of them changes an answer beyond its rounding.

They are read when they are needed, so that a test can make small data behave like large.
"""

from dataclasses import dataclass


@dataclass(slots=True)
class Sizes:
    # A block costs about 2 ms of Python however short it is. Longer ones cost a worker memory.
    block_cells: int = 3_300_000
    # Each batch pays for a factor's whole dictionary, so a factor makes batches this much longer.
    cells_per_factor: int = 400_000
    # These bound a batch's memory, and Python's share of the time.
    max_batch_cells: int = 4_800_000
    min_batch_rows: int = 2**13
    max_batch_rows: int = 2**18
    # The vectors that a family makes of a block stay in the L2 cache.
    max_block_rows: int = 2**16
    # A row group whose wanted columns take up to this is decoded whole. A larger one is streamed.
    decoded_bytes: int = 2**27
    # One request to a store. Shorter ones pay its latency more often, and longer ones arrive later.
    request_bytes: int = 2**22
    # What a task fetches ahead of its decoding: this share of its memory, up to so many bytes.
    read_ahead_share: float = 0.08
    read_ahead_bytes: int = 2**28
    # The most bytes of footers that an open table keeps, to spare its tasks from fetching them.
    kept_footer_bytes: int = 2**26
    # These bound the sample that the first pass draws.
    sample_rows: int = 70_000
    sample_cells: int = 2**23
    # A pilot reads this share of the rows, but from one to seven times as many as a sample has.
    pilot_share: float = 0.07
    # The most of the workers' memory that encoded blocks may take, to save decoding them again.
    kept_share: float = 0.25
    # Blocks of up to so many times that memory may go to disk, where a fit takes many passes.
    spilled_share: float = 4.0
    # The most cross-products between the largest factor and the other terms that are held.
    max_border_cells: int = 2**21
    # The most entries of the classes' own blocks of a Hessian that a pass holds: 32 MB of float32.
    class_block_cells: int = 2**23
    # The most sums by cluster that a pass holds. Clusters beyond them take a further pass.
    cluster_cells: int = 2**23
    # A piece of a table that is in memory already: 32 MB of float64.
    memory_piece_cells: int = 2**22
    # A task sorts this many values by group at a time: 128 MB of float64.
    group_load_cells: int = 2**24
    # Groups are solved together while they need no more than this: 1 GB of float64.
    group_solving_cells: int = 2**27
    # A task shares this many values between the fits of folds at a time: 64 MB of float64.
    fold_load_cells: int = 2**23
    # The fits of folds share a pass while their summaries take no more than this: 64 MB.
    fold_summary_cells: int = 2**23
    # With more pieces, a pass sends its reader to the cluster once, and not with each task.
    many_pieces: int = 4096


SIZES = Sizes()
