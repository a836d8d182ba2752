"""One module for each contestant, imported only in its own trial's process. Each has:

engine(workload): a context manager that starts whatever it runs on, and yields a `Client` if that
    is a Dask cluster.
run(workload, stopwatch): a plain fit, from Parquet to an `Outcome`. A workload's `runs` take its
    place, so a peer that makes no plain fit needs none.
SETTINGS: how it is set up, for the record.
"""

from dataclasses import dataclass
from pkgutil import iter_modules
from time import perf_counter
from typing import Any

CONTESTANTS = tuple(module.name for module in iter_modules(__path__))
# These fit nothing.
FLOORS = ("scan", "by_column", "partitions", "blas", "polars", "imports")
# These are dlinear, in the workload's own setting and in those that it is compared with.
OWN = ("dlinear", "disk", "calm", "one_fit")
_LABELS = {
    "polars": "Polars",
    "hdfe_stream": "hdfe-stream",
    "by_column": "by column",
    "blas": "BLAS",
    "sklearn": "scikit-learn",
    "sklearnex": "scikit-learn-intelex",
    "liblinear": "LIBLINEAR",
    "dask_ml": "dask-ml",
    "spark": "Spark",
}


@dataclass(frozen=True)
class Outcome:
    """coefficients: of a plain fit, by dlinear's names for the terms, in the data's own units.
    n_passes: reads of the data, or the iterations of a peer that holds it in memory.
    answer: for the workload's own `error`, in types that JSON has.
    objective: the penalised mean loss, where fits stop at different distances from the optimum.
    traffic: a store's `n_requests` and `n_bytes`, and the bytes that were `wanted`.
    """

    coefficients: dict[str, float] | None = None
    n_passes: int | None = None
    converged: bool | None = None
    answer: Any = None
    traffic: dict[str, int] | None = None
    objective: float | None = None


class Stopwatch:
    """Runs from its creation until it is stopped or read. Set-up and checks are left out by
    restarting it after the one and stopping it before the other."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._start, self._end = perf_counter(), 0.0

    def stop(self) -> None:
        self._end = perf_counter()

    @property
    def seconds(self) -> float:
        return (self._end or perf_counter()) - self._start


def named(terms: list[str], intercept: Any, slopes: Any) -> dict[str, float]:
    return dict(zip(["Intercept", *terms], map(float, [intercept, *slopes]), strict=True))


def label(contestant: str) -> str:
    return _LABELS.get(contestant, contestant)
