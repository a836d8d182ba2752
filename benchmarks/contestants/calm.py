"""dlinear on a troubled store's calm twin. The workload's `runs` say what it does."""

from benchmarks.cluster import local_cluster

SETTINGS = "dlinear's defaults, with no request refused or stalled"

engine = local_cluster
