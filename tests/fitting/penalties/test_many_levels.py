"""Eliminating the levels gives what one dense matrix does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.errors import DataError, OptionError
from tests.fitting.penalties.tables import drawn, fitted

ROWS = drawn(2400, n_groups=60).assign(h=lambda rows: rows.index % 7, w=lambda rows: 1 + rows.x)
TERMS = [
    "s(x) + z + f + (1 | g)",
    "z + (1 + z || g) + (1 | h) + decreasing(cut(x, [1, 2, 3, 4, 5]))",
    "decreasing(s(x, k=5)) + decreasing(z) + (0 + x | g:f)",
    "s(x, k=5) + C(g)",
]


@pytest.fixture(params=["from the survey", "from sparse pairs"])
def few_dense_levels(request, monkeypatch, sizes):
    """Call it to make 20 levels many."""

    def change():
        monkeypatch.setattr("dlinear.stats.blocks.products.MAX_DENSE_LEVELS", 20)
        if request.param == "from sparse pairs":
            monkeypatch.setattr("dlinear.stats.blocks.pairs.MOST_DENSE_PAIRS", 200)
            sizes(max_border_cells=0, max_block_rows=1000)

    return change


@pytest.mark.slow
@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("y", {"sample_weight": "w"}),
        ("label", {"balance": "weights"}),
        ("count", {"family": "tweedie", "exposure": "w"}),
    ],
)
def test_the_fit_is_the_dense_one(target, options, terms, few_dense_levels, tmp_path):
    dense = fitted(target, terms, ROWS, **options)
    few_dense_levels()
    fitted(target, terms, ROWS, **options).save(tmp_path / "model.json")
    model = dl.load(tmp_path / "model.json")
    assert model.model_.fit.solver == "elimination"
    ours, theirs = model.summary(), dense.summary()
    assert_allclose(ours.table.iloc[:, :2], theirs.table.iloc[:, :2], rtol=1e-3, atol=1e-5)
    assert_allclose(ours.penalties, theirs.penalties, rtol=1e-3, atol=1e-5)
    assert ours.flagged == theirs.flagged
    assert ours.statistics == pytest.approx(theirs.statistics, rel=1e-4)
    known = model.cov_params()
    assert_allclose(known, dense.cov_params().loc[known.index, known.index], rtol=1e-3, atol=1e-7)
    if "x |" not in terms:
        assert_allclose(model.curve("x"), dense.curve("x"), rtol=1e-3, atol=1e-5)


def test_what_needs_the_levels_covariance_says_so(few_dense_levels):
    few_dense_levels()
    model = fitted("y", "z + (1 | g)", ROWS)
    assert model.wald_test("z").statistic == pytest.approx(model.summary().tests["statistic"]["z"])
    assert model.curve("g")["std_error"].notna().all()
    assert model.margins(ROWS, ["z"])["estimate"].item() == pytest.approx(model.coef_[0])
    assert list(model.residuals(ROWS).columns) == ["prediction", "residual"]
    with pytest.raises(OptionError, match=r"not formed for '\(1 \| g\)'"):
        model.predict_frame(ROWS, interval="confidence")


def test_two_categories_of_many_levels_are_refused():
    rows = drawn(12_000, n_groups=5000).assign(h=np.arange(12_000) % 4500)
    with pytest.raises(DataError, match="only one category can have many levels"):
        fitted("y", "(1 | g) + (1 | h)", rows)
