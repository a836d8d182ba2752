"""A cluster is checked only for what a pass imports, so a pass must import nothing else."""

import io
import pickle
import subprocess
import sys
from functools import partial
from types import FunctionType

import numpy as np
import pandas as pd
import pytest

import dlinear as dl
from dlinear.runtime.compatibility import JOB_MODULES
from dlinear.runtime.runner import wrapping_passes
from tests.tables import cut, write

# Names the first of the given modules that brings in a package that workers may lack. Dask has
# Jinja2 already.
SCRIPT = f"""
import importlib, sys
for name in sys.argv[1:]:
    importlib.import_module(name)
    if found := {set(JOB_MODULES) - {"jinja2"}} & set(sys.modules):
        sys.exit(f"{{name}} imports {{found}}")
"""


class ModuleLister(pickle.Pickler):
    def __init__(self, modules):
        super().__init__(io.BytesIO())
        self.modules = modules

    def reducer_override(self, value):
        if isinstance(value, type | FunctionType):
            self.modules.add(value.__module__)
        return NotImplemented


def make_rows(n_rows=9000):
    random = np.random.default_rng(0)
    x, shop = random.standard_normal(n_rows), np.arange(n_rows) % 4500
    rows = pd.DataFrame({"x": x, "twice": 2 * x, "g": random.choice(list("abc"), n_rows)})
    return rows.assign(
        y=x + random.standard_normal(n_rows),
        label=np.arange(n_rows) // 4500,
        count=random.negative_binomial(2, 0.4, n_rows),
        w=random.uniform(1, 2, n_rows),
        shop=shop,
        firm=shop % 50,
    )


def work_of_every_kind(data):
    linear = dl.LinearRegression(formula="y ~ ns(x, 3) + g", cov_type="HC3").fit(data)
    linear.margins(data)
    linear.evaluate(data, by="g")
    dl.LinearRegression(formula="y ~ x + twice").fit(data, sample_weight="w")
    dl.LinearRegression(formula="y ~ x | firm", cluster="g").fit(data)
    dl.LogisticRegression(formula="label ~ x + C(shop)", solver="lbfgs").fit(data)
    dl.LogisticRegressionCV(formula="label ~ x", alphas=2, cv=2).fit(data)
    dl.GLM(formula="count ~ x", family="negative_binomial", exposure="w").fit(data)
    dl.GLM(formula="count ~ x | firm").fit(data)
    dl.fit_by(dl.LogisticRegression(formula="label ~ x"), data, by="g")
    dl.profile(data, "label")
    linear.drift(data, data)
    dl.cross_validate({"a": linear, "b": linear}, data, cv=2, key="shop")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::dlinear.errors.FitWarning")
def test_passes_need_none_of_the_packages_that_only_jobs_need(tmp_path, streaming):
    def listing(modules, inner, this):
        summary = inner(this)
        ModuleLister(modules).dump((this.reader, [piece.read for piece in this.pieces], summary))
        return summary

    modules = set()
    with wrapping_passes(partial(listing, modules)):
        work_of_every_kind(write(tmp_path, *cut(make_rows(), [4000])))
    own = sorted(name for name in modules if name.startswith("dlinear."))
    assert "dlinear.stats.summaries.derivatives" in own
    outcome = subprocess.run([sys.executable, "-c", SCRIPT, *own], capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stderr
