"""dlinear's plain fit of the same table, as the unit for a workload that does more."""

from benchmarks.cluster import local_cluster
from benchmarks.contestants.dlinear import SETTINGS, run

__all__ = ["SETTINGS", "engine", "run"]

engine = local_cluster
