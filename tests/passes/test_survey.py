"""What the first pass learns."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.passes.surveyor import Surveyor
from dlinear.runtime.pieces import Batch
from dlinear.terms.encoder import Encoder, Skip
from dlinear.terms.encoding import Encoding
from tests.tables import estimates, partitioned


def batch_of(**columns):
    return Batch(pa.record_batch(columns), "the test")


def test_the_gram_has_slopes_and_the_target_less_its_offset():
    batch = batch_of(g=["a", "b", "a", "b"], x=[1, 2, 3, None], y=[5, 7, 9, 1], o=[1, 1, 2, 2])
    encoding = Encoding((), ("g",), "y", None, False, "drop", offset="o", slopes={"g": "x"})
    survey = Surveyor(encoding, 1, 0)(lambda _: iter([batch]), 0)
    xx, xy, yy = survey.gram.about(np.zeros(1)).split()
    assert survey.n_dropped == 1
    assert_allclose(3 * xx, [[3, 4, 2], [4, 10, 0], [2, 0, 4]])
    assert_allclose([*3 * xy, 3 * yy], [17, 25, 12, 101])


def test_the_encoder_says_why_rows_are_left_out():
    batch = batch_of(x=[1, None, 3, None], g=["a", "a", "z", None])
    encoding = Encoding(("x",), ("g",), None, None, False, "drop", levels=(("a",),))
    encoded = Encoder(encoding, 0).encode(batch)
    assert {skip: np.flatnonzero(rows).tolist() for skip, rows in encoded.skips.items()} == {
        Skip("x", "missing"): [1, 3],
        Skip("g", "unseen"): [2],
        Skip("g", "missing"): [3],
    }
    assert (encoded.kept.tolist(), encoded.n_skipped) == ([0], 3)


@pytest.mark.parametrize("labels", [(0, 1), (1, 0)])
def test_many_levels_with_one_partition_for_each_class(labels):
    n = 2 * 4100
    data = pd.DataFrame({"shop": np.arange(2 * n) % 4100, "label": np.repeat(labels, n)})
    data["noise"] = np.random.default_rng(0).standard_normal(2 * n)
    model = dl.LogisticRegression(categorical=["shop"])
    whole = estimates(model.fit(data.sample(frac=1, random_state=0), "label"))
    assert_allclose(estimates(model.fit(partitioned(data, [n]), "label")), whole, atol=1e-7)
    data["flag"] = data["label"] * (data["noise"] > 1)
    with pytest.raises(dl.DataError, match="'flag' has its least value in every row of one class"):
        model.fit(partitioned(data, [n]), "label")
