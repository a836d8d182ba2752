"""A family that a notebook defines: on a cluster, and with `reuse`."""

import sys
import threading
from types import ModuleType

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.runtime.definitions import digest_of_definition
from dlinear.stats.families.exponential import FAMILIES
from tests.tables import cut, estimates, mixed, write

ROWS = mixed(2000).assign(y=lambda rows: np.exp(rows["y"] / 5))
CELL = """
from functools import cache
from dlinear.stats.families.exponential import ExponentialFamily, Support

POWER = 3

@cache
def power():
    return POWER

class Own(ExponentialFamily):
    name, support = "own", Support(0, has_ends=False)

    def variance(self, mean):
        return mean ** power()

    def unit_deviance(self, y, m):
        a, b = 1 - power(), 2 - power()
        return 2 * (y**b / (a * b) - y * m**a / a + m**b / b)
"""


def define(cell=CELL):
    """As a new session of a notebook would."""
    exec(cell, {"__name__": "__main__"})
    return FAMILIES["own"]


def expected(power):
    family = sm.families.Tweedie(var_power=power)
    return sm.GLM(ROWS["y"], sm.add_constant(ROWS[["b", "c"]]), family).fit(tol=1e-13).params


@pytest.fixture(autouse=True)
def forgotten():
    yield
    FAMILIES.pop("own", None)


def test_reuse_gains_as_for_any_family_until_the_code_changes(tmp_path, sizes):
    sizes(sample_rows=150)
    data = write(tmp_path / "data", *cut(ROWS, [700, 1400]))

    def fit(family, **shape):
        model = dl.GLM(family=family, features=["b", "c"], reuse=tmp_path / "kept", **shape)
        return model.fit(data, "y")

    usual = [fit("gamma").n_passes_ for _ in range(2)]
    for power in (3, 4):
        passes = []
        for _ in range(2):
            define(CELL.replace("POWER = 3", f"POWER = {power}"))
            passes.append((model := fit("own")).n_passes_)
            assert_allclose(estimates(model), expected(power), rtol=1e-5)
        assert passes[0] > passes[1] == usual[1]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("POWER = 3", "POWER = 4"),
        ("return POWER", "return POWER + 1"),
        ("mean **", "2 * mean **"),
        ("has_ends=False", "has_ends=True"),
    ],
)
def test_any_edit_changes_the_digest(old, new):
    first = digest_of_definition(define())
    assert digest_of_definition(define("\n\n" + CELL)) == first
    assert digest_of_definition(define(CELL.replace(old, new))) != first


@pytest.mark.parametrize(
    "use", ["return settings.POWER", "from settings import POWER; return POWER"]
)
def test_the_digest_follows_the_users_modules(monkeypatch, use):
    monkeypatch.setitem(sys.modules, "settings", settings := ModuleType("settings"))
    family = define("import settings" + CELL.replace("return POWER", use))
    digests = []
    for settings.POWER in (3, 3, 4, *[threading.Lock()] * 2):
        digests.append(digest_of_definition(family))
    assert [digests.index(each) for each in digests] == [0, 0, 2, 3, 4]
