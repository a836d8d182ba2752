"""The floor of a wide Gram pass: as many multiplications, on numbers already in memory."""

from math import ceil

import numpy as np
from distributed import get_client, wait
from scipy.linalg.blas import dsyrk

from benchmarks.cluster import local_cluster
from benchmarks.contestants import Outcome, Stopwatch
from benchmarks.workload import Workload

SETTINGS = "dsyrk on every worker at once, over as many rows and columns as the table has"
_BLOCK_ROWS = 4096

engine = local_cluster


def run(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    client, n_rows = get_client(), ceil(workload.table.n_rows / workload.n_workers)
    n_blocks = ceil(n_rows / _BLOCK_ROWS)
    shape = ceil(n_rows / n_blocks), len(workload.columns)
    blocks = [client.submit(_block, shape, workers=w, pure=False) for w in client.nthreads()]
    wait(blocks)
    stopwatch.restart()
    client.gather([client.submit(_multiply, block, n_blocks) for block in blocks])
    return Outcome()


def _block(shape: tuple[int, int]) -> np.ndarray:
    return np.asfortranarray(np.random.default_rng(0).standard_normal(shape))


def _multiply(block: np.ndarray, n_times: int) -> None:
    gram = np.zeros((block.shape[1],) * 2, order="F")
    for _ in range(n_times):
        dsyrk(1.0, block, beta=1.0, c=gram, trans=1, overwrite_c=True)
