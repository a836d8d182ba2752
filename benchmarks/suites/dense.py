"""Plain fits of numeric columns."""

from collections.abc import Iterator

from benchmarks.tables import Shelf
from benchmarks.targets import lead, reads, scans, worker_peak
from benchmarks.workload import Workload


def workloads(shelf: Shelf) -> Iterator[Workload]:
    peak = worker_peak(550)
    for family, streaming_peers, targets in (
        ("linear", ["sklearnex"], (scans(1.7), lead(2), peak)),
        ("logistic", [], (scans(5), reads(2.2), lead(2), peak)),
    ):
        yield Workload(
            f"dense-{family}",
            f"Dense, {family}",
            shelf["dense"],
            family,
            ("scan", "by_column", "dlinear", "glum", "sklearn", *streaming_peers),
            ("dask_ml", "spark"),
            targets,
        )
    yield Workload(
        "wide-linear",
        "Wide, 200,000 by 2,000, linear",
        shelf["wide"],
        "linear",
        ("scan", "blas", "dlinear", "sklearn"),
        ("glum",),
        (lead(1.5),),
    )
