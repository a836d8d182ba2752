"""The figures that dlinear is held to, each worked out from the results."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from benchmarks.results import Results

_FAMILIES = ("linear", "logistic")


@dataclass(frozen=True)
class Target:
    """A figure with no bound is only reported."""

    name: str
    figure: Callable[[Results], float]
    relation: Literal["at most", "at least", ""] = ""
    bound: float = 0.0

    def is_met(self, value: float) -> bool:
        return value <= self.bound if self.relation == "at most" else value >= self.bound


def targets() -> Iterator[Target]:
    for family, scans, over_dask_ml in (("linear", 2.0, 10), ("logistic", 6.5, 5)):
        dense = f"dense-{family}"
        yield Target(f"{dense}: scans", _time(dense, dense, under="scan"), "at most", scans)
        yield Target(f"{dense}: speed over glum's", _lead(dense, "glum"), "at least", 1)
        yield Target(
            f"{dense}: speed over dask-ml's", _lead(dense, "dask_ml"), "at least", over_dask_ml
        )
    yield Target("dense-logistic: passes", _field("dense-logistic", "n_passes"), "at most", 3)
    for name, lead in (("categorical-linear", 3), ("categorical-logistic", 1)):
        yield Target(f"{name}: speed over glum's", _lead(name, "glum"), "at least", lead)
    formula = "formula-linear"
    yield Target(f"{formula}: speed over glum's", _lead(formula, "glum"), "at least", 3)
    yield Target(
        f"{formula}: worker's peak, MB", _field(formula, "worker_bytes", 1e6), "at most", 500
    )
    yield Target(
        "wide-linear: Gram pass, as a share of the BLAS rate", _blas_share, "at least", 0.7
    )
    for family in _FAMILIES:
        yield from _scaling(family)
    yield Target("cv-linear: time over a plain fit's", _time("cv-linear", "dense-linear"))
    yield Target("cv-logistic: passes", _field("cv-logistic", "n_passes"))
    for name in ("undersample", "oversample"):
        yield Target(
            f"{name}: worker's peak, MB", _field(name, "worker_bytes", 1e6), "at most", 1000
        )
    yield Target("dlinear --help: heavy imports", _heavy_help_imports, "at most", 0)


def _scaling(family: str) -> Iterator[Target]:
    dense, levels, tenfold = (f"{name}-{family}" for name in ("dense", "levels", "tenfold"))
    frame, array, single = (f"{name}-{family}" for name in ("frame", "array", "one-worker"))
    small, beyond = f"small-files-{family}", f"beyond-ram-{family}"
    yield Target(f"{levels}: converged (1 is yes)", _field(levels, "converged"), "at least", 1)
    for name, megabytes in ((levels, 1000), (dense, 500), (tenfold, 500), (beyond, 500)):
        peak = _field(name, "worker_bytes", 1e6)
        yield Target(f"{name}: worker's peak, MB", peak, "at most", megabytes)
    for process in ("worker", "client"):
        growth = partial(_growth, tenfold, dense, f"{process}_bytes")
        yield Target(f"{tenfold}: growth of the {process}'s peak", growth, "at most", 1.15)
    yield Target(f"{tenfold}: growth of time", _time(tenfold, dense), "at most", 11)
    yield Target(f"{single}: time over two workers'", _time(single, dense), "at least", 1.7)
    per_pass = "time a pass, over computing the partitions"
    yield Target(f"{frame}: {per_pass}", partial(_per_pass, frame), "at most", 1.5)
    yield Target(f"{array}: {per_pass}", partial(_per_pass, array))
    beyond_scans = partial(_beyond_scans, small, dense)
    yield Target(f"{small}: time over large files', less slower scans", beyond_scans, "at most", 2)


def _time(workload: str, base: str, under: str = "dlinear") -> Callable[[Results], float]:
    return lambda results: results.seconds(workload) / results.seconds(base, under)


def _lead(workload: str, peer: str) -> Callable[[Results], float]:
    return lambda results: results.seconds(workload, peer) / results.seconds(workload)


def _field(workload: str, name: str, unit: float = 1) -> Callable[[Results], float]:
    return lambda results: results.trial(workload)[name] / unit


def _growth(workload: str, base: str, name: str, results: Results) -> float:
    return results.trial(workload)[name] / results.trial(base)[name]


def _per_pass(workload: str, results: Results) -> float:
    return _time(workload, workload, "partitions")(results) / results.trial(workload)["n_passes"]


def _beyond_scans(small: str, large: str, results: Results) -> float:
    slower_scan = results.seconds(small, "scan") - results.seconds(large, "scan")
    unavoidable = results.trial(small)["n_passes"] * slower_scan
    return (results.seconds(small) - unavoidable) / results.seconds(large)


def _blas_share(results: Results) -> float:
    gram_pass = results.trial("wide-linear")["passes"][0]
    return results.seconds("wide-linear", "blas") / gram_pass["seconds"]


def _heavy_help_imports(results: Results) -> float:
    return len(results.heavy_help_imports)
