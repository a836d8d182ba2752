"""`fit_by`: each group's model is its own separate fit, from passes that all of them share."""

import json
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.metrics import log_loss, mean_poisson_deviance, r2_score, roc_auc_score

import dlinear as dl
from dlinear.errors import OptionError
from dlinear.sources.parquet.stream import ParquetStream
from tests.tables import FEATURES, FORMULA, L, cut, estimates, mixed, partitioned, write

FIXTURE = Path(__file__).parents[2] / "fixtures" / "groups-v1" / "linear.json"
SHOPS = ["east", "north", "west"]


def shops(n_rows=1800, seed=0):
    """The groups differ in their levels, scales and effects, and one is absent from the start."""
    rows = mixed(n_rows, seed, log_odds=0)
    rows["shop"] = np.random.default_rng(seed).choice(SHOPS, n_rows)
    rows.loc[: n_rows // 3, "shop"] = rows.shop.replace("west", "east")
    west = rows.shop == "west"
    rows.loc[west, "a"] += 1e6
    rows.loc[west, "y"] -= 2 * rows.c
    rows.loc[west, "g"] = rows.g.replace({"p": "t"})
    return rows


ROWS = shops()
LINE = dl.LinearRegression(features=FEATURES)


@pytest.fixture
def data(tmp_path, streaming, sizes):
    sizes(group_load_cells=2000)
    return write(tmp_path / "data", *cut(ROWS, [500, 1300]))


def assert_same_fit(model, expected, rtol):
    tables = (each.summary().table[["estimate", "std_error"]] for each in (model, expected))
    pd.testing.assert_frame_equal(*tables, rtol=rtol, atol=rtol)
    assert (model.n_rows_, model.n_dropped_) == (expected.n_rows_, expected.n_dropped_)


@pytest.fixture
def n_read(monkeypatch):
    """The length of each batch that is decoded."""
    n_read, call = [], ParquetStream.__call__

    def counted(*arguments):
        for batch in call(*arguments):
            n_read.append(len(batch.rows))
            yield batch

    monkeypatch.setattr(ParquetStream, "__call__", counted)
    return n_read


def test_kept_rows_are_decoded_twice_and_change_no_bit(data, n_read, sizes):
    """The groups converge at different passes, so some passes want only part of a kept load."""
    estimator = dl.GLM(formula="exp(y / 10) ~ b + c + g", family="gamma")
    kept = dl.fit_by(estimator, data, by="shop")
    assert sum(n_read) == 2 * len(ROWS)
    assert len({model.n_passes_ for model in kept.values()}) > 1
    sizes(kept_share=0)
    decoded = dl.fit_by(estimator, data, by="shop")
    assert sum(n_read) == (2 + decoded.n_passes_) * len(ROWS)
    pd.testing.assert_frame_equal(kept.table, decoded.table, check_exact=True)


@pytest.mark.parametrize("positive", [0, 1])
def test_normal_classes_start_from_their_discriminant(positive):
    """From the model without features, these groups would take seven passes."""
    random = np.random.default_rng(0)
    label = random.random(40_000) < 0.03
    x = random.standard_normal((len(label), 2)) + np.outer(label, [0.8, -0.5]) + [100, 0]
    rows = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "label": 1 * label, "half": [0, 1] * 20_000})
    models = dl.fit_by(dl.LogisticRegression(positive=positive), rows, "label", by="half")
    assert models.n_passes_ <= 4
    expected = smf.logit("label ~ a + b", rows[rows.half == 0]).fit(disp=0).params
    assert_allclose(models.table.loc[0].estimate, (2 * positive - 1) * expected, rtol=1e-7)


def test_groups_with_different_terms_have_common_metrics():
    rows = ROWS.assign(b=ROWS.b.mask((ROWS.shop == "east") & (ROWS.index % 7 == 0)))
    models = dl.fit_by(clone(LINE).set_params(missing="indicate"), rows, "y", by="shop")
    assert len(models["east"].coef_) > len(models["north"].coef_)
    expected = r2_score(rows.y, models.predict_frame(rows).prediction)
    assert models.evaluate(rows, "y").metrics["r2"] == pytest.approx(expected, rel=1e-12)


