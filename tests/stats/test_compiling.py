"""Kernels work wherever the package lies, whether or not they can be kept."""

import runpy
import sys

import pytest

SOURCE = """
from numba import float64
from dlinear.stats.blocks.compiling import kernel

@kernel(float64)
def twice(x):
    return 2 * x
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the user's cache folder is Linux's")
@pytest.mark.parametrize("has_cache_folder", [True, False])
def test_a_package_that_cannot_be_written_to(tmp_path, monkeypatch, has_cache_folder):
    (tmp_path / "module.py").write_text(SOURCE)
    # A file in a folder's place stops root too.
    (tmp_path / "__pycache__").touch()
    (tmp_path / "cache").mkdir() if has_cache_folder else (tmp_path / "cache").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    assert runpy.run_path(str(tmp_path / "module.py"))["twice"](21.0) == 42.0
    assert bool(list(tmp_path.rglob("*.nbi"))) == has_cache_folder
