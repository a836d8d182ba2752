"""Each fold's model is the ordinary fit to its training rows, and nothing else sees the others."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.api as sm
from scipy import stats
from sklearn import metrics, model_selection
from sklearn.base import clone

import dlinear as dl
from dlinear.estimators.loading import estimator_of
from dlinear.fitting.folds import fit_folds
from dlinear.passes.by_fold.assignment import FOLD
from dlinear.sources.inputs import Inputs, open_source
from tests.clusters import Cluster, dlinear


def simulate(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    x, z, g = rng.normal(size=n_rows), rng.integers(0, 40, n_rows), rng.integers(0, 4, n_rows)
    signal = x + 0.3 * g
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "g": np.array(list("abcd"))[g],
            "gappy": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows)),
            "rare": np.where(rng.random(n_rows) < 6 / n_rows, np.arange(n_rows), -1),
            "w": rng.integers(0, 4, n_rows),
            "customer": rng.integers(0, n_rows // 4, n_rows),
            "bad": signal + rng.logistic(size=n_rows) > 2.5,
            "kind": np.digitize(signal + rng.logistic(size=n_rows), [0, 2]),
            "amount": signal + rng.normal(size=n_rows),
            "count": rng.poisson(np.exp(signal / 2)),
        }
    )


def fitted_folds(estimators, X, target, weight=None, cv=3, key=()):
    """The models, and each row's fold."""
    options = {name: each._checked_options() for name, each in estimators.items()}
    fits = fit_folds(options, Inputs(open_source(X), target, weight), cv, key, seed=0)
    pieces = fits.inputs.source.pieces([FOLD])
    batches = [batch.rows for piece in pieces for batch in piece.read(1000, *piece.inputs)]
    return fits, pa.Table.from_batches(batches)[FOLD].to_numpy()


def assert_ordinary(estimators, rows, target, weight=None, **folding):
    fits, folds = fitted_folds(estimators, rows, target, weight, **folding)
    for name, models in fits.models.items():
        for fold, model in enumerate(models):
            shared = estimator_of(model)
            alone = clone(estimators[name]).fit(rows[folds != fold], target, weight)
            assert (shared.terms_, shared.n_rows_) == (alone.terms_, alone.n_rows_)
            for attribute in ("coef_", "intercept_", "threshold_", "alpha_"):
                own, wanted = getattr(shared, attribute, 0), getattr(alone, attribute, 0)
                assert own is wanted or own == pytest.approx(wanted, rel=1e-6, abs=1e-7), name
    return fits


def logistic(formula="~ x + g", **parameters):
    return dl.LogisticRegression(formula=formula, **parameters)


REMEDIES = {
    "plain": logistic(),
    "f1": logistic(threshold="f1"),
    **{name: logistic(balance=name) for name in ("undersample", "oversample", "weights")},
}
LEARNING = {
    "learnt": logistic("~ ns(gappy, df=3) + scale(x) + C(z, min_count=90)", missing="drop"),
    "filled": logistic("~ x + gappy", missing="indicate"),
    "dropped": logistic("~ x + gappy", missing="drop", balance="undersample"),
    "levels": logistic("~ x + C(rare)", alpha=1e-2),
    "searched": dl.LogisticRegressionCV(formula="~ x + g", cv=2, alphas=3),
}
NUMBERS = {
    "linear": dl.LinearRegression(formula="~ x * g", cluster="customer"),
    "absorbed": dl.LinearRegression(formula="~ x | z"),
    "poisson": dl.GLM(formula="~ x + g"),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimators", "target", "folding"),
    [
        (REMEDIES, "bad", {}),
        (LEARNING, "bad", {"cv": 2}),
        ({"undersample": REMEDIES["undersample"]}, "bad", {"weight": "w", "key": ["customer"]}),
        ({"classes": logistic(balance="oversample")}, "kind", {"cv": 2}),
        (NUMBERS, "count", {"weight": "w", "cv": 2}),
    ],
    ids=["remedies", "learning", "weighted", "classes", "numbers"],
)
def test_each_model_is_the_ordinary_fit(estimators, target, folding, sizes):
    sizes(sample_rows=1000, memory_piece_cells=33_000, fold_load_cells=8000)
    assert_ordinary(estimators, simulate(9000), target, **folding)