def test_ordered_levels_follow_the_file_that_has_most(tmp_path):
    orders = ["lo", "hi"], ["lo", "mid", "hi"]
    parts = [
        pd.DataFrame({"size": pd.Categorical(10 * order, order, ordered=True), "shop": "east"})
        for order in orders
    ]
    rises = {"lo": 0.0, "mid": 1.0, "hi": 2.0}
    data = write(tmp_path / "data", *(x.assign(y=[rises[k] for k in x["size"]]) for x in parts))
    model = dl.fit_by(dl.LinearRegression(formula="y ~ size"), data, by="shop")["east"]
    assert_allclose(model.coef_, [1, 2])


def test_least_squares_reads_the_rows_once(data, n_read):
    models = dl.fit_by(LINE, data, "y", by="shop")
    assert (sum(n_read), models.n_passes_) == (len(ROWS), 1)
    assert (list(models), models.failed) == (SHOPS, {})
    assert not hasattr(LINE, "model_")
    assert models.table.index.names == ["shop", "term"]
    for shop, rows in ROWS.groupby("shop"):
        expected = smf.ols(f"y ~ {FORMULA}", rows.assign(a=rows.a - rows.a.mean())).fit()
        own = models.table.loc[shop].loc[["a", "b", "c"]]
        assert_allclose(own.estimate, expected.params[own.index], rtol=1e-9)
        assert_allclose(own.std_error, expected.bse[own.index], rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "target", "rtol"),
    [
        (dl.LinearRegression(formula="y ~ ns(a, df=3) + scale(b) * g", cov_type="HC1"), None, 1e-9),
        (dl.LinearRegression(features=FEATURES, missing="fill", solver="qr"), "y", 1e-9),
        (dl.LinearRegression(features=FEATURES, alpha=0.02, l1_ratio=1), "y", 1e-7),
        (dl.LogisticRegression(features=FEATURES, tol=1e-11), "label", 1e-8),
        (dl.LogisticRegression(features=FEATURES, balance="weights", tol=1e-11), "label", 1e-8),
        (dl.LogisticRegression(features=["b", "c"]), "kind", 1e-6),
        (dl.GLM(family="gamma", features=FEATURES), "w", 1e-6),
    ],
)
def test_each_group_has_its_own_separate_fit(tmp_path, sizes, estimator, target, rtol):
    sizes(group_load_cells=6000)
    rows = ROWS.assign(b=ROWS.b.mask(ROWS.index % 7 == 0)) if estimator.missing == "fill" else ROWS
    data = write(tmp_path / "data", *cut(rows, [500]))
    models = dl.fit_by(estimator, data, target, "w", by="shop")
    assert list(models) == SHOPS
    for shop, own in rows.groupby("shop"):
        assert_same_fit(models[shop], clone(estimator).fit(own, target, "w"), rtol)
    assert models.n_passes_ == max(each.n_passes_ for each in models.values())


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (dl.LinearRegressionCV(features=FEATURES, alphas=5), "y"),
        (dl.LogisticRegressionCV(features=["b", "c"], alphas=3, cv=2), "label"),
        (dl.LogisticRegression(features=["b", "c"], balance="undersample"), "label"),
    ],
)
def test_folds_and_draws_are_each_group_s_own(estimator, target):
    models = dl.fit_by(estimator, ROWS, target, by="shop")
    for shop, own in ROWS.groupby("shop"):
        assert_same_fit(models[shop], clone(estimator).fit(own, target), 1e-6)


