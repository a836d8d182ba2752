"""Every public name has a complete numpydoc docstring, which is true of the code."""

import doctest
import inspect
import re
import subprocess
import sys
import warnings
from functools import cached_property
from typing import get_args

import pandas as pd
import pytest
from numpydoc.docscrape import NumpyDocString

import dlinear as dl
from dlinear.estimators.base import Estimator
from dlinear.estimators.by_group.models import GroupModels
from dlinear.estimators.by_group.results import GroupEvaluation, GroupSummary
from dlinear.estimators.scorecard import Scorecard
from dlinear.evaluation.binary import BinaryEvaluation
from dlinear.evaluation.classes import ClassEvaluation
from dlinear.evaluation.comparison import PairedComparison
from dlinear.evaluation.cross_validation import CrossValidation
from dlinear.evaluation.regression import GlmEvaluation, RegressionEvaluation
from dlinear.model.comparison import Comparison
from dlinear.model.hypotheses import WaldTest
from dlinear.model.summary import Summary
from dlinear.profiling.result import Profile

ROWS = pd.DataFrame({"x": range(24), "y": [0, 1, 1, 0, 2, 2] * 4, "shop": list("ab") * 12})


def fitted(estimator_type, formula="y ~ x", **parameters):
    return estimator_type(formula=formula, **parameters).fit(ROWS)


def by_shop():
    return dl.fit_by(dl.LinearRegression(formula="y ~ x"), ROWS, by="shop")


# The classes that users are given, and never construct, each with a way to get one.
RESULTS = {
    Summary: lambda: fitted(dl.LinearRegression).summary(),
    WaldTest: lambda: fitted(dl.LinearRegression).wald_test("x"),
    Comparison: lambda: dl.compare(fitted(dl.GLM)),
    PairedComparison: lambda: dl.compare(fitted(dl.GLM), data=ROWS),
    RegressionEvaluation: lambda: fitted(dl.LinearRegression).evaluate(ROWS),
    GlmEvaluation: lambda: fitted(dl.GLM).evaluate(ROWS),
    ClassEvaluation: lambda: fitted(dl.LogisticRegression).evaluate(ROWS),
    BinaryEvaluation: lambda: fitted(dl.LogisticRegression, "I(y > 0) ~ x").evaluate(ROWS),
    Scorecard: lambda: fitted(dl.LogisticRegression, "I(y > 0) ~ shop").scorecard(),
    Profile: lambda: dl.profile(ROWS, "y"),
    CrossValidation: lambda: dl.cross_validate(dl.LinearRegression(formula="y ~ x"), ROWS),
    GroupModels: by_shop,
    GroupSummary: lambda: by_shop().summary(),
    GroupEvaluation: lambda: by_shop().evaluate(ROWS),
}
TOP_LEVEL = [*(getattr(dl, name) for name in dl.__all__), *RESULTS]
CLASSES = list(filter(inspect.isclass, TOP_LEVEL))
ESTIMATORS = [each for each in CLASSES if issubclass(each, Estimator)]


def members(cls):
    """The public methods and properties that dlinear defines, and not a library's base class."""
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        function = getattr(member, "fget", None) or getattr(member, "func", member)
        is_own = inspect.isfunction(function) and function.__module__.startswith("dlinear")
        if is_own and not name.startswith("_"):
            yield name, member


def docstring(cls, name):
    """As `help` shows it: an override without a docstring has that of its base."""
    return inspect.getdoc(getattr(cls, name)) or ""


# By name: the object, its docstring, and the class that it is a member of. An inherited member is
# listed once.
PUBLIC = {each.__name__: (each, inspect.getdoc(each) or "", None) for each in TOP_LEVEL}
for cls in CLASSES:
    for name, member in members(cls):
        if not any(member is other for other, *_ in PUBLIC.values()):
            PUBLIC[f"{cls.__name__}.{name}"] = member, docstring(cls, name), cls
FUNCTIONS = [name for name, (each, *_) in PUBLIC.items() if inspect.isfunction(each)]
CONSTRUCTED = [
    each.__name__ for each in CLASSES if each not in RESULTS and not issubclass(each, Exception)
]


def parsed(name):
    with warnings.catch_warnings(action="error"):  # numpydoc warns of an unknown section
        return NumpyDocString(PUBLIC[name][1])


