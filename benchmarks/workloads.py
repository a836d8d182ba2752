"""What is measured, on which table, and who takes part."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from benchmarks.tables import Table, tables

Family = Literal["linear", "logistic"]
Task = Literal["fit", "formula", "cv", "undersample", "oversample", "score"]

# Each is a module of benchmarks.contestants. The floors fit nothing.
FLOORS = ("scan", "partitions", "blas")
PEERS = ("glum", "sklearn", "dask_ml", "spark")
CONTESTANTS = (*FLOORS, "dlinear", *PEERS)


@dataclass(frozen=True)
class Workload:
    """given: how dlinear is handed the table. alpha: a ridge penalty on unscaled terms."""

    table: Table
    family: Family
    contestants: tuple[str, ...]
    task: Task = "fit"
    given: Literal["path", "frame", "array"] = "path"
    alpha: float = 0.0
    n_workers: int = 2

    @property
    def target(self) -> str:
        return "y" if self.family == "linear" else "label"

    @property
    def columns(self) -> list[str]:
        return [*self.table.features, self.target]


def workloads(data: Path, scale: float) -> dict[str, Workload]:
    table = tables(data, scale)
    dense, alone, scanned = table["dense"], ("dlinear",), ("scan", "dlinear")
    in_memory, lazy = (*scanned, "glum", "sklearn"), ("partitions", "dlinear")
    sparse = (*scanned, "sklearn")

    return {
        **_both("dense", dense, (*scanned, *PEERS)),
        **_both("checksums", table["generated"], scanned),
        **_both("one-worker", dense, alone, n_workers=1),
        **_both("tenfold", table["tenfold"], alone),
        **_both("cv", dense, alone, task="cv"),
        **_both("frame", table["generated"], lazy, given="frame"),
        **_both("array", table["generated"], lazy, given="array"),
        "score": Workload(dense, "logistic", scanned, task="score"),
        "undersample": Workload(dense, "logistic", scanned, task="undersample"),
        "oversample": Workload(table["fourfold"], "logistic", scanned, task="oversample"),
        **_both("flights", table["flights"], in_memory),
        "formula-linear": Workload(table["flights"], "linear", (*alone, "glum"), task="formula"),
        **_both("repeated", table["repeated"], in_memory),
        "clicks-logistic": Workload(table["clicks"], "logistic", sparse, alpha=2.5e-6 / scale),
        "wide-linear": Workload(table["wide"], "linear", ("blas", *in_memory)),
        **_both("levels", table["levels"], sparse, alpha=1e-6 / scale),
        **_both("small-files", table["small-files"], scanned),
        **_both("one-row-group", table["one-row-group"], scanned),
        **_both("beyond-ram", table["beyond-ram"], scanned),
    }


def _both(name: str, table: Table, who: tuple[str, ...], **options: Any) -> dict[str, Workload]:
    return {f"{name}-{kind}": Workload(table, kind, who, **options) for kind in get_args(Family)}