def test_draws_are_the_ordinary_ones_in_a_table_that_a_sample_holds():
    assert_ordinary({"drawn": REMEDIES["undersample"]}, simulate(1500), "bad")


def test_so_they_are_if_dropped_rows_leave_no_more_than_a_sample(sizes):
    sizes(sample_rows=2000)
    rows = simulate(6000).assign(x=lambda rows: rows["x"].where(rows.index % 8 == 0))
    drawn = logistic("~ x", balance="undersample", missing="drop")
    assert_ordinary({"drawn": drawn}, rows, "bad")


def test_a_search_of_least_squares_sees_only_the_training_rows():
    search = dl.LinearRegressionCV(formula="~ x + z + g", cv=3, alphas=20)
    assert_ordinary({"search": search}, simulate(300), "amount")


@pytest.mark.slow
def test_folds_share_a_pilot_and_their_passes(sizes):
    sizes(sample_rows=2000, memory_piece_cells=110_000)
    rows = simulate(40_000)
    fits = assert_ordinary({"plain": logistic()}, rows, "bad")
    assert fits.n_passes <= 2 + logistic().fit(rows, "bad").n_passes_


def test_fits_wait_for_a_later_pass_if_their_summaries_are_too_large(sizes):
    sizes(fold_summary_cells=1)
    fits = assert_ordinary({"line": dl.LinearRegression(formula="~ x")}, simulate(100), "amount")
    assert fits.n_passes == 3


@pytest.mark.slow
def test_held_out_labels_cannot_move_a_separated_fit(sizes):
    sizes(sample_rows=500, memory_piece_cells=110_000)
    rows, model = simulate(20_000), {"m": logistic()}
    rows.loc[rows["g"] == "d", "bad"] = False
    fits, folds = fitted_folds(model, rows, "bad", cv=2, key=["customer"])
    rows.loc[(folds == 0) & (rows["g"] == "d"), "bad"] = True
    changed, _ = fitted_folds(model, rows, "bad", cv=2, key=["customer"])
    own, other = (each.models["m"][0].estimates.values for each in (fits, changed))
    np.testing.assert_allclose(own, other, rtol=1e-6)


def test_folds_are_stratified_however_the_rows_are_cut(tmp_path, streaming):
    rows = simulate(1003)
    for number, start in enumerate(range(0, len(rows), 170)):
        rows[start : start + 170].to_parquet(tmp_path / f"{number}.parquet")
    _, folds = fitted_folds({"m": logistic()}, rows, "bad", cv=4)
    _, from_files = fitted_folds({"m": logistic()}, tmp_path, "bad", cv=4)
    assert np.array_equal(folds, from_files)
    counts = pd.crosstab(folds, rows["bad"])
    assert len(counts) == 4
    assert (counts.max() - counts.min() <= 1).all()


def test_a_left_side_that_is_computed_stratifies_too():
    counts = dl.cross_validate(logistic("I(amount > 2) ~ x"), simulate(400), cv=4).folds
    assert np.ptp(counts["n_rows"] * counts["base_rate"]) <= 1 + 1e-9


def test_a_key_keeps_its_rows_together_and_is_no_feature():
    rows = simulate(400)[["x", "amount", "customer"]].astype({"customer": str})
    fits, folds = fitted_folds({"m": dl.LinearRegression()}, rows, "amount", key=["customer"])
    assert (pd.Series(folds).groupby(rows["customer"]).nunique() == 1).all()
    assert estimator_of(fits.models["m"][0]).terms_ == ["x"]


