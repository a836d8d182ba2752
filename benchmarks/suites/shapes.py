"""The dense table at other sizes, in other layouts and through other inputs."""

from collections.abc import Iterator

from benchmarks.tables import Shelf
from benchmarks.targets import growth, time_over, worker_peak
from benchmarks.workload import Workload

_ALONE, _SCANNED, _LAZY = ("dlinear",), ("scan", "dlinear"), ("partitions", "dlinear")


def workloads(shelf: Shelf) -> Iterator[Workload]:
    for family in ("linear", "logistic"):
        dense, peak = f"dense-{family}", worker_peak(550)
        flat = peak, growth("worker", dense), growth("client", dense), time_over(dense, 11)
        for name, title, table, contestants, extras, options in (
            ("tenfold", "Ten times the rows", "tenfold", _ALONE, (), {"targets": flat}),
            ("small-files", "2,000 small files", "small-files", _SCANNED, (), {}),
            ("frame", "A Dask DataFrame", "generated", _LAZY, (), {"given": "frame"}),
            ("array", "Dask arrays", "generated", (), _LAZY, {"given": "array"}),
            ("checksums", "With page checksums", "generated", (), _SCANNED, {}),
            ("one-worker", "One worker", "dense", (), _ALONE, {"n_workers": 1}),
            ("one-row-group", "One row group", "one-row-group", (), _SCANNED, {}),
            ("beyond-ram", "Larger than RAM", "beyond-ram", (), _SCANNED, {"targets": (peak,)}),
        ):
            yield Workload(
                f"{name}-{family}",
                f"{title}, {family}",
                shelf[table],
                family,
                contestants,
                extras,
                **options,
            )
