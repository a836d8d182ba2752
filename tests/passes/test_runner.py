"""Wrappers around the runner, and work that shares its passes."""

from functools import partial

from dlinear.passes.sharing import Failure, is_shared, run_together
from dlinear.runtime.execution import Pass
from dlinear.runtime.runner import run_pass, wrapping_passes


def run(label):
    return run_pass(Pass(label, [], None), lambda this: this.label)


def marking(mark):
    return wrapping_passes(lambda inner, this: f"{mark}({inner(this)})")


def test_a_later_wrapper_is_inside_the_earlier_ones():
    with marking("job"):
        with marking("reuse"):
            assert run("rows") == "job(reuse(rows))"
        assert run("rows") == "job(rows)"
    assert run("rows") == "rows"


def test_only_the_shared_pass_goes_through_the_callers_wrappers():
    def work(labels):
        assert is_shared()
        return [run(label) for label in labels]

    def serve(waiting):
        shared = run("+".join(each.label for each in waiting.values()))
        return {key: Failure("no rows") if key == "bad" else shared for key in waiting}

    works = {"long": partial(work, "ab"), "short": partial(work, "c"), "bad": partial(work, "de")}
    with marking("job"):
        assert run_together(works, serve) == {
            "long": ["job(a+c+d)", "job(b)"],
            "short": ["job(a+c+d)"],
            "bad": Failure("no rows"),
        }
    assert not is_shared()