def test_metrics_are_those_of_the_out_of_fold_predictions():
    rows, two = simulate(900), {"x": logistic("~ x"), "both": logistic(threshold="prior")}
    tried, y, w = dl.cross_validate(two, rows, "bad", "w", cv=3), rows["bad"], rows["w"]
    _, folds = fitted_folds(two, rows, "bad", "w")
    for name, estimator in two.items():
        chance, flagged = np.empty(len(rows)), np.empty(len(rows), bool)
        for fold in range(3):
            model, held = clone(estimator).fit(rows[folds != fold], "bad", "w"), folds == fold
            chance[held] = model.predict_proba(rows[held])[:, 1]
            flagged[held] = model.predict(rows[held])
            loss = metrics.log_loss(y[held], chance[held], sample_weight=w[held])
            assert tried.folds["log_loss"][name, fold] == pytest.approx(loss)
        found, auc = tried.metrics.loc[name], metrics.roc_auc_score(y, chance, sample_weight=w)
        assert found["roc_auc"] == pytest.approx(auc, abs=1e-4)
        assert found["recall"] == pytest.approx(metrics.recall_score(y, flagged, sample_weight=w))
    gap = tried.metrics["roc_auc"].diff()["both"]
    assert tried.differences["estimate"]["both", "roc_auc"] == pytest.approx(gap)
    assert not hasattr(two["x"], "model_")


@pytest.mark.slow
def test_noise_scores_a_half_with_oversampling_copies_and_many_levels():
    rng, n = np.random.default_rng(1), 9000
    once = {"id": range(n), "level": rng.integers(0, 3000, n), "y": rng.random(n) < 0.15}
    rows = pd.concat([pd.DataFrame(once)] * 3).sample(frac=1, random_state=0)
    model = logistic("y ~ C(level)", balance="oversample", alpha=1e-4)
    auc = dl.cross_validate(model, rows, cv=2, key="id").metrics["roc_auc"].item()
    assert auc == pytest.approx(0.5, abs=0.03)


@pytest.mark.slow
def test_every_source_gives_the_same_result(tmp_path):
    rows = simulate(600)[["x", "z", "bad"]]
    rows.to_parquet(tmp_path / "rows.parquet")
    model = dl.LogisticRegression(balance="undersample")
    wanted = dl.cross_validate(model, rows, "bad", cv=2).metrics
    frame, X = dd.from_pandas(rows, npartitions=3), rows[["x", "z"]]
    for data in [(frame, "bad"), (frame[["x", "z"]], frame["bad"]), (X.to_numpy(), rows["bad"])]:
        pd.testing.assert_frame_equal(dl.cross_validate(model, *data, cv=2).metrics, wanted)
    model.fit(rows, "bad").save(saved := tmp_path / "model.json")
    (tmp_path / "cluster").mkdir()
    with Cluster(tmp_path / "cluster", n_workers=1) as cluster:
        arguments = tmp_path / "rows.parquet", saved, "--cv", 2, "--scheduler", cluster.address
        printed = json.loads(dlinear("cross-validate", *map(str, arguments), "--json").out)
    assert printed["metrics"][str(saved)]["log_loss"] == pytest.approx(wanted["log_loss"].item())
    assert list(printed["folds"][str(saved)]) == ["0", "1"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (logistic(), "bad"),
        (logistic(), "kind"),
        (NUMBERS["poisson"], "count"),
        (NUMBERS["linear"], "amount"),
    ],
)
def test_the_result_prints_and_plots_and_keeps_names_as_text(estimator, target):
    name = "<b>$x$"
    tried = dl.cross_validate({"a": estimator, name: estimator}, simulate(300), target, cv=2)
    assert name in repr(tried)
    assert "<b>" not in tried._repr_html_()
    assert json.loads(json.dumps(tried.to_dict(), allow_nan=False))["cv"] == 2
    assert len(tried.plot().legends[0].texts) == 2


@pytest.mark.parametrize(
    ("estimators", "arguments", "message"),
    [
        ({}, {}, "no estimators"),
        ([logistic()], {}, "dict of them"),
        (logistic(), {"cv": 1}, "from 2 to 100"),
        (logistic(), {"cv": 80}, "more folds than the 60 rows"),
        (logistic(), {"key": "bad"}, "also in `key`"),
        (logistic(), {"key": "g"}, "more folds than the 4 values"),
        (logistic(), {"key": "nobody"}, "nobody"),
        (logistic(), {"y": "customer"}, "only one row"),
        ({"a": logistic(), "b": dl.GLM()}, {}, "'b' predicts the number"),
        (
            {"a": logistic(), "b": logistic("~ gappy")},
            {},
            '(?s)missing value.*set:.*missing="indicate"',
        ),
    ],
)
def test_refusals(estimators, arguments, message):
    rows = simulate(60)
    rows.loc[0, "customer"] = -1
    with pytest.raises(ValueError, match=message):
        dl.cross_validate(estimators, rows, **{"y": "bad"} | arguments)


