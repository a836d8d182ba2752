"""Plain fits whose cost is in their categorical columns."""

from collections.abc import Iterator

from benchmarks.tables import Shelf
from benchmarks.targets import lead, passes, worker_peak
from benchmarks.workload import Workload


def workloads(shelf: Shelf) -> Iterator[Workload]:
    for table, title, family, targets in (
        ("flights", "Flights", "linear", ()),
        ("flights", "Flights", "logistic", (lead(3.5), passes(3))),
        (
            "scarce",
            "Flights where some levels have few positives",
            "logistic",
            (lead(3.5), passes(3)),
        ),
        ("repeated", "Flights whose rows repeat", "logistic", (lead(6),)),
    ):
        yield Workload(
            f"{table}-{family}",
            f"{title}, {family}",
            shelf[table],
            family,
            ("scan", "dlinear", "glum"),
            ("sklearn",),
            targets,
            in_turns=True,
        )
    for table, title, family, alpha, times in (
        ("clicks", "Clicks", "logistic", 2.5e-6, 4),
        ("levels", "100,000 levels", "linear", 1e-6, 3),
        ("levels", "100,000 levels", "logistic", 1e-6, 3),
    ):
        yield Workload(
            f"{table}-{family}",
            f"{title}, ridge {family}",
            shelf[table],
            family,
            ("scan", "dlinear", "sklearn"),
            targets=(lead(times), worker_peak(1000)),
            alpha=alpha / shelf.scale,
        )
