"""The yardstick for a pass over Parquet: stream the columns, and do nothing with them."""

from pathlib import Path

import pyarrow.parquet as pq
from distributed import get_client

from benchmarks.cluster import local_cluster
from benchmarks.contestants import Outcome, Stopwatch
from benchmarks.workload import Workload

SETTINGS = (
    "pyarrow's iter_batches on the same cluster and columns, with text left as dictionary codes, "
    "checksums verified where there are any, and one task a worker"
)
_BATCH_ROWS = 2**16
_BUFFER_BYTES = 2**16

engine = local_cluster


def run(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    files, columns, n = workload.table.files, workload.columns, workload.n_workers
    if len(files) >= n:
        shares = [(files[i::n], columns) for i in range(n)]
    else:  # a row group cannot be entered midway, but its columns can be shared out
        shares = [(files, columns[i::n]) for i in range(n)]
    client, coded = get_client(), workload.table.categorical
    client.gather([client.submit(decode, *share, coded, pure=False) for share in shares])
    return Outcome(n_passes=1)


def decode(files: list[Path], columns: list[str], coded: tuple[str, ...]) -> int:
    """The number of values decoded."""
    n_values = 0
    for file in files:
        options = {"pre_buffer": False, "buffer_size": _BUFFER_BYTES, "read_dictionary": coded}
        with pq.ParquetFile(file, page_checksum_verification=True, **options) as parquet:
            for batch in parquet.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
                n_values += batch.num_rows * batch.num_columns
    return n_values
