"""One module for each contestant, imported only in its own trial's process. Each has:

engine(workload): a context manager that starts whatever it runs on, and yields a `Client` if that
    is a Dask cluster.
run(workload, stopwatch): the work, from Parquet to an `Outcome`.
SETTINGS: how it is set up, for the report.
"""

from dataclasses import dataclass, field
from time import perf_counter
from typing import Any


@dataclass(frozen=True)
class Outcome:
    """coefficients: by dlinear's names for the terms, in the data's own units.
    n_passes: reads of the data, or the iterations of a peer that holds it in memory.
    predictions: of a formula's checked rows, in place of coefficients.
    """

    coefficients: dict[str, float] | None = None
    n_passes: int | None = None
    converged: bool | None = None
    passes: list[dict[str, Any]] = field(default_factory=list)
    predictions: list[float] | None = None


class Stopwatch:
    """Runs from its creation. A contestant restarts it after set-up that is no part of the work."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._start = perf_counter()

    @property
    def seconds(self) -> float:
        return perf_counter() - self._start


def named(terms: list[str], intercept: Any, slopes: Any) -> dict[str, float]:
    return dict(zip(["Intercept", *terms], map(float, [intercept, *slopes]), strict=True))
