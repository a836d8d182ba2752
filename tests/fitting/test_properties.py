"""What must not change a fit, tried on seeded random cases."""

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.sizes import SIZES
from tests.tables import FEATURES, estimates, mixed, partitioned

seeded = settings(
    max_examples=12,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
MODELS = [
    (dl.LinearRegression, {}, "y"),
    (dl.LinearRegression, {"solver": "qr", "cov_type": "HC1"}, "y"),
    (dl.LinearRegression, {"alpha": 0.05, "l1_ratio": 0.5}, "y"),
    (dl.LogisticRegression, {}, "label"),
    (dl.LogisticRegression, {"alpha": 0.01, "l1_ratio": 0.5}, "label"),
    (dl.LogisticRegression, {"balance": "weights"}, "label"),
    (dl.LogisticRegression, {}, "kind"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "options", "target"), MODELS)
@seeded
@given(
    seed=st.integers(0, 99),
    edges=st.lists(st.integers(0, 600), max_size=6).map(sorted),
    order=st.sampled_from(["a", "g", "label", "y"]),
    batch_rows=st.integers(40, 700),
    sample_rows=st.sampled_from([50, 400, 100_000]),
)
def test_partitioning_order_and_batch_size(
    monkeypatch, kind, options, target, seed, edges, order, batch_rows, sample_rows
):
    data = mixed(600, seed)
    whole = kind(features=FEATURES, **options).fit(data, target, "w")
    with monkeypatch.context() as patch:
        patch.setattr(SIZES, "max_batch_rows", batch_rows)
        patch.setattr(SIZES, "sample_rows", sample_rows)
        frame = partitioned(data.sort_values(order), edges)
        pieces = kind(features=FEATURES, **options).fit(frame, target, "w")
    assert_allclose(pieces.predict(data), whole.predict(data), rtol=1e-10)
    assert_allclose(estimates(pieces), estimates(whole), rtol=1e-6, atol=1e-8)
    errors = [model.summary().table["std_error"] for model in (pieces, whole)]
    assert_allclose(*errors, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "options", "target"), MODELS)
@seeded
@given(seed=st.integers(0, 99))
def test_a_weight_counts_as_that_many_rows(kind, options, target, seed):
    data = mixed(400, seed).assign(w=lambda frame: frame["w"] - 1)
    weighted = kind(features=FEATURES, **options).fit(data, target, "w")
    repeated = kind(features=FEATURES, **options).fit(
        data.loc[data.index.repeat(data["w"])], target
    )
    assert_allclose(estimates(weighted), estimates(repeated), rtol=1e-8, atol=1e-10)
    if kind is dl.LogisticRegression:
        pd.testing.assert_frame_equal(weighted.summary().table, repeated.summary().table)
        assert weighted.summary().statistics == pytest.approx(repeated.summary().statistics)


@pytest.mark.slow
@seeded
@given(seed=st.integers(0, 99), power=st.integers(-40, 40), offset=st.integers(0, 10**6))
def test_units_and_offsets_change_only_their_own_coefficient(seed, power, offset):
    data = mixed(300, seed).round({"c": 0})
    moved = data.assign(c=(data["c"] + offset) * 2.0**power)
    for kind, target in [(dl.LinearRegression, "y"), (dl.LogisticRegression, "label")]:
        before, after = (kind(features=FEATURES).fit(each, target) for each in (data, moved))
        scale = [1, 1, 2.0**power, 1, 1, 1]
        assert_allclose(after.coef_ * scale, before.coef_, rtol=1e-8)
