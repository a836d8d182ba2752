"""A column of vectors, dense or sparse, gives what its numbers give as flat columns."""

import re

import dask
import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.errors import DataError, OptionError
from tests.tables import estimates
from tests.vectors.tables import drawn, fitted, flat, spark_vectors, with_column, written

STORED = {
    "vector": (drawn(), lambda matrix: pa.array(list(matrix.astype("f4")))),
    "sparse_vector": (drawn(size=12, share=0.15), spark_vectors),
}


class Pair:
    def __init__(self, kind, folder):
        (self.matrix, self.others), store = STORED[kind]
        self.flat, self.sum = flat(self.matrix, self.others)
        self.table = with_column(self.others, "v", store(self.matrix))
        self.kind, self.path = kind, written(self.table, folder)

    def fits(self, target, terms="x + V + g", **options):
        """V stands for the vector. The default `tol` leaves errors only about five digits."""
        options["tol"] = 1e-11
        ours = fitted(target, terms.replace("V", "v"), self.path, **options)
        assert ours.model_.terms.named["v"].kind == self.kind
        return ours, fitted(target, terms.replace("V", self.sum), self.flat, **options)


@pytest.fixture(params=STORED)
def pair(request, tmp_path, streaming):
    return Pair(request.param, tmp_path / "rows")


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("y", {}),
        ("y", {"solver": "qr", "sample_weight": "w", "cov_type": "HC3"}),
        ("y", {"alpha": 0.05, "l1_ratio": 1}),
        ("y", {"solver": "lbfgs", "alpha": 0.1, "fit_intercept": False}),
        ("label", {"cluster": "w"}),
        ("label", {"alpha": 0.01, "standardize": False, "threshold": "f1"}),
        ("label", {"balance": "weights"}),
        ("grade", {"sample_weight": "w"}),
        ("count", {"family": "tweedie", "exposure": "w"}),
    ],
)
def test_estimates_and_errors(pair, target, options):
    ours, theirs = pair.fits(target, **options)
    assert ours.terms_[1:3] == ["v[0]", "v[1]"]
    assert_allclose(ours.summary().table, theirs.summary().table, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("terms", ["s(x) + V + (1 | g)", "increasing(x) + V + x2:g"])
def test_beside_other_kinds_of_term(pair, terms):
    ours, theirs = pair.fits("y", terms.replace("x2", "w"))
    assert_allclose(ours.predict(pair.table), theirs.predict(pair.flat), atol=1e-6)


def test_what_a_fitted_model_gives(pair, tmp_path):
    fit, theirs = pair.fits("label")
    fit.save(tmp_path / "model.json")
    ours, close = dl.load(tmp_path / "model.json"), {"rtol": 1e-6, "atol": 1e-8}
    for method, options in {"predict_frame": {"interval": "confidence"}, "residuals": {}}.items():
        found, wanted = (
            getattr(model, method)(rows, **options).compute().astype(float)
            for model, rows in [(ours, pair.path), (theirs, pair.flat)]
        )
        assert_allclose(found, wanted, **close)
    assert ours.evaluate(pair.path).metrics == pytest.approx(theirs.evaluate(pair.flat).metrics)
    assert_allclose(ours.margins(pair.path), theirs.margins(pair.flat, ["x", "g"]), **close)
    assert_allclose(ours.curve("x"), theirs.curve("x"), **close)
    parts, by_column = ours.explain(pair.path).compute(), theirs.explain(pair.flat).compute()
    assert list(parts) == ["baseline", "x", "v", "g"]
    assert_allclose(parts["v"], by_column.filter(regex=r"v\d").sum(axis=1), **close)
    for row, wanted in zip(
        pair.table[:20].to_pylist(), pair.flat[:20].to_dict("records"), strict=True
    ):
        assert ours.predict_one(row) == pytest.approx(theirs.predict_one(wanted))
        assert ours.predict_one(row | {"v": np.ones(pair.matrix.shape[1])})["probability"] > 0
    assert ours.wald_test("v").statistic == pytest.approx(ours.summary().tests["statistic"]["v"])
    assert ours.wald_test("v[1] = 0").p_value == pytest.approx(theirs.wald_test("v1 = 0").p_value)


@pytest.mark.slow
def test_a_summary_and_a_report_have_one_line_for_it(pair, tmp_path):
    model = fitted("label", "x + v", pair.path)
    text = str(model.summary())
    assert "v[0]" not in text
    assert re.findall(r"^v +(\d+) ", text, re.MULTILINE)[0] == str(pair.matrix.shape[1])
    model.evaluate(pair.path).save_report(tmp_path / "report.html")
    assert "v[0]" not in (tmp_path / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "target"), [(dl.LinearRegressionCV, "y"), (dl.LogisticRegressionCV, "label")]
)
def test_a_search(pair, estimator, target):
    ours, theirs = (
        estimator(formula=f"{target} ~ x + {v}", alphas=[1, 0.1, 0.01], tol=1e-11).fit(rows)
        for v, rows in [("v", pair.table), (pair.sum, pa.table(pair.flat))]
    )
    if target == "label":  # those of least squares follow the pieces, which differ
        assert_allclose(ours.path_, theirs.path_, rtol=1e-6)
    wanted = fitted(target, f"x + {pair.sum}", pair.flat, alpha=ours.alpha_)
    assert_allclose(estimates(ours), estimates(wanted), atol=1e-7)