def test_as_many_keys_as_folds_get_one_each():
    _, folds = fitted_folds({"m": logistic("~ x")}, rows := simulate(300), "bad", cv=4, key=["g"])
    assert len(set(zip(folds, rows["g"], strict=True))) == len(set(folds)) == 4


def test_scikit_learn_is_pointed_here_for_a_dask_frame():
    frame = dd.from_pandas(simulate(60), npartitions=2)
    with pytest.raises(dl.DataError, match=r"dl\.cross_validate"):
        model_selection.cross_validate(dl.LinearRegression(), frame[["x"]], frame["amount"])


def test_a_left_side_and_y_can_name_the_same_target():
    both = {"formula": logistic("bad ~ x"), "features": dl.LogisticRegression(features=["x"])}
    assert dl.cross_validate(both, simulate(100), "bad").metrics["log_loss"].nunique() == 1


@pytest.mark.slow
def test_each_model_is_the_ordinary_fit_past_a_dense_hessian():
    rows = simulate(10_000).assign(shop=np.random.default_rng(0).integers(0, 9000, 10_000))
    assert_ordinary({"many": logistic("~ x + C(shop)", alpha=1e-2)}, rows, "bad", cv=3)


def test_errors_are_clustered_on_the_key():
    """With a fold for each shop, the held-out errors are known, and a mean's error is OLS's."""
    rows = simulate(600).assign(shop=lambda rows: rows["z"] // 5, w=lambda rows: rows["w"] + 1)
    rows["amount"] += rows["shop"] / 2
    formulas = {"x": "amount ~ x", "both": "amount ~ x + g"}
    models = {name: dl.LinearRegression(formula=text) for name, text in formulas.items()}
    tried = dl.cross_validate(models, rows, sample_weight="w", cv=8, key="shop")
    sizes = {name: pd.Series(np.nan, rows.index) for name in formulas}
    for shop, held in rows.groupby("shop"):
        training = rows[rows["shop"] != shop]
        for name, text in formulas.items():
            fitted = sm.WLS.from_formula(text, training, weights=training["w"]).fit()
            sizes[name][held.index] = (held["amount"] - fitted.predict(held)).abs()
    for found, values in (
        (tried.intervals.loc["x", "mae"], sizes["x"]),
        (tried.differences.loc["both", "mae"], sizes["both"] - sizes["x"]),
    ):
        mean = sm.WLS(values.to_numpy(), np.ones(600), rows["w"])
        mean = mean.fit(cov_type="cluster", cov_kwds={"groups": rows["shop"]})
        std_error = mean.bse[0] * np.sqrt(600 / 599)  # as without a key
        margin = stats.t.ppf(0.975, 7) * std_error
        expected = mean.params[0], std_error, mean.params[0] - margin, mean.params[0] + margin
        np.testing.assert_allclose(found.iloc[:4], expected)


def test_copies_under_a_key_add_no_certainty():
    rows = simulate(3000).assign(id=range(3000))
    models = {name: dl.LogisticRegression(formula=f"bad ~ {name}") for name in ("x", "g")}
    once = dl.cross_validate(models, rows)
    copied = dl.cross_validate(models, pd.concat([rows] * 10, ignore_index=True), key="id")
    for table, name in (("intervals", "x"), ("differences", "g")):
        wanted, found = (
            getattr(each, table).loc[name].loc[["roc_auc", "log_loss", "accuracy"]]
            for each in (once, copied)
        )
        widths = [each["ci_high"] - each["ci_low"] for each in (found, wanted)]
        np.testing.assert_allclose(*widths, rtol=0.1)


def test_an_auc_that_the_folds_shares_have_lowered_is_warned_of():
    random = np.random.default_rng(0)
    region = random.integers(10, size=4000)
    rows = pd.DataFrame({"region": region, "bad": random.logistic(size=4000) + region / 3 > 3})
    tried = dl.cross_validate(dl.LogisticRegression(formula="bad ~ 1"), rows, key="region")
    assert (tried.folds["roc_auc"] == 0.5).all()
    assert "below that of every fold" in str(tried)