def test_keys_of_several_columns_with_nulls_dates_and_drifting_types(tmp_path):
    rows = pd.concat([L.assign(y=L.y * n) for n in (1, 2, 3, 4)], ignore_index=True)
    rows["day"] = np.repeat([date(2024, 1, 2), date(2024, 1, 1)], 8)
    rows["zone"] = np.repeat(["b", None, "a", "b"], 4)
    data = write(tmp_path / "data", rows[:6].astype({"zone": "category"}), rows[6:])
    for source in (data, partitioned(rows, [6])):
        models = dl.fit_by(dl.LinearRegression(), source, "y", by=["day", "zone"])
        keys = [("2024-01-01", "a"), ("2024-01-01", "b"), ("2024-01-02", "b"), ("2024-01-02", None)]
        assert list(models) == keys
        assert_allclose(models.table.estimate, np.outer([3, 4, 1, 2], [0.9, 1.4]).ravel())
        assert_allclose(estimates(models[date(2024, 1, 1), "a"]), [2.7, 4.2])
        assert_allclose(
            models.predict_frame(source).compute().prediction,
            np.outer([1, 2, 3, 4], 0.9 + 1.4 * L.x).ravel(),
        )


def test_a_group_that_cannot_be_fitted_is_listed_and_stops_no_other(tmp_path):
    few = ROWS[:40]
    rows = pd.concat(
        [
            ROWS,
            few.assign(shop="one class", label=0),
            few.assign(shop="separated", label=(few.c > -3).astype(int)),
            few.assign(shop="gaps", c=few.c.mask(few.index == 3)),
        ]
    )
    data, estimator = write(tmp_path / "data", rows), dl.LogisticRegression(features=["c"])
    with pytest.warns(dl.FitWarning, match="Without a model: 3 of 6 groups"):
        models = dl.fit_by(estimator, data, "label", by="shop")
    assert list(models) == SHOPS
    assert "missing values" in models.failed["gaps"]
    assert "only one class" in models.failed["one class"]
    assert "complete separation" in models.failed["separated"]
    with pytest.raises(KeyError, match="only one class"):
        models["one class"]

    with pytest.warns(dl.PredictionWarning, match="120 rows have no model for the group"):
        scored = models.predict_frame(rows, keep=["shop"]).compute()
    assert scored.probability.isna().equals(~scored.shop.isin(SHOPS))
    assert models.evaluate(data, "label").metrics["n_skipped"] == 120
    with pytest.raises(dl.DataError, match="no model for the group"):
        models.set_params(unseen="error").predict_to_parquet(data, tmp_path / "scored")

    models.save(tmp_path / "models.json")
    assert dl.load(tmp_path / "models.json").failed == models.failed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (LINE, "y"),
        (dl.LogisticRegression(features=["b", "c", "g"]), "label"),
        (dl.GLM(formula="~ log(w) + c"), "kind"),
    ],
)
def test_a_saved_result_scores_and_evaluates_each_row_by_its_own_model(
    data, tmp_path, estimator, target
):
    fitted = dl.fit_by(estimator, ROWS, target, by="shop")
    fitted.save(tmp_path / "models.json")
    models = dl.load(tmp_path / "models.json")
    pd.testing.assert_frame_equal(models.table, fitted.table)
    expected = pd.concat(
        fitted[shop].predict_frame(own).compute() for shop, own in ROWS.groupby("shop")
    ).sort_index()
    assert models.predict_to_parquet(data, tmp_path / "scored", keep=["shop"]) == len(ROWS)
    scored = pd.read_parquet(tmp_path / "scored")
    assert scored.shop.tolist() == ROWS.shop.tolist()
    assert_allclose(scored[expected.columns].astype(float), expected.astype(float), rtol=1e-12)

    evaluation, truth = models.evaluate(data, target), ROWS[target]
    metrics = evaluation.metrics
    if target == "label":
        assert_allclose(metrics["log_loss"], log_loss(truth, scored.probability))
        assert_allclose(metrics["roc_auc"], roc_auc_score(truth, scored.probability), atol=1e-4)
    elif target == "y":
        assert_allclose(metrics["r2"], r2_score(truth, scored.prediction))
    else:
        deviance = mean_poisson_deviance(truth, scored.prediction)
        assert_allclose(metrics["mean_deviance"], deviance)
        assert_allclose(
            metrics["d2"], 1 - deviance / mean_poisson_deviance(truth, truth * 0 + truth.mean())
        )
    west = fitted["west"].evaluate(ROWS[ROWS.shop == "west"], target).metrics
    assert_allclose(evaluation.segments.loc["west"], list(west.values()), atol=1e-4)


