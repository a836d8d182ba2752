"""One thing that is measured: a table, who takes part, and the figures that dlinear is held to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from benchmarks.contestants import Outcome, Stopwatch
from benchmarks.store import Store
from benchmarks.store_server import Conditions
from benchmarks.tables import Table
from benchmarks.targets import Target

Family = Literal["linear", "logistic", "poisson", "gamma", "tweedie"]
Run = Callable[["Workload", Stopwatch], Outcome]


@dataclass(frozen=True)
class Workload:
    """name: for --workloads. title: its row in the docs.

    contestants: modules of `benchmarks.contestants`. extras: those that run only with --all.
    runs: for some contestants, what they do in place of their module's plain fit. Each is a
        module-level function that imports its own library, so that no one holds another's memory.
    error: of an outcome's `answer`. A plain fit's coefficients are checked without it.
    alpha: a ridge penalty on unscaled terms.
    where: picks the rows of the table's `origin`.
    in_turns: whether the contestants start together and take turns to run, as they always do
        from a store. Otherwise each ends before the next starts, and frees its memory.
    conditions: of the object store that serves the table, if one does.
    store: that store, which each trial starts for itself.
    enough_seconds: a contestant that has used this much is not repeated, before and after its
        third run. The first run also pays for fresh memory, which hits peers hardest.
    """

    name: str
    title: str
    table: Table
    family: Family
    contestants: tuple[str, ...]
    extras: tuple[str, ...] = ()
    targets: tuple[Target, ...] = ()
    runs: Mapping[str, Run] = field(default_factory=dict)
    error: Callable[["Workload", Any], float] | None = None
    given: Literal["path", "frame", "array"] = "path"
    alpha: float = 0.0
    n_workers: int = 2
    worker_memory: int = 10**9
    where: str | None = None
    in_turns: bool = False
    conditions: Conditions | None = None
    store: Store | None = None
    enough_seconds: tuple[float, float] = (25, 6)

    @property
    def target(self) -> str:
        return {"linear": "y", "logistic": "label"}.get(self.family, self.family)

    @property
    def columns(self) -> list[str]:
        return [*self.table.features, self.target]
