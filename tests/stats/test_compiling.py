"""Kernels are compiled once, wherever the package lies, and work whether or not they are kept."""

import os
import runpy
import shutil
import subprocess
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import pytest

from dlinear.stats.blocks.compiling import stable_copy

pytestmark = pytest.mark.slow

SOURCE = """
from numba import float64
from dlinear.stats.blocks.compiling import kernel

@kernel(float64)
def twice(x):
    return 2 * x
"""
# Says when it is ready, waits for a line, and prints how often it compiled.
WORKER = """
import runpy, sys
import dlinear.stats.blocks.compiling
print(flush=True)
input()
twice = runpy.run_path(sys.argv[1])["twice"]
print(twice(21.0), len(twice.stats.cache_misses))
"""
HOLDER = """
import sys
from dlinear.stats.blocks.compiling import lock
with lock(sys.argv[1]):
    print(flush=True)
    input()
"""

posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX's owners and modes")


@pytest.fixture
def places(tmp_path, monkeypatch):
    """The user's cache folder and the temporary folder, both empty."""
    cache, temporary = tmp_path / "cache", tmp_path / "temporary"
    cache.mkdir(0o700)
    temporary.mkdir(0o700)
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    return cache, temporary


def written(folder, source=SOURCE):
    folder.mkdir()
    (folder / "module.py").write_text(source)
    return str(folder / "module.py")


def started(program, argument):
    command = [sys.executable, "-c", program, argument]
    root = Path(__file__).parents[2]
    return subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def test_workers_that_start_together_with_their_own_copies_compile_once(tmp_path, places):
    workers = [started(WORKER, written(tmp_path / f"worker-{n}")) for n in range(2)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.write(b"\n")
        worker.stdin.flush()
    answers = sorted(worker.communicate()[0].split() for worker in workers)
    assert answers == [[b"42.0", b"0"], [b"42.0", b"1"]]


def test_a_kernel_is_compiled_again_only_if_its_source_differs(tmp_path, places):
    def result_and_compilations(name, source):
        twice = runpy.run_path(written(tmp_path / name, source))["twice"]
        return twice(21.0), len(twice.stats.cache_misses)

    assert result_and_compilations("first", SOURCE) == (42, 1)
    assert result_and_compilations("changed", SOURCE.replace("2 *", "3 *")) == (63, 1)
    assert result_and_compilations("moved", SOURCE) == (42, 0)


def test_a_kernel_is_compiled_again_if_a_module_that_it_uses_differs(tmp_path, places, monkeypatch):
    module = written(
        tmp_path / "package",
        f"from dlinear.used import factor\n{SOURCE}".replace("2 *", "factor() *"),
    )
    for factor in (2, 3):
        source = f"import numba\n@numba.njit\ndef factor(): return {factor}"
        spec = spec_from_file_location("dlinear.used", written(tmp_path / str(factor), source))
        monkeypatch.setitem(sys.modules, spec.name, module_from_spec(spec))
        spec.loader.exec_module(sys.modules[spec.name])
        assert runpy.run_path(module)["twice"](21.0) == 21 * factor


def test_a_held_lock_is_not_waited_for_forever_and_dies_with_its_holder(
    tmp_path, places, monkeypatch
):
    monkeypatch.setattr("dlinear.stats.blocks.compiling._WAIT_SECONDS", 0)
    module = written(tmp_path / "package")
    copy = Path(runpy.run_path(module)["twice"].py_func.__code__.co_filename)
    with started(HOLDER, copy.with_name("twice")) as holder:
        holder.stdout.readline()
        assert runpy.run_path(module)["twice"].stats.cache_hits
        shutil.rmtree(copy.with_name("__pycache__"))
        assert runpy.run_path(module)["twice"](21.0) == 42
        assert not list(tmp_path.rglob("*.nbi"))
        holder.kill()
    runpy.run_path(module)
    assert list(tmp_path.rglob("*.nbi"))


@posix_only
@pytest.mark.parametrize("fault", ["open to others", "a link", "in an open folder", "a file"])
def test_a_folder_that_is_not_private_is_passed_over(tmp_path, places, fault):
    cache, temporary = places
    folder = stable_copy("").parents[1]
    assert (folder.parent, folder.stat().st_mode & 0o777) == (cache, 0o700)
    if fault == "open to others":
        folder.chmod(0o770)
    elif fault == "in an open folder":
        cache.chmod(0o777)
    else:
        moved = folder.rename(tmp_path / "moved")
        folder.symlink_to(moved) if fault == "a link" else folder.touch()
    assert stable_copy("").is_relative_to(temporary)


@posix_only
def test_without_a_folder_of_the_users_own_nothing_is_kept(tmp_path, places, monkeypatch):
    monkeypatch.setattr("dlinear.stats.blocks.compiling._USER", os.getuid() + 1)
    assert runpy.run_path(written(tmp_path / "package"))["twice"](21.0) == 42
    assert not list(tmp_path.rglob("*.nbi"))


def test_products_are_right_on_a_processor_with_narrow_registers():
    tests = Path(__file__).with_name("test_blocks.py")
    command = [sys.executable, "-m", "pytest", tests, "-k", "gram", "-p", "no:cacheprovider"]
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