def test_groups_with_different_classes_have_no_common_metrics():
    rows = ROWS[(ROWS.shop != "west") | (ROWS.kind > 0)]
    models = dl.fit_by(dl.LogisticRegression(features=["c"]), rows, "kind", by="shop")
    assert models.table.loc["west"].index.tolist() == [(2, "Intercept"), (2, "c")]
    evaluation = models.evaluate(rows, "kind")
    assert evaluation.metrics == {"n_rows": len(rows), "n_skipped": 0}
    assert "different classes" in repr(evaluation)


def test_keys_stay_text_in_the_report(tmp_path):
    rows = L.assign(shop="<script>\x1b")
    models = dl.fit_by(dl.LinearRegression(), rows, "y", by="shop")
    models.evaluate(rows, "y").save_report(tmp_path / "report.html")
    assert "<script>" not in (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;\\x1b" in (tmp_path / "report.html").read_text()
    assert "\x1b" not in repr(models)


def test_a_report_takes_only_the_same_models_training_rows_and_protects_them(tmp_path):
    models, others = (dl.fit_by(LINE, rows, "y", by="shop") for rows in (ROWS, ROWS[::2]))
    held_out, folder = models.evaluate(ROWS, "y"), tmp_path / "training"
    with pytest.raises(OptionError, match="this same model"):
        held_out.save_report(tmp_path / "report.html", training=others.evaluate(ROWS, "y"))
    folder.mkdir()
    ROWS.to_parquet(folder / "rows.parquet")
    with pytest.raises(ValueError, match="input"):
        held_out.save_report(folder / "report", training=models.evaluate(folder, "y"))
    assert [path.name for path in folder.iterdir()] == ["rows.parquet"]


@pytest.mark.parametrize(
    ("estimator", "by", "error", "message"),
    [
        (LINE, "shops", dl.DataError, "Did you mean 'shop'"),
        (LINE, [], OptionError, "one column or more"),
        (LINE, "y", OptionError, "also in `by`"),
        (LINE, None, OptionError, "by=None is not valid"),
        (LINE, "tags", dl.DataError, "'tags' holds nested values"),
        (LINE, "id", dl.DataError, "more than 10,000 groups"),
        (dl.LinearRegression(features=["z"]), "shop", dl.DataError, "no column 'z'"),
        (dl.LinearRegression(reuse="kept"), "shop", OptionError, "`reuse` cannot be honoured"),
        (dl.LinearRegression(formula="~ I(1 / (a - a))"), "shop", dl.DataError, "No group can"),
    ],
)
def test_what_is_refused(estimator, by, error, message):
    rows = pd.concat([ROWS] * 6).assign(id=np.arange(6 * len(ROWS)))
    if by == "tags":
        rows[by] = [[1]] * len(rows)
    with pytest.raises(error, match=message):
        dl.fit_by(estimator, rows, "y", by=by)


def test_a_stored_file_of_version_1_opens_and_others_are_refused(tmp_path):
    models = dl.load(FIXTURE)
    assert (models.by, list(models), list(models.failed)) == (("shop",), ["a", "b"], ["c"])
    new = pd.DataFrame({"shop": ["b", "a"], "x": [1.0, 1.0]})
    assert_allclose(models.predict_frame(new).compute().prediction, [4.6, 2.3])
    content = json.loads(FIXTURE.read_text())
    for change, message in [
        ({"version": 2}, "format version 2"),
        ({"groups": content["groups"] * 2}, "damaged"),
        ({"by": ["shop", "x"]}, "damaged"),
    ]:
        (tmp_path / "other.json").write_text(json.dumps(content | change))
        with pytest.raises(dl.DataError, match=message):
            dl.load(tmp_path / "other.json")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (dl.LinearRegression(features=["b", "c"], absorb=["g"], cluster="kind"), "y"),
        (dl.LogisticRegression(features=["b", "c"], cluster="g", tol=1e-11), "label"),
        (dl.GLM(formula="~ b + c | g", tol=1e-11), "kind"),
    ],
)
def test_clusters_and_absorbed_effects_are_each_group_s_own(data, estimator, target):
    models = dl.fit_by(estimator, data, target, by="shop")
    for shop, own in ROWS.groupby("shop"):
        expected = clone(estimator).fit(own, target)
        assert_same_fit(models[shop], expected, 1e-7)
        scored = models.predict_frame(own).compute()
        assert_allclose(scored.astype(float), expected.predict_frame(own).compute().astype(float))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_groups_that_share_a_block_get_the_fits_of_their_own_blocks(monkeypatch, sizes, seed):
    sizes(group_load_cells=5000)
    random, rows = np.random.default_rng(seed), shops(seed=seed)
    rows = rows.assign(w=rows.w - 1, c=rows.c.mask(random.random(len(rows)) < 0.1))
    rows.loc[rows.shop == "north", ["kind", "g"]] = rows.replace({"kind": {0: 2}, "g": {"q": "r"}})
    rows["h"] = random.choice(list("uvw"), len(rows))
    options = {"features": FEATURES, "missing": "drop", "cov_type": "HC0"}
    for estimator, target in [
        (dl.LinearRegression(**options | {"features": ["a", "c", "g", "h"]}), "y"),
        (dl.LogisticRegression(**options, balance="oversample"), "kind"),
    ]:
        shared = dl.fit_by(estimator, rows, target, "w", by="shop")
        with monkeypatch.context() as patch:
            patch.setattr("dlinear.passes.by_group.blocks.MAX_LEVELS", -1)
            for shop, own in dl.fit_by(estimator, rows, target, "w", by="shop").items():
                assert_same_fit(shared[shop], own, 1e-8)