@pytest.mark.parametrize("name", PUBLIC)
def test_there_is_a_summary_and_an_example(name):
    sections = parsed(name)
    (summary,) = sections["Summary"]
    assert summary.endswith(".")
    if isinstance(PUBLIC[name][0], property | cached_property):
        assert re.match(r"[^:]+: [A-Z]", summary), "A property's summary starts with its type."
    # As in scikit-learn, a fitted attribute is an entry under its estimator's Attributes.
    assert name.endswith("_") or any(line.startswith(">>> ") for line in sections["Examples"])


@pytest.mark.parametrize("name", [*FUNCTIONS, *CONSTRUCTED])
def test_parameters_match_the_signature(name):
    actual = dict(inspect.signature(PUBLIC[name][0]).parameters)
    actual.pop("self", None)
    described = parsed(name)["Parameters"]
    assert [entry.name.lstrip("*") for entry in described] == list(actual)
    for entry, parameter in zip(described, actual.values(), strict=True):
        type_name, _, default = entry.type.partition(", default=")
        assert type_name, entry.name
        assert entry.desc[-1].endswith("."), entry.name
        if parameter.default is parameter.empty:
            assert not default, entry.name
        else:
            value = eval(default, {name: PUBLIC[name][0]})
            assert repr(value) == repr(parameter.default), entry.name


@pytest.mark.parametrize("name", FUNCTIONS)
def test_what_is_returned_is_described(name):
    returns_something = inspect.signature(PUBLIC[name][0]).return_annotation is not None
    assert bool(parsed(name)["Returns"]) == returns_something


@pytest.mark.parametrize("estimator_type", ESTIMATORS)
def test_the_choices_are_those_that_are_accepted(estimator_type):
    def choices_in(annotation):
        own = {each for each in get_args(annotation) if isinstance(each, str)}
        return own.union(*map(choices_in, get_args(annotation)))

    fields = estimator_type._options_type.model_fields
    for entry in parsed(estimator_type.__name__)["Parameters"]:
        if choices := choices_in(fields[entry.name].annotation):
            assert set(re.findall(r'"(\w+)"', entry.type)) == choices, entry.name


@pytest.mark.parametrize("cls", [*ESTIMATORS, *RESULTS])
def test_attributes_match_those_of_an_instance(cls):
    if cls in RESULTS:
        instance, parameters = RESULTS[cls](), set()
    else:
        own = {"family": "negative_binomial", "theta": 2} if hasattr(cls, "theta") else {}
        instance = fitted(cls, **own, **({"alphas": [0.1]} if hasattr(cls, "cv") else {}))
        parameters = set(instance.get_params())
    assert type(instance) is cls
    public = {name for name in dir(instance) if not name.startswith("_")} - parameters
    actual = {name for name in public if not inspect.isfunction(getattr(cls, name, None))}
    described = parsed(cls.__name__)["Attributes"]
    assert sorted(entry.name for entry in described) == sorted(actual)
    assert all(entry.type and entry.desc for entry in described)
    assert all(hasattr(instance, name) for name in actual - {"odds_ratios", "rate_ratios"})


def run_examples(text, names):
    """Returns the names that they leave defined."""
    test = doctest.DocTestParser().get_doctest(text, names, "the example", None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    failures = []
    runner.run(test, out=failures.append, clear_globs=False)
    assert not failures, "".join(failures)
    return test.globs


@pytest.mark.slow
@pytest.mark.parametrize("top", TOP_LEVEL, ids=lambda each: each.__name__)
def test_the_examples_run(top, tmp_path, monkeypatch):
    """A top-level example stands alone. A member's may use the names from its class's example."""
    monkeypatch.chdir(tmp_path)
    with pd.option_context("display.width", 100, "display.max_columns", 20):
        names = run_examples(PUBLIC[top.__name__][1], {})
        for _, text, cls in PUBLIC.values():
            if cls is top:
                with warnings.catch_warnings():
                    if "# warns" in text:
                        warnings.simplefilter("ignore", dl.FitWarning)
                    run_examples(text, {"pd": pd} | names)


def test_composing_does_nothing_where_python_strips_docstrings():
    program = (
        "from dlinear.docstrings import documented\n"
        "from dlinear.estimators.parameters import CommonParameters\n"
        "print(documented()(CommonParameters)().missing, documented()(lambda X: X).__doc__)"
    )
    output = subprocess.check_output([sys.executable, "-B", "-OO", "-c", program], timeout=60)
    assert output.split() == [b"error", b"None"]
