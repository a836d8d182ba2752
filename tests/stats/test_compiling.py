"""Kernels work on any processor and wherever the package lies, whether or not they can be kept."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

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


def test_products_are_right_on_a_processor_with_narrow_registers():
    tests = Path(__file__).with_name("test_blocks.py")
    command = [sys.executable, "-m", "pytest", tests, "-k", "gram", "-p", "no:cacheprovider"]
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