def test_groups_with_levels_of_their_own_outgrow_a_stack(data, monkeypatch):
    expected = dl.fit_by(LINE, data, "y", by="shop")
    monkeypatch.setattr("dlinear.passes.by_group.stack.MAX_LEVELS", 4)
    for shop, model in dl.fit_by(LINE, data, "y", by="shop").items():
        assert_same_fit(model, expected[shop], 1e-9)
        own = ROWS[ROWS.shop == shop]
        assert_allclose(model.summary().ranges.loc["a"], own.a.agg(["mean", "min", "max"]))
        assert model.summary().level_rows.tolist() == own.g.value_counts().sort_index().tolist()


@pytest.mark.parametrize("spelling", ["2024-01-0{}T10:00:00", "2024-01-0{} 10:00:00-05:00", "0{}"])
def test_the_rows_of_a_csv_file_find_their_groups(tmp_path, spelling):
    rows = pd.DataFrame({"key": map(spelling.format, [1, 2] * 3), "x": range(6)})
    rows["y"] = rows.x * ([1, -1] * 3)
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    models = dl.fit_by(dl.LinearRegression(), path, "y", by="key")
    assert_allclose(models.predict_frame(path).compute().prediction, rows.y, atol=1e-12)


def test_keys_of_another_type_than_in_training_are_refused():
    numbers = pd.DataFrame({"key": [1, 2] * 3, "x": range(6), "y": [0, 1, 3, 2, 5, 9]})
    text = numbers.astype({"key": str})
    for train, new in [(numbers, text), (text, numbers)]:
        with pytest.raises(dl.DataError, match="Give it the same type"):
            dl.fit_by(dl.LinearRegression(), train, "y", by="key").predict_frame(new)
