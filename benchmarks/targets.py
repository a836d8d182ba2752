"""The kinds of figure that dlinear is held to. A workload lists its own, with their bounds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from benchmarks.contestants import OWN, label
from benchmarks.results import NotMeasured, Results


@dataclass(frozen=True)
class Target:
    """figure: from the results, and the name of the workload. It must be picklable."""

    name: str
    figure: Callable[[Results, str], float]
    relation: Literal["at most", "at least"]
    bound: float

    def is_met(self, value: float) -> bool:
        return value <= self.bound if self.relation == "at most" else value >= self.bound


def lead(times: float) -> Target:
    return Target("speed over the fastest peer's", Results.lead, "at least", times)


def lead_over(peer: str, times: float) -> Target:
    return Target(f"speed over {label(peer)}'s", partial(_lead_over, peer), "at least", times)


def scans(most: float) -> Target:
    return Target("scans", Results.scans, "at most", most)


def seconds(most: float) -> Target:
    return Target("seconds", Results.seconds, "at most", most)


def reads(most: float) -> Target:
    return Target("reads of the rows, with the pilot's", _reads, "at most", most)


def worker_peak(megabytes: float) -> Target:
    return Target("worker's peak, MB", _worker_megabytes, "at most", megabytes)


def time_over(other: str, most: float) -> Target:
    return Target(f"time over {other}'s", partial(_time_over, other), "at most", most)


def fits(most: float) -> Target:
    return Target("time over one fit's", partial(_over, "one_fit"), "at most", most)


def imports(most: float) -> Target:
    return Target("time over the imports'", partial(_over, "imports"), "at most", most)


def more_passes(most: int) -> Target:
    return Target("passes beyond one fit's", _more_passes, "at most", most)


def passes(most: int) -> Target:
    return Target("passes", _passes, "at most", most)


def no_worse_objective() -> Target:
    return Target("objective less the best peer's", _excess_objective, "at most", 0)


def converges() -> Target:
    return Target("fits that do not converge", _failures, "at most", 0)


def growth(process: Literal["worker", "client"], other: str) -> Target:
    name = f"{process}'s peak over {other}'s"
    return Target(name, partial(_growth, f"{process}_bytes", other), "at most", 1.15)


def over_disk_and_scan(most: float) -> Target:
    name = "time over that from disk plus Polars' scan"
    return Target(name, Results.over_disk_and_scan, "at most", most)


def requests(most: int) -> Target:
    return Target("requests", Results.requests, "at most", most)


def fetched(most: float) -> Target:
    return Target("bytes fetched over the wanted columns'", Results.fetched, "at most", most)


def over_calm(most: float) -> Target:
    return Target("time over the calm fit's", partial(_over, "calm"), "at most", most)


def same_bits_as_calm() -> Target:
    return Target("distinct fits, to the bit, with the calm ones", _distinct_fits, "at most", 1)


def _over(contestant: str, results: Results, workload: str) -> float:
    return results.seconds(workload) / results.seconds(workload, contestant)


def _passes(results: Results, workload: str) -> float:
    return results.trial(workload)["n_passes"]


def _excess_objective(results: Results, workload: str) -> float:
    peers = (each for who, each in results.trials[workload].items() if who not in OWN)
    best = min(each["objective"] for each in peers if each.get("objective"))
    return results.trial(workload)["objective"] - best


def _failures(results: Results, workload: str) -> float:
    return int(not results.trial(workload)["converged"])


def _more_passes(results: Results, workload: str) -> float:
    return results.trial(workload)["n_passes"] - results.trial(workload, "one_fit")["n_passes"]


def _distinct_fits(results: Results, workload: str) -> float:
    return len({*results.trial(workload)["digests"], *results.trial(workload, "calm")["digests"]})


def _lead_over(peer: str, results: Results, workload: str) -> float:
    return results.seconds(workload, peer) / results.seconds(workload)


def _reads(results: Results, workload: str) -> float:
    n_rows = sum(each["n_rows"] for each in results.trial(workload)["passes"])
    return n_rows / results.tables[workload]["n_rows"]


def _worker_megabytes(results: Results, workload: str) -> float:
    return results.trial(workload)["worker_bytes"] / 1e6


def _time_over(other: str, results: Results, workload: str) -> float:
    if results.elsewhere.get(workload) != results.elsewhere.get(other):
        raise NotMeasured("measured on different processors")
    return results.seconds(workload) / results.seconds(other)


def _growth(field: str, other: str, results: Results, workload: str) -> float:
    return results.trial(workload)[field] / results.trial(other)[field]
