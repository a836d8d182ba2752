"""hdfe-stream, for absorbed effects. Its runs are in the panels' workloads."""

from contextlib import nullcontext

SETTINGS = "from the files, with no limit, on every core; defaults"

engine = nullcontext
