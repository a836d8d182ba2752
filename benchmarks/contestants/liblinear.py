"""LIBLINEAR, as scikit-learn ships it. Its runs are in the workloads of vectors."""

from contextlib import nullcontext

SETTINGS = "in memory, with no limit; the dual solver, which is the quicker here"

engine = nullcontext
