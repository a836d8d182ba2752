"""Running the chosen trials one after another, and recording each as it ends."""

import shutil
import subprocess
import sys
from collections.abc import Collection, Mapping
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

from benchmarks.formula import prediction_error
from benchmarks.reference import coefficient_error
from benchmarks.results import Results
from benchmarks.tables import NoRoom, Table
from benchmarks.trial import run_trial
from benchmarks.workloads import PEERS, Workload

_PACKAGE_OF = {"spark": "pyspark"}


def measure_all(
    workloads: Mapping[str, Workload],
    contestants: Collection[str],
    repeats: int,
    results: Results,
    path: Path,
) -> None:
    absent = {peer for peer in PEERS if not find_spec(_PACKAGE_OF.get(peer, peer))}
    if skipped := absent.intersection(contestants):
        _tell(f"Not installed, so left out: {', '.join(sorted(skipped))}")
    present = set(contestants) - absent
    results.heavy_help_imports = _heavy_help_imports()
    wanted = [name for name, each in workloads.items() if present.intersection(each.contestants)]
    for table, names in groupby(wanted, key=lambda name: workloads[name].table):
        try:
            table.ensure()
            for name in names:
                for contestant in filter(present.__contains__, workloads[name].contestants):
                    _measure(name, workloads[name], contestant, repeats, results)
                    results.write(path)
        except NoRoom as reason:
            _tell(f"{table.folder.name} is left out: {reason}")
        finally:
            if table.exceeds_ram:
                shutil.rmtree(table.folder, ignore_errors=True)


def _measure(
    name: str, workload: Workload, contestant: str, repeats: int, results: Results
) -> None:
    table = workload.table
    if not table.exceeds_ram:
        _fill_page_cache(table)
    trial = run_trial(workload, contestant, repeats)
    if coefficients := trial.pop("coefficients", None):
        trial["error"] = coefficient_error(workload, coefficients)
    if predictions := trial.pop("predictions", None):
        trial["error"] = prediction_error(table.files, predictions)
    results.trials.setdefault(name, {})[contestant] = trial
    results.tables[name] = {
        "n_rows": table.n_rows,
        "n_features": len(table.features),
        "n_files": len(table.files),
        "n_bytes": table.n_bytes,
        "n_workers": workload.n_workers,
    }
    outcome = trial.get("failure") or f"{results.seconds(name, contestant):.2f} s"
    _tell(f"{name}, {contestant}: {outcome}")


def _fill_page_cache(table: Table) -> None:
    buffer = bytearray(2**20)
    for file in {file.stat().st_ino: file for file in table.files}.values():
        with file.open("rb", buffering=0) as handle:
            while handle.readinto(buffer):
                pass


def _heavy_help_imports() -> list[str]:
    command = [sys.executable, "-X", "importtime", "-m", "dlinear", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    return sorted(imported & {"dask", "pandas", "sklearn"})


def _tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
