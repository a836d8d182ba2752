"""R's mgcv. Its runs are in the workloads of penalties."""

from benchmarks.r import session

SETTINGS = "bam(discrete = TRUE) on both cores; the rows are in memory before the clock starts"

engine = session
