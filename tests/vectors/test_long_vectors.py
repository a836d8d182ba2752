"""A ridge classifier of long vectors, which is fitted without a whole Gram matrix or Hessian."""

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.stats.blocks.dense import DenseColumns
from dlinear.stats.summaries.rough import rough_gram
from tests.tables import estimates
from tests.vectors.tables import drawn, with_column, written

pytestmark = pytest.mark.slow

MATRIX, OTHERS = drawn(3000, size=330, share=0.05)


@pytest.fixture
def rows(tmp_path, streaming):
    """With a large offset, a flag that few rows have, and a constant."""
    matrix = np.column_stack([MATRIX + 100, np.arange(3000) % 700 == 3, np.ones(3000)])
    vectors = pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])
    return written(with_column(OTHERS, "v", vectors), tmp_path / "rows")


@pytest.mark.filterwarnings("ignore:These terms are constant")
@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("label", {}),
        ("label", {"standardize": False, "balance": "weights"}),
        ("label", {"balance": "undersample", "threshold": "f1"}),
        ("grade", {"standardize": False}),
    ],
)
def test_it_has_newtons_optimum(rows, target, options):
    ours, exact = (
        dl.LogisticRegression(
            formula=f"{target} ~ v + x + g", alpha=1e-2, solver=solver, **options
        ).fit(rows, sample_weight="w")
        for solver in ("auto", "newton")
    )
    assert ours.summary().to_dict()["solver"] == "lbfgs"
    assert ours.n_passes_ < 45
    assert_allclose(ours.coef_, exact.coef_, atol=1e-7)
    assert_allclose(estimates(ours), estimates(exact), atol=1e-4)  # the offset is 100 a column


def test_the_rough_hessian_stays_unbiased_however_long_the_table():
    """A table of a billion rows would otherwise draw one row from each block."""
    random = np.random.default_rng(0)
    blocks = [DenseColumns.of_rows(random.normal(size=(1000, 20))) for _ in range(200)]
    rough = sum(rough_gram(each, np.ones(1000), thinning=10_000) for each in blocks)
    assert_allclose(rough / 200_000, np.eye(21), atol=0.04)


def test_measuring_the_hessian_again_once_the_loss_has_fallen_saves_passes(sizes, monkeypatch):
    sizes(sample_rows=1500)
    random = np.random.default_rng(0)
    matrix = random.standard_normal((12_000, 330), np.float32)
    rows = pa.table(
        {
            "v": pa.FixedSizeListArray.from_arrays(matrix.ravel(), 330),
            "y": random.logistic(size=12_000) < 0.4 * matrix.sum(axis=1),
        }
    )
    model = dl.LogisticRegression(alpha=1e-4)
    n_passes = model.fit(rows, "y").n_passes_
    monkeypatch.setattr("dlinear.solvers.first_order._FALLEN", 0.0)
    assert n_passes < model.fit(rows, "y").n_passes_
