"""Modules of kernels, each imported on first use, as `compiling` explains."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from types import ModuleType


def on_first_use(module: str) -> Callable[[], ModuleType]:
    return cache(partial(import_module, module))


kernels = on_first_use("dlinear.stats.blocks.kernels")
code_kernels = on_first_use("dlinear.stats.blocks.code_kernels")
sparse_kernels = on_first_use("dlinear.stats.blocks.sparse_kernels")
text_kernels = on_first_use("dlinear.stats.blocks.text_kernels")
compensated_kernels = on_first_use("dlinear.stats.blocks.compensated_kernels")
