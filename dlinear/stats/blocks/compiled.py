"""The modules of kernels, each imported on first use, for the reason given in `compiling`."""

from functools import cache
from importlib import import_module
from typing import Any


@cache
def kernels() -> Any:
    return import_module("dlinear.stats.blocks.kernels")


@cache
def code_kernels() -> Any:
    return import_module("dlinear.stats.blocks.code_kernels")
