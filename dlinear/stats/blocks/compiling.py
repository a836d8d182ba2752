"""Compiling kernels with numba, once for each user of a machine.

A module of kernels is compiled, or loaded from numba's cache, when it is imported. That takes
a few tenths of a second even from the cache, so such modules are imported on first use. The cache
notices changes to a kernel's own file, and to those of dlinear's that it imports functions from.
"""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numba
from locket import LockError
from numba.core import event

from dlinear.stats.blocks.kernel_cache import lock, stable_copy


def read(dtype: Any, n_axes: int = 1) -> Any:
    """The type of a contiguous argument that may be read-only, as Arrow's buffers are."""
    return numba.types.Array(dtype, n_axes, "C", readonly=True)


def kernel(*arguments: Any, reorder: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """Compile a function of these argument types, to run without the GIL or checks on indices.

    reorder: let sums be reordered and fused with products, which vectorising a sum needs. The
    order is fixed at compilation, so results still repeat to the bit.
    """
    options: dict[str, Any] = {
        "nogil": True,
        "error_model": "numpy",
        "fastmath": {"reassoc", "contract"} if reorder else False,
    }

    def compiled(function: Callable[..., Any]) -> Any:
        jit = partial(numba.njit, [arguments], **options)
        try:
            return _kept(function, jit(cache=True))
        except (OSError, RuntimeError, LockError):  # the cache cannot be used
            with event.install_listener("numba:compile", _NOTICE):
                return jit()(function)

    return compiled


def _kept(function: Callable[..., Any], jit: Callable[..., Any]) -> Any:
    """Load the kernel from the cache. If it is not there, one process compiles and others wait."""
    homes = {str(getattr(each, "__module__", "")) for each in function.__globals__.values()}
    used = sorted(name for name in homes - {function.__module__} if name.startswith("dlinear."))
    own, *others = (inspect.getsource(sys.modules[name]) for name in (function.__module__, *used))
    copy = stable_copy(own, function.__module__, *others)
    function.__code__ = function.__code__.replace(co_filename=str(copy))
    # Without the lock at first, or workers that start together would load one at a time.
    with suppress(_NotKept), event.install_listener("numba:compile", _LoadOnly(function)):
        return jit(function)
    with lock(copy.with_name(function.__name__)), event.install_listener("numba:compile", _NOTICE):
        return jit(function)


class _NotKept(Exception):
    pass


class _LoadOnly(event.Listener):
    """Stops the compilation of one function. Other threads' compilations are heard here too."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"].py_func is self._function:
            raise _NotKept

    def on_end(self, _: event.Event) -> None:
        pass


class _Notice(event.Listener):
    _is_given = False

    def on_start(self, _: event.Event) -> None:
        if not self._is_given:
            self._is_given = True
            print("Compiling dlinear's kernels, which takes some seconds once.", file=sys.stderr)

    def on_end(self, _: event.Event) -> None:
        pass


_NOTICE = _Notice()
