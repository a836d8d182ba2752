"""Workers, firms and years absorbed, with errors clustered by firm."""

from collections.abc import Iterator
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.contestants import Outcome, Stopwatch
from benchmarks.tables import Shelf, write_files
from benchmarks.targets import lead_over, time_over, worker_peak
from benchmarks.workload import Workload

_FORMULA, _CLUSTER = "y ~ x1 + x2 | worker + firm + year", "firm"
_NUMBERS, _EFFECTS = ("x1", "x2"), ("worker", "firm", "year")
_YEARS, _WORKERS_PER_FIRM = 10, 25
_PEERS = ("pyfixest", "fereg", "hdfe_stream")


def workloads(shelf: Shelf) -> Iterator[Workload]:
    def panel(name: str, title: str, is_chain: bool, n_rows: int, **rest: object) -> Workload:
        table = shelf.table(name, partial(_write, is_chain), _NUMBERS, _EFFECTS, n_rows)
        runs = {
            "dlinear": _with_dlinear,
            "pyfixest": partial(_in_memory, "pyfixest"),
            "fereg": partial(_in_memory, "fereg"),
            "hdfe_stream": _with_hdfe_stream,
        }
        return Workload(
            name, title, table, "linear", runs=runs, error=_error, in_turns=True, **rest
        )

    leads = lead_over("pyfixest", 4), lead_over("hdfe_stream", 4), lead_over("fereg", 1)
    yield panel(
        "panel",
        "Panel, three absorbed effects and clustered errors",
        is_chain=False,
        n_rows=5_000_000,
        contestants=("dlinear", *_PEERS),
        targets=(*leads, worker_peak(600)),
    )
    yield panel(
        "panel-chain",
        "The same, poorly connected",
        is_chain=True,
        n_rows=5_000_000,
        contestants=("dlinear", "fereg"),
        extras=("pyfixest", "hdfe_stream"),
        targets=(leads[-1], time_over("panel", 1.5), worker_peak(600)),
    )
    yield panel(
        "panel-tenfold",
        "The first panel, with ten times the workers and firms",
        is_chain=False,
        n_rows=50_000_000,
        contestants=(),
        extras=("dlinear", "fereg", "hdfe_stream"),
        targets=(time_over("panel", 15),),
        worker_memory=4 * 10**9,
    )


def _write(is_chain: bool, n_rows: int, folder: Path) -> None:
    """One year in ten brings a worker a new firm; in the chain, one in a hundred, and the next."""
    random, n_workers = np.random.default_rng(0), n_rows // _YEARS
    shape, n_firms = (n_workers, _YEARS), max(n_workers // _WORKERS_PER_FIRM, 3)
    moves = random.random(shape) < (0.01 if is_chain else 0.1)
    steps = moves * (1 if is_chain else random.integers(n_firms, size=shape))
    firm = (
        (random.integers(n_firms, size=(n_workers, 1)) + steps.cumsum(axis=1)) % n_firms
    ).ravel()
    worker, year = np.divmod(np.arange(len(firm)), _YEARS)
    effect = random.normal(size=n_workers)[worker] + random.normal(size=n_firms)[firm] + year / 10
    x1, x2, noise = random.normal(size=(3, len(firm)))
    x1 += effect / 2
    columns = {"worker": worker, "firm": firm, "year": year, "x1": x1, "x2": x2}
    write_files(pa.table(columns | {"y": x1 - x2 / 2 + effect + noise}), folder / "part")


def _with_dlinear(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    import dlinear as dl

    model = dl.LinearRegression(formula=_FORMULA, cluster=_CLUSTER).fit(workload.table.folder)
    stopwatch.stop()
    answer = [*model.coef_, *model.summary().table["std_error"]]
    return Outcome(n_passes=model.n_passes_, converged=model.converged_, answer=answer)


def _in_memory(library: str, workload: Workload, stopwatch: Stopwatch) -> Outcome:
    rows = pq.read_table(workload.table.files).to_pandas()
    fit = import_module(library).feols(
        _FORMULA, rows, vcov={"CRV1": _CLUSTER}, copy_data=False, store_data=False, lean=True
    )
    return Outcome(answer=[*fit.coef(), *fit.se()])


def _with_hdfe_stream(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    from hdfe_stream import feols_stream

    with TemporaryDirectory() as scratch:
        files = str(workload.table.folder / "*.parquet")
        fit = feols_stream(_FORMULA, files, workdir=scratch, vcov={"CRV1": _CLUSTER})
        stopwatch.stop()
        return Outcome(answer=[*fit.beta, *fit.se])


def _error(workload: Workload, answer: list[float]) -> float:
    """The largest relative error in a slope or a standard error."""
    exact = _exact(workload.table.folder, is_chain="chain" in workload.name)
    return float(np.abs(np.array(answer) / exact - 1).max())


@cache
def _exact(folder: Path, is_chain: bool) -> np.ndarray:
    """The panel is balanced, so the means by worker and year come off exactly. What is left of the
    firms' indicators is then solved for: directly on the chain, and by iteration otherwise."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components
    from scipy.sparse.linalg import LinearOperator, cg, splu

    def demeaned(values: np.ndarray) -> np.ndarray:
        values = values.reshape(-1, _YEARS)
        values = values - values.mean(axis=1, keepdims=True)
        return (values - values.mean(axis=0)).ravel()

    rows = pq.read_table(folder)
    firm = np.unique(rows["firm"], return_inverse=True)[1]
    spells = sparse.csr_array((np.ones(len(firm)), (np.arange(len(firm)) // _YEARS, firm)))
    by_year = np.array(
        [np.bincount(firm[t::_YEARS], minlength=spells.shape[1]) for t in range(_YEARS)]
    )
    laplacian = sparse.diags_array(by_year.sum(axis=0) * 1.0) - spells.T @ spells / _YEARS
    by_year = (by_year - by_year.mean(axis=0)) / np.sqrt(spells.shape[0])
    n_components, labels = connected_components(laplacian, directed=False)
    # A constant within a component changes nothing, so one firm of each is tied to zero.
    laplacian += sparse.diags_array(1.0 * np.isin(range(len(labels)), np.unique(labels, True)[1]))
    matrix = LinearOperator(laplacian.shape, lambda v: laplacian @ v - by_year @ v @ by_year)
    inverse = sparse.diags_array(1 / laplacian.diagonal())
    if is_chain:
        inverse = LinearOperator(laplacian.shape, splu(laplacian.tocsc()).solve)

    def within(name: str) -> np.ndarray:
        values = demeaned(rows[name].to_numpy())
        effects = cg(matrix, np.bincount(firm, values), M=inverse, rtol=1e-12)[0]
        return values - demeaned(effects[firm])

    x, y = np.array([within(name) for name in _NUMBERS]), within("y")
    bread = np.linalg.inv(x @ x.T)
    slopes = bread @ x @ y
    scores = bread @ [np.bincount(firm, each) for each in x * (y - slopes @ x)]
    n_terms = len(slopes) + spells.shape[0] + _YEARS - n_components
    factor = (len(y) - 1) / (len(y) - n_terms) * len(labels) / (len(labels) - 1)
    return np.append(slopes, np.sqrt(factor * (scores**2).sum(axis=1)))
