"""Generalised linear models: on drawn targets over the dense table, and on real flight delays."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.tables import Shelf, Table
from benchmarks.targets import lead, passes, worker_peak
from benchmarks.workload import Family, Workload

_Targets = Callable[[pa.Table, np.random.Generator], list[np.ndarray]]
_FAMILIES: tuple[Family, ...] = ("poisson", "gamma", "tweedie")


def workloads(shelf: Shelf) -> Iterator[Workload]:
    tables = {
        "Dense": _with_targets(shelf["dense"], "dense-families", _drawn),
        "Flights": _with_targets(shelf["flights"], "flights-families", _minutes_late),
    }
    for title, table in tables.items():
        for family in _FAMILIES:
            yield Workload(
                f"{title.lower()}-{family}",
                f"{title}, {family.capitalize()}",
                table,
                family,
                ("scan", "dlinear", "glum"),
                targets=(lead(3), passes(3), worker_peak(550)),
                in_turns=True,
            )


def _with_targets(table: Table, name: str, targets: _Targets) -> Table:
    small = table.warm_up and _with_targets(table.warm_up, f"{name}-warm-up", targets)
    write = partial(_write, table, targets)
    folder = table.folder.with_name(name)
    return replace(table, folder=folder, write=write, origin=None, warm_up=small)


def _write(origin: Table, targets: _Targets, folder: Path) -> None:
    origin.ensure()
    random = np.random.default_rng(0)
    for file in origin.files:
        rows = pq.read_table(file)
        for family, values in zip(_FAMILIES, targets(rows, random), strict=True):
            rows = rows.append_column(family, [values])
        pq.write_table(rows, folder / file.name)


def _drawn(rows: pa.Table, random: np.random.Generator) -> list[np.ndarray]:
    """A count, a cost, and their compound. The log of the mean follows the table's own `y`."""
    y = rows["y"].to_numpy()
    mean = np.exp(0.5 * (y - y.mean()) / y.std())
    claims = random.poisson(0.3 * mean)
    return [claims, random.gamma(2, 500 * mean), random.gamma(2 * claims, 500)]


def _minutes_late(rows: pa.Table, _: np.random.Generator) -> list[np.ndarray]:
    """Gamma's target must be above zero, so it gets a minute more."""
    late = np.maximum(rows["y"].to_numpy(), 0)
    return [late, late + 1, late]
