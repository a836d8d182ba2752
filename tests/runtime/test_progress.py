import io
import sys
from contextvars import Context
from types import SimpleNamespace

import pytest

from dlinear.runtime import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(
    ("stream", "pause", "shown"),
    [(Terminal, 0, [3, 4]), (Notebook, 0, [3, 4]), (Terminal, 5, []), (io.StringIO, 0, [])],
)
def test_short_passes_show_once_they_add_up_to_a_wait(stream, pause, shown, monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    monkeypatch.setattr(sys, "stderr", stream())

    def fit():
        for number in range(5):
            with progress.progress_bar(f"Pass {number}", 1):
                clock.now += 0.2
            clock.now += pause

    Context().run(fit)
    assert [n for n in range(5) if f"Pass {n}" in sys.stderr.getvalue()] == shown
