"""This package's modules of kernels, each imported on first use, as `compiling` explains."""

from functools import cache
from importlib import import_module
from typing import Any


@cache
def kernels() -> Any:
    return import_module("dlinear.stats.blocks.kernels")


@cache
def code_kernels() -> Any:
    return import_module("dlinear.stats.blocks.code_kernels")


@cache
def text_kernels() -> Any:
    return import_module("dlinear.stats.blocks.text_kernels")


@cache
def compensated_kernels() -> Any:
    return import_module("dlinear.stats.blocks.compensated_kernels")
