"""Running the chosen trials one after another, and recording each as it ends."""

import shutil
import sys
from collections.abc import Collection, Iterable
from importlib.util import find_spec
from pathlib import Path

from benchmarks.contestants import FLOORS, OWN
from benchmarks.reference import coefficient_error
from benchmarks.results import Results
from benchmarks.tables import Table, Unavailable
from benchmarks.trial import Trial, run_trials
from benchmarks.workload import Workload

_PACKAGE_OF = {"spark": "pyspark", "liblinear": "sklearn"}
_IN_R = ("mgcv", "lme4")


def measure_all(
    workloads: Iterable[Workload],
    contestants: Collection[str],
    repeats: int,
    results: Results,
    path: Path,
) -> None:
    by_table: dict[Table, list[tuple[Workload, list[str]]]] = {}
    for workload in workloads:
        present = []
        for contestant in filter(contestants.__contains__, workload.contestants):
            if _is_installed(contestant):
                present.append(contestant)
            else:
                _tell(f"{workload.name}, {contestant}: not installed, so left out")
        in_turns = workload.in_turns or workload.conditions
        for group in filter(None, [present] if in_turns else [[who] for who in present]):
            by_table.setdefault(workload.table, []).append((workload, group))
    for table, trials in by_table.items():
        try:
            table.ensure()
            for workload, group in trials:
                if not table.exceeds_ram:
                    _fill_page_cache(table)
                for contestant, trial in run_trials(workload, group, repeats).items():
                    _record(workload, contestant, trial, results)
                results.write(path)
        except Unavailable as reason:
            _tell(f"{table.folder.name} is left out: {reason}")
        finally:
            if table.exceeds_ram:
                shutil.rmtree(table.folder, ignore_errors=True)


def _is_installed(contestant: str) -> bool:
    if contestant in _IN_R:
        return shutil.which("R") is not None
    return contestant in (*OWN, *FLOORS) or bool(find_spec(_PACKAGE_OF.get(contestant, contestant)))


def _record(workload: Workload, contestant: str, trial: Trial, results: Results) -> None:
    name, table = workload.name, workload.table
    if coefficients := trial.pop("coefficients", None):
        trial["error"] = coefficient_error(workload, coefficients)
    if (answer := trial.pop("answer", None)) is not None and workload.error:
        trial["error"] = workload.error(workload, answer)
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


def _tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
