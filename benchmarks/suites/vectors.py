"""Ridge logistic regression on embeddings and on sparse vectors.

Peers have their default tolerances, and stop short of the optimum. So each fit's objective is
computed afterwards, in float64.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.sparse import csr_array
from scipy.special import logsumexp

from benchmarks.contestants import Outcome, Stopwatch
from benchmarks.glosses import write_glosses
from benchmarks.tables import Shelf, Table, link, write_files
from benchmarks.targets import (
    converges,
    growth,
    lead,
    no_worse_objective,
    passes,
    worker_peak,
)
from benchmarks.workload import Workload

_FILE_ROWS, _SPARSE_FILE_ROWS = 20_000, 125_000
_N_FAMILIES = 10
_SPARSE_COLUMNS, _STORED = 2**20, 40


def workloads(shelf: Shelf) -> Iterator[Workload]:
    def table(name: str, write: Callable[[int, Path], None], n_rows: int) -> Table:
        return shelf.table(name, write, ("embedding",), n_rows=n_rows)

    def workload(name: str, title: str, table: Table, *peers: str, **others: Any) -> Workload:
        runs = {"dlinear": _with_dlinear} | {peer: partial(_with_peer, peer) for peer in peers}
        given = {"alpha": 1e-6 / shelf.scale, "in_turns": True, "enough_seconds": (150, 30)}
        return Workload(
            f"vectors-{name}", title, table, "logistic", (*runs,), runs=runs, **given | others
        )

    peak, no_worse = worker_peak(800), no_worse_objective()
    yield workload(
        "classes",
        "Embeddings, 200,000 by 384, 100 classes",
        table("embeddings-100", partial(_embeddings, 384, 100), 200_000),
        "sklearn",
        targets=(lead(5), passes(45), no_worse, peak),
    )
    yield workload(
        "real",
        "Real embeddings, 117,659 by 384, 45 classes",
        table("glosses", write_glosses, 117_659),
        "sklearn",
        targets=(passes(45), no_worse, peak),
    )
    two = table("embeddings-2", partial(_embeddings, 768, 2), 1_000_000)
    sparse = table("sparse", _sparse, 2_000_000)
    for name, title, own, peers in (
        ("binary", "Embeddings, 1M by 768, two classes", two, ["sklearn"]),
        ("sparse", "2M sparse rows of 40 values in 2²⁰ columns", sparse, ["sklearn", "liblinear"]),
    ):
        yield workload(name, title, own, *peers, targets=(lead(2), no_worse, peak))
        folder = own.folder.with_name(f"{own.folder.name}-tenfold")
        yield workload(
            f"{name}-tenfold",
            f"{title}, ten times the rows",
            replace(own, folder=folder, write=partial(link, 10, own), origin=own),
            targets=(growth("worker", f"vectors-{name}"), peak),
            enough_seconds=(1, 1),
        )
    yield workload(
        "many-classes",
        "Embeddings, 300,000 by 768, 1,000 classes, on workers of 2 GB",
        replace(table("embeddings-1000", partial(_embeddings, 768, 1000), 300_000), warm_up=None),
        targets=(converges(),),
        worker_memory=2 * 10**9,
        enough_seconds=(1, 1),
    )


def _with_dlinear(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    import dlinear as dl

    model = dl.LogisticRegression(features=["embedding"], alpha=workload.alpha, standardize=False)
    model.fit(workload.table.folder, "label")
    stopwatch.stop()
    objective = _objective(workload, model)
    return Outcome(n_passes=model.n_passes_, converged=model.converged_, objective=objective)


def _with_peer(peer: str, workload: Workload, stopwatch: Stopwatch) -> Outcome:
    from sklearn import config_context
    from sklearn.linear_model import LogisticRegression

    rows = pq.read_table(workload.table.files, columns=workload.columns)
    X, y = _matrix(rows["embedding"].combine_chunks()), rows["label"].to_numpy()
    model = LogisticRegression(C=1 / (workload.alpha * len(y)), max_iter=1000)
    if peer == "liblinear":
        model.set_params(solver="liblinear", dual=True)
    with config_context(assume_finite=True):
        model.fit(X, y)
    stopwatch.stop()
    return Outcome(n_passes=int(model.n_iter_[0]), objective=_objective(workload, model))


def _matrix(vectors: pa.Array) -> Any:
    if not pa.types.is_struct(vectors.type):
        return vectors.flatten().to_numpy().reshape(len(vectors), -1)
    indices, values = vectors.field("indices"), vectors.field("values")
    arrays = (each.to_numpy() for each in (values.values, indices.values, values.offsets))
    return csr_array(tuple(arrays), (len(vectors), _SPARSE_COLUMNS))


def _objective(workload: Workload, model: Any) -> float:
    slopes, total = model.coef_.astype(float), 0.0
    table = workload.table.origin or workload.table
    for file in table.files:
        rows = pq.read_table(file, columns=workload.columns)
        scores = _matrix(rows["embedding"].combine_chunks()) @ slopes.T + model.intercept_
        scores = np.pad(scores, [(0, 0), (len(model.classes_) - len(slopes), 0)])
        own = scores[np.arange(len(rows)), model.classes_.searchsorted(rows["label"])]
        total += (logsumexp(scores, axis=1) - own).sum()
    return float(total / table.n_rows + workload.alpha / 2 * np.vdot(slopes, slopes))


def _embeddings(size: int, n_classes: int, n_rows: int, folder: Path) -> None:
    """Unit vectors with a large common mean and a falling spectrum. The classes lie in families,
    and their sizes follow Zipf's law."""
    random = np.random.default_rng(5)
    spectrum = np.arange(1, size + 1) ** -0.6
    rotation = np.linalg.qr(random.normal(size=(size, size)))[0]
    families = random.normal(0, 0.25, (_N_FAMILIES, size))[np.arange(n_classes) % _N_FAMILIES]
    centres = (families + random.normal(0, 0.16, (n_classes, size))) * spectrum
    centres += random.normal(0, 0.12, size)
    shares = 1 / np.arange(3, n_classes + 3)
    for start in range(0, n_rows, _FILE_ROWS):
        y = random.choice(n_classes, min(_FILE_ROWS, n_rows - start), p=shares / shares.sum())
        x = (centres[y] + random.normal(size=(len(y), size)) * spectrum) @ rotation
        x = (x / np.linalg.norm(x, axis=1, keepdims=True)).astype(np.float32)
        rows = {"embedding": pa.FixedSizeListArray.from_arrays(x.ravel(), size), "label": y}
        write_files(pa.table(rows), folder / f"part-{start:08}")


def _sparse(n_rows: int, folder: Path) -> None:
    """Hashed words, as Spark's vectors of unit length. Their frequencies follow Zipf's law."""
    from sklearn.preprocessing import normalize

    from dlinear.sources.vectors import from_sparse  # kept out of the peers' processes

    random = np.random.default_rng(0)
    places, effects = random.permutation(_SPARSE_COLUMNS), random.normal(0, 2, _SPARSE_COLUMNS)
    for start in range(0, n_rows, _SPARSE_FILE_ROWS):
        n = min(_SPARSE_FILE_ROWS, n_rows - start)
        ranks = (50 * (_SPARSE_COLUMNS / 50) ** random.random(n * _STORED)).astype(int) - 50
        entries = (
            random.uniform(0.5, 1.5, len(ranks)),
            (np.arange(n).repeat(_STORED), places[ranks]),
        )
        x = normalize(csr_array(entries, (n, _SPARSE_COLUMNS)))
        y = (random.logistic(size=n) < x @ effects - 1).astype(np.int8)
        rows = pa.table({"embedding": from_sparse(x), "label": y})
        write_files(rows, folder / f"part-{start:08}")
