"""The Parquet tables that are measured. Each is written on first use, and then kept."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

_ROWS, _FILE_ROWS = 5_000_000, 250_000
_SMALL_FILE_ROWS = 2_500
_ROWS_PER_LEVEL = 50
_WARM_UP_ROWS = 20_000
_MIN_LATE_FLIGHTS = 5
_RAM_MULTIPLE = 1.25
_CLICK_LEVELS = (8, 20, 60, 200, 1_000, 3_000, 10_000, 40_000, 100_000, 300_000)

Names = tuple[str, ...]


class Unavailable(Exception):
    """A table cannot be made, as when the disk has no room for it."""


@dataclass(frozen=True)
class Table:
    """origin: a table with the same rows, or a whole number of times fewer, and so the same fit.
    warm_up: a small table of the same kind, to load the code before the clock starts.
    """

    folder: Path
    write: Callable[[Path], None]
    numeric: Names
    categorical: Names = ()
    origin: "Table | None" = None
    warm_up: "Table | None" = None
    exceeds_ram: bool = False

    @property
    def features(self) -> list[str]:
        return [*self.numeric, *self.categorical]

    @property
    def files(self) -> list[Path]:
        return sorted(self.folder.rglob("*.parquet"))

    @property
    def n_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.files)

    @property
    def n_rows(self) -> int:
        return sum(pq.read_metadata(file).num_rows for file in self.files)

    def ensure(self) -> None:
        for needed in filter(None, (self.origin, self.warm_up)):
            needed.ensure()
        if self.folder.exists():
            return
        # An interrupted write must not pass for a table.
        unfinished = self.folder.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        try:
            self.write(unfinished)
            unfinished.rename(self.folder)
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)
        os.sync()  # or the write-back would compete with the first trial


class Shelf:
    """The tables at one scale, which multiplies their rows. Indexing gives the common ones, each
    of which has a number `y` and a rare `label`."""

    def __init__(self, data: Path, scale: float) -> None:
        self.scale = scale
        self._home = data / f"scale-{scale:g}"
        self._common = {table.folder.name: table for table in self._common_tables()}

    def __getitem__(self, name: str) -> Table:
        return self._common[name]

    def table(
        self,
        name: str,
        write: Callable[[int, Path], None],
        numeric: Names,
        categorical: Names = (),
        n_rows: int = _ROWS,
    ) -> Table:
        """A table that `write(n_rows, folder)` makes, with a small one to warm up on."""
        folder = self._home / f"{name}-warm-up"
        small = Table(folder, partial(write, _WARM_UP_ROWS), numeric, categorical)
        write_all = partial(write, round(n_rows * self.scale))
        return replace(small, folder=self._home / name, write=write_all, warm_up=small)

    def generated(self, name: str, n_columns: int, n_rows: int = _ROWS) -> Table:
        """Correlated, unscaled numbers, as `dlinear generate` writes them."""
        return self.table(name, partial(_generate, n_columns), _names("x", n_columns), (), n_rows)

    def _common_tables(self) -> list[Table]:
        def from_dense(name: str, write: Callable[[Table, Path], None]) -> Table:
            return replace(dense, folder=home / name, write=partial(write, dense), origin=dense)

        home, route = self._home, ("carrier", "origin", "dest")
        made = self.generated("generated", 50)
        dense = replace(made, folder=home / "dense", write=partial(_rewrite, made), origin=made)
        # Both sides shrink, so that there are always more rows than columns.
        n_rows, n_columns = (round(size * self.scale**0.5) for size in (200_000, 2_000))
        wide = partial(_generate, n_columns, n_rows)
        beyond_ram = partial(_copy, _RAM_MULTIPLE * psutil.virtual_memory().total * self.scale)
        return [
            made,
            dense,
            Table(home / "wide", wide, _names("x", n_columns), warm_up=made.warm_up),
            self.table("flights", _flights, ("hour", "distance", "air_time"), route),
            self.table(
                "scarce", partial(_flights, n_scarce=20), ("hour", "distance", "air_time"), route
            ),
            self.table("repeated", _flights, ("hour", "distance"), route),
            self.table("clicks", _clicks, _names("n", 6), _names("c", 10), n_rows=4_000_000),
            self.table("levels", _levels, ("x0", "x1", "x2"), ("shop",)),
            from_dense("small-files", _cut_up),
            from_dense("one-row-group", _join),
            from_dense("fourfold", partial(link, 4)),
            from_dense("tenfold", partial(link, 10)),
            replace(from_dense("beyond-ram", beyond_ram), exceeds_ram=True),
        ]


def _names(prefix: str, count: int) -> Names:
    return tuple(f"{prefix}{j}" for j in range(count))


def _generate(n_columns: int, n_rows: int, folder: Path) -> None:
    from dlinear.sources.synthetic import generate  # kept out of the peers' processes

    generate(folder, n_rows, n_columns, overwrite=True)


def _flights(n_rows: int, folder: Path, n_scarce: int = 0) -> None:
    """n_scarce: so many of the smallest destinations keep only three late flights, at random."""
    from workflows.flights import read_flights

    flights = read_flights().dropna(subset="late").sample(frac=1, random_state=0).head(n_rows)
    flights = flights.assign(y=flights["arr_delay"], label=flights["late"].astype("int8"))
    # A level with no late flight has no finite estimate, and one with few derails some solvers.
    for column in ("dest", "carrier"):
        flights = flights[flights.groupby(column)["label"].transform("sum") >= _MIN_LATE_FLIGHTS]
    columns = flights[["hour", "distance", "carrier", "origin", "dest", "y", "label"]]
    order = np.arange(n_rows) % len(columns)
    rows = pa.Table.from_pandas(columns, preserve_index=False).take(order)
    label, dest = columns["label"].to_numpy()[order], columns["dest"].factorize()[0][order]
    for level in np.argsort(np.bincount(dest), kind="stable")[:n_scarce]:
        late = np.flatnonzero(label & (dest == level))
        label[np.random.default_rng(level).permutation(late)[3:]] = 0
    rows = rows.set_column(rows.schema.get_field_index("label"), "label", [label])
    # Air times are recorded in whole minutes. With seconds added, no two rows are alike.
    air_time = flights["air_time"].to_numpy()[order] + np.random.default_rng(0).random(n_rows)
    write_files(rows.append_column("air_time", [air_time]), folder / "part")


def _clicks(n_rows: int, folder: Path) -> None:
    """A click log: text columns whose levels follow Zipf's law, and about 4% of clicks."""
    random = np.random.default_rng(0)
    x = random.standard_normal((6, n_rows))
    columns, signal = dict(zip(_names("n", 6), x, strict=True)), random.normal(0, 0.2, 6) @ x
    for name, most in zip(_names("c", 10), _CLICK_LEVELS, strict=True):
        n_levels = min(most, n_rows // 10)
        frequency = 1 / np.arange(1, n_levels + 1)
        codes = random.choice(n_levels, n_rows, p=frequency / frequency.sum())
        labels = [f"{name}-{code:06x}" for code in random.permutation(n_levels)]
        columns[name] = pa.array(labels).take(codes)
        signal += random.normal(0, 0.3, n_levels)[codes]
    columns["y"] = signal + random.standard_normal(n_rows)
    columns["label"] = (random.logistic(size=n_rows) < signal - signal.mean() - 3.6).astype(np.int8)
    write_files(pa.table(columns), folder / "part")


def _levels(n_rows: int, folder: Path) -> None:
    random = np.random.default_rng(0)
    n_levels = n_rows // _ROWS_PER_LEVEL
    shop = random.integers(n_levels, size=n_rows)
    x = random.standard_normal((3, n_rows))
    signal = np.array([1.0, -0.5, 0.25]) @ x + random.normal(0, 0.5, n_levels)[shop]
    columns = {
        **{f"x{j}": column for j, column in enumerate(x)},
        "shop": pa.array([f"s{level:06}" for level in range(n_levels)]).take(shop),
        "y": signal + random.standard_normal(n_rows),
        "label": (random.logistic(size=n_rows) < signal - 2).astype(np.int8),
    }
    write_files(pa.table(columns), folder / "part")


def _rewrite(origin: Table, folder: Path) -> None:
    """With pyarrow's defaults, as most files are written: dictionaries first, and no checksums."""
    for file in origin.files:
        pq.write_table(pq.read_table(file), folder / file.name)


def _cut_up(origin: Table, folder: Path) -> None:
    for file in origin.files:
        write_files(pq.read_table(file), folder / file.stem, _SMALL_FILE_ROWS)


def _join(origin: Table, folder: Path) -> None:
    rows = pq.read_table(origin.files)
    write_files(rows, folder / "part", len(rows))


def link(n_copies: int, origin: Table, folder: Path) -> None:
    """Links share the page cache, so that more rows do not also mean a slower medium."""
    _repeat(os.link, n_copies, origin, folder)


def _copy(n_bytes: float, origin: Table, folder: Path) -> None:
    n_copies = ceil(n_bytes / origin.n_bytes)
    needed = 1.1 * n_copies * origin.n_bytes
    if needed > shutil.disk_usage(folder).free:
        raise Unavailable(f"it needs {needed / 1e9:.0f} GB of free disk")
    _repeat(shutil.copyfile, n_copies, origin, folder)


def _repeat(
    duplicate: Callable[[Path, Path], object], n_copies: int, origin: Table, folder: Path
) -> None:
    for copy in range(n_copies):
        for file in origin.files:
            duplicate(file, folder / f"{copy:03}-{file.name}")


def write_files(rows: pa.Table, prefix: Path, file_rows: int = _FILE_ROWS) -> None:
    # A dictionary of distinct floats would only slow every reader down.
    coded = [f.name for f in rows.schema if not (pa.types.is_floating(f.type) or f.type.num_fields)]
    for number, start in enumerate(range(0, len(rows), file_rows)):
        path = f"{prefix}-{number:04}.parquet"
        pq.write_table(rows.slice(start, file_rows), path, file_rows, use_dictionary=coded)
