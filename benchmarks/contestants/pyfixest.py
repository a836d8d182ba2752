"""pyfixest, for absorbed effects. Its runs are in the panels' workloads."""

from contextlib import nullcontext

SETTINGS = (
    "in memory, with no limit, on every core; defaults, but lean and with no copy of the data"
)

engine = nullcontext
