"""Compiling kernels with numba, once for each machine.

A module of kernels is compiled, or loaded from numba's cache, when it is imported. That takes
a few tenths of a second even from the cache, so such modules are imported on first use. The cache
notices changes only to a kernel's own file, so a kernel calls none from another file.
"""

import sys
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event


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
        with event.install_listener("numba:compile", _NOTICE):
            try:
                return numba.njit([arguments], cache=True, **options)(function)
            except (OSError, RuntimeError):  # no folder for the cache can be written
                return numba.njit([arguments], **options)(function)

    return compiled


class _Notice(event.Listener):
    _is_given = False

    def on_start(self, _: event.Event) -> None:
        if not self._is_given:
            self._is_given = True
            print("Compiling dlinear's kernels, which takes some seconds once.", file=sys.stderr)

    def on_end(self, _: event.Event) -> None:
        pass


_NOTICE = _Notice()
