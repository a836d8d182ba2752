"""superglm. Its runs are in the workloads of penalties."""

from contextlib import nullcontext

SETTINGS = "in memory, with no limit, on every core; fit_reml with discrete=True"

engine = nullcontext
