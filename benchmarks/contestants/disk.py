"""dlinear on the files behind a store. The workload's `runs` say what it does."""

from benchmarks.cluster import local_cluster

SETTINGS = "dlinear's defaults, from the page cache"

engine = local_cluster
