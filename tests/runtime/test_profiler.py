"""No garbage collection begins while Dask's profiler holds the list of threads."""

import gc
import sys
import threading
from contextlib import nullcontext

import pytest

from dlinear.runtime import dask_internals
from dlinear.sources.stores.requests import Requests

pytestmark = pytest.mark.skipif(sys.version_info >= (3, 11, 9), reason="Python does this itself")


@pytest.fixture(autouse=True)
def guarded():
    with Requests():  # whatever starts many threads sets the guard
        yield
    gc.enable()


def test_the_frames_are_still_given():
    assert sys._current_frames()[threading.get_ident()].f_code.co_name


@pytest.mark.parametrize("was_enabled", [True, False])
@pytest.mark.parametrize("fails", [False, True])
def test_the_collector_is_held_back_and_left_as_it_was(monkeypatch, was_enabled, fails):
    during = []

    def current_frames():
        during.append(gc.isenabled())
        if fails and threading.current_thread() is caller:
            raise MemoryError
        return {}

    caller = threading.current_thread()
    monkeypatch.setattr(dask_internals, "_current_frames", current_frames)
    (gc.enable if was_enabled else gc.disable)()
    with pytest.raises(MemoryError) if fails else nullcontext():
        sys._current_frames()
    assert set(during) == {False}
    assert gc.isenabled() == was_enabled
