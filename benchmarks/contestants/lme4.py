"""R's lme4. Its runs are in the workloads of penalties."""

from benchmarks.r import session

SETTINGS = "lmer with its defaults; the rows are in memory before the clock starts"

engine = session