@pytest.mark.slow
def test_cross_validation_groups_and_refits(pair, tmp_path):
    ours, theirs = (dl.LogisticRegression(formula=f"label ~ x + {v}") for v in ("v", pair.sum))
    small = dl.LogisticRegression(formula="label ~ x")
    found = dl.cross_validate({"x": small, "v": ours}, pair.path).metrics
    assert_allclose(found, dl.cross_validate({"x": small, "v": theirs}, pair.flat).metrics, 1e-6)
    by_group = dl.fit_by(ours, pair.path, by="g"), dl.fit_by(theirs, pair.flat, by="g")
    assert_allclose(estimates(by_group[0]["b"]), estimates(by_group[1]["b"]), atol=1e-7)
    scores = by_group[0].predict_frame(pair.path), by_group[1].predict_frame(pair.flat)
    assert_allclose(*(each.compute().probability for each in scores), atol=1e-7)
    for _ in range(3):
        refitted = ours.set_params(reuse=tmp_path / "kept").fit(pair.path)
        assert_allclose(estimates(refitted), estimates(theirs.fit(pair.flat)), atol=1e-7)


def test_every_source(pair):
    ours, _ = pair.fits("y")
    frame = pair.table.to_pandas()
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = dd.from_pandas(frame, 3)
    for rows in (pair.table, frame, lazy, dl.read_parquet(pair.path)):
        model = fitted("y", "x + v + g", rows)
        assert_allclose(estimates(model), estimates(ours), atol=1e-10)
        assert_allclose(np.asarray(model.predict(rows)), ours.predict(pair.table), atol=1e-10)


def test_drift_sees_another_scale_and_another_meaning(pair):
    model, store = fitted("label", "x + v", pair.path), STORED[pair.kind][1]
    again, _ = drawn(size=pair.matrix.shape[1], share=(pair.matrix != 0).mean(), seed=1)
    psi = [
        model.drift(with_column(pair.others, "v", store(each)), pair.path)["psi"]["v"]
        for each in (again, 3 * again, np.copysign(again, model.coef_[0, 1:]))
    ]
    assert psi[0] < 0.03
    assert min(psi[1:]) > 0.2


def test_a_profile_puts_it_in_the_formula(pair):
    found = dl.profile(pair.table.select(["x", "v", "label"]), "label")
    assert found.formula == "label ~ x + v"
    assert found.table.loc["v", ["max", "flag"]].tolist() == [pair.matrix.shape[1], ""]
    few = dl.profile(pair.table.select(["x", "v", "label"])[:60], "label")
    assert few.formula == "label ~ x"
    assert "too long for these rows" in str(few)


@pytest.mark.parametrize("terms", ["v:g", "v * x", "(0 + v | g)", "increasing(v)", "log(v)"])
def test_it_can_only_be_added_on_its_own(pair, terms):
    with pytest.raises((OptionError, DataError), match=r"on its own|one number|a number|nested"):
        fitted("y", terms, pair.path)
