"""Where the reader of the learning pass was defined."""

from dlinear.formulas.learning import Profiler

__all__ = ["Profiler"]
