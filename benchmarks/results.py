"""The record of a run, as JSON. A partial run replaces only what it measured again."""

import json
import platform
from dataclasses import asdict, dataclass, field
from importlib import import_module
from importlib.metadata import distributions
from pathlib import Path
from statistics import median
from typing import Any

import psutil
from threadpoolctl import threadpool_info

from benchmarks.contestants import FLOORS, OWN

_PACKAGES = {
    *("dask", "numba", "numpy", "scipy", "pyarrow", "pandas"),
    *("glum", "scikit-learn", "dask-ml", "pyspark", "pyfixest", "fereg", "hdfe-stream", "superglm"),
    *("deltalake", "obstore", "polars", "pyiceberg", "s3fs", "scikit-learn-intelex"),
}
_PROCESSOR = ("processor", "blas")


class NotMeasured(LookupError):
    """A trial was not run, or failed."""


@dataclass
class Results:
    """tables and trials are by workload, and trials then by contestant.
    elsewhere: by workload, the processor that it ran on, if that is not the setting's.
    """

    setting: dict[str, Any]
    tables: dict[str, dict[str, int]] = field(default_factory=dict)
    trials: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)
    elsewhere: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "Results":
        return cls(**json.loads(path.read_text()))

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".unfinished")
        unfinished.write_text(json.dumps(asdict(self), indent=1) + "\n")
        unfinished.replace(path)

    def adopt(self, setting: dict[str, Any]) -> bool:
        """Whether trials in that setting may join these. If so, its further packages are added.

        Its processor may differ, since `ran_on` keeps those trials apart.
        """
        setting = setting | {key: self.setting[key] for key in _PROCESSOR if key in self.setting}
        versions = setting["versions"] | self.setting["versions"]
        newer = versions | setting["versions"]
        if self.setting | {"versions": versions} != setting | {"versions": newer}:
            return False
        self.setting["versions"] = versions
        return True

    def ran_on(self, workload: str, processor: str) -> None:
        """Drops the workload's trials from any other, which could not be compared with new ones."""
        own = processor_of(self.setting)
        if self.elsewhere.pop(workload, own) != processor:
            self.trials.pop(workload, None)
        if processor != own:
            self.elsewhere[workload] = processor

    def trial(self, workload: str, contestant: str = "dlinear") -> dict[str, Any]:
        trial = self.trials.get(workload, {}).get(contestant)
        if trial is None or "failure" in trial:
            raise NotMeasured(f"{contestant} failed" if trial else "not measured")
        return trial

    def seconds(self, workload: str, contestant: str = "dlinear") -> float:
        return median(self.trial(workload, contestant)["seconds"])

    def all_seconds(self, workload: str) -> dict[str, float]:
        trials = self.trials.get(workload, {})
        return {who: median(each["seconds"]) for who, each in trials.items() if "seconds" in each}

    def peer_seconds(self, workload: str) -> dict[str, float]:
        times = self.all_seconds(workload)
        return {who: times[who] for who in times if who not in (*OWN, *FLOORS)}

    def scans(self, workload: str) -> float:
        return self.seconds(workload) / self.seconds(workload, "scan")

    def over_disk_and_scan(self, workload: str) -> float:
        allowed = self.seconds(workload, "disk") + self.seconds(workload, "polars")
        return self.seconds(workload) / allowed

    def requests(self, workload: str) -> int:
        return self.trial(workload)["traffic"]["n_requests"]

    def fetched(self, workload: str) -> float:
        """The bytes that were fetched, over those of the wanted columns."""
        traffic = self.trial(workload)["traffic"]
        return traffic["n_bytes"] / traffic["wanted"]

    def lead(self, workload: str) -> float:
        """The fastest peer's time over dlinear's."""
        if not (times := self.peer_seconds(workload)):
            raise NotMeasured("no peer was measured")
        return min(times.values()) / self.seconds(workload)


def processor_of(setting: dict[str, Any]) -> str:
    return f"{setting['processor']} with BLAS kernels for {setting['blas']}"


def current_setting(scale: float) -> dict[str, Any]:
    """Everything that must be equal for two measurements to be compared."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    versions = {each.name: each.version for each in distributions() if each.name in _PACKAGES}
    return {
        "scale": scale,
        "processor": next(models, platform.machine()),
        "blas": _blas_kernels(),
        "n_cores": len(psutil.Process().cpu_affinity()),
        "ram_gib": round(psutil.virtual_memory().total / 2**30),
        "versions": {"python": platform.python_version(), **dict(sorted(versions.items()))},
    }


def _blas_kernels() -> str:
    """OPENBLAS_CORETYPE can halve the speed of the same library on the same processor."""
    import_module("numpy")
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    return ", ".join(sorted({pool.get("architecture") or pool["internal_api"] for pool in pools}))
