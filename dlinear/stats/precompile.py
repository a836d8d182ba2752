"""Compile every kernel ahead of its first use: python -m dlinear.stats.precompile"""

from importlib import import_module
from pkgutil import walk_packages

from dlinear import stats


def compile_kernels() -> list[str]:
    """Importing a module of kernels compiles it. Gives the names of those modules."""
    modules = walk_packages(stats.__path__, f"{stats.__name__}.")
    return [import_module(each.name).__name__ for each in modules if each.name.endswith("kernels")]


if __name__ == "__main__":
    compile_kernels()
