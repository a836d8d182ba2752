"""A quicker way to decode than the scan: one whole column of a row group at a time."""

from pathlib import Path

import pyarrow.parquet as pq
from distributed import get_client

from benchmarks.cluster import local_cluster
from benchmarks.contestants import Outcome, Stopwatch
from benchmarks.workload import Workload

SETTINGS = (
    "pyarrow's read_row_group for each column in turn, on the same cluster, one task a worker"
)

engine = local_cluster


def run(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    client, files, n = get_client(), workload.table.files, workload.n_workers
    shares = (files[i::n] for i in range(n))
    client.gather([client.submit(decode, share, workload.columns, pure=False) for share in shares])
    return Outcome(n_passes=1)


def decode(files: list[Path], columns: list[str]) -> None:
    for file in files:
        with pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True) as parquet:
            for group in range(parquet.num_row_groups):
                # The columns are held together, as they must be to make rows.
                held = [
                    parquet.read_row_group(group, [name], use_threads=False) for name in columns
                ]
                held.clear()
