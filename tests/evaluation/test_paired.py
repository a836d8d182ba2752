"""Several models on the same rows: out-of-fold metrics, and paired differences."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss, recall_score, roc_auc_score

import dlinear as dl
from dlinear.cli.main import main
from dlinear.errors import OptionError
from dlinear.evaluation.paired import measure_together
from dlinear.sources.inputs import Inputs, open_source
from tests.tables import cut, write

N = 600
RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(RANDOM.normal(size=(N, 2)), columns=["x", "z"]).assign(
    g=RANDOM.choice(list("abc"), N),
    w=RANDOM.integers(0, 4, N),
    fold=np.arange(N) % 3,
    late=lambda t: t.x + t.z + RANDOM.logistic(size=N) > 1,
    grade=lambda t: pd.cut(t.x + t.z + RANDOM.logistic(size=N), 3, labels=False),
    y=lambda t: RANDOM.poisson(np.exp((t.x + t.z) / 2)),
)


def fitted_by_fold(formula):
    training = (ROWS[ROWS.fold != k] for k in range(3))
    return [dl.LogisticRegression(formula=formula, threshold="prior").fit(t) for t in training]


def test_each_row_is_scored_by_the_model_of_its_fold():
    fitted = {"small": fitted_by_fold("late ~ x"), "large": fitted_by_fold("late ~ x + z * g")}
    candidates = {name: [each.model_ for each in own] for name, own in fitted.items()}
    measured = measure_together(candidates, Inputs(open_source(ROWS), "late", None), "fold")
    losses = {}
    for name, models in fitted.items():
        probability, flagged = np.empty(N), np.empty(N, bool)
        for k, model in enumerate(models):
            own = ROWS[is_own := (ROWS.fold == k).to_numpy()]
            probability[is_own], flagged[is_own] = (
                model.predict_proba(own)[:, 1],
                model.predict(own),
            )
            assert dict(measured.folds.loc[name, k]) == pytest.approx(model.evaluate(own).metrics)
        found = measured.metrics.loc[name]
        assert found["roc_auc"] == pytest.approx(roc_auc_score(ROWS.late, probability))
        assert found["log_loss"] == pytest.approx(log_loss(ROWS.late, probability))
        assert found["recall"] == pytest.approx(recall_score(ROWS.late, flagged))
        losses[name] = -np.log(np.where(ROWS.late, probability, 1 - probability))
    gaps, found = losses["large"] - losses["small"], measured.differences.loc["large", "log_loss"]
    assert found["estimate"] == pytest.approx(gaps.mean())
    assert found["std_error"] == pytest.approx(gaps.std(ddof=1) / np.sqrt(N))
    assert list(measured.to_dict()["differences"]) == ["large"]
    assert "large: roc_auc" in str(measured.tables()[1])


def test_a_single_candidate_has_no_differences():
    candidates = {"only": [each.model_ for each in fitted_by_fold("late ~ x")]}
    measured = measure_together(candidates, Inputs(open_source(ROWS), "late", None), "fold")
    assert measured.differences.empty
    assert measured.to_dict()["differences"] == {}
    assert len(measured.tables()) == 1


def test_the_intervals_of_three_candidates_are_printed_below_their_estimates():
    models = [each.model_ for each in fitted_by_fold("late ~ x")]
    candidates = dict.fromkeys("abc", models)
    measured = measure_together(candidates, Inputs(open_source(ROWS), "late", None), "fold")
    rows = measured.tables()[0].rows
    assert [row[0] for row in rows[:7]] == ["n_rows", "n_skipped", "roc_auc", "", "gini", "", "ks"]
    auc, _, low, high = measured.intervals.loc["c", "roc_auc"]
    assert (rows[2][3], rows[3][3]) == (f"{auc:.4g}", f"[{low:.4g}, {high:.4g}]")


def pair(target, rows=ROWS):
    kind = dl.GLM if target == "y" else dl.LogisticRegression
    return [kind(formula=f"{target} ~ {x}", missing="drop").fit(rows) for x in ("x", "x + z")]


def test_aucs_their_errors_and_the_paired_test_are_those_of_proc(shared_data):
    expected = json.loads((shared_data / "r" / "computed.json").read_text())["asah"]
    rows = pd.read_csv(shared_data / "r" / expected["file"])
    models = [dl.LogisticRegression(features=[x]).fit(rows, "outcome") for x in ("s100b", "ndka")]
    found = dl.compare(*models, data=rows)
    aucs = found.intervals.xs("roc_auc", level="metric")
    assert_allclose(aucs["estimate"], expected["auc"], rtol=1e-8)
    assert_allclose(aucs["std_error"], expected["std_error"], rtol=1e-8)
    gap = found.differences.loc["(2)", "roc_auc"]
    assert_allclose(-gap["estimate"] / gap["std_error"], expected["z"], rtol=1e-8)
    assert_allclose(gap["p_value"], expected["p_value"], rtol=1e-8)


@pytest.mark.parametrize("target", ["late", "grade", "y"])
def test_only_rows_that_both_models_score_are_paired(target, tmp_path, streaming):
    gaps = ROWS.assign(x=ROWS.x.mask(ROWS.index % 7 == 0), z=ROWS.z.mask(ROWS.index % 5 == 0))
    models, folder = pair(target), write(tmp_path / "rows", *cut(gaps, [1, 250]))
    found = dl.compare(*models, data=folder, sample_weight="w")
    expected = dl.compare(*models, data=gaps.dropna(), sample_weight="w")
    assert_allclose(found.differences, expected.differences, rtol=1e-7)
    alone = models[0].evaluate(gaps.dropna(), sample_weight="w")
    assert_allclose(found.intervals.loc["(1)"], alone.intervals)
    n_skipped = len(gaps) - len(gaps.dropna())
    assert found.metrics["n_skipped"].tolist() == [n_skipped] * 2
    assert f"not met in training: {n_skipped}." in repr(found)


@pytest.mark.parametrize("target", ["late", "grade"])
def test_a_classifiers_weight_is_a_count_of_rows(target):
    weighted = dl.compare(*pair(target), data=ROWS, sample_weight="w")
    repeated = dl.compare(*pair(target), data=ROWS.loc[ROWS.index.repeat(ROWS.w)])
    assert_allclose(weighted.intervals, repeated.intervals)
    assert_allclose(weighted.differences, repeated.differences)


def test_other_weights_have_no_unit():
    once, scaled = (dl.compare(*pair("y"), data=ROWS, sample_weight=ROWS.w * k) for k in (1, 1e-3))
    assert_allclose(once.intervals, scaled.intervals)
    assert_allclose(once.differences, scaled.differences)


def test_a_model_does_not_differ_from_itself():
    found = dl.compare(*pair("late")[:1] * 2, data=ROWS).differences
    assert found.drop_duplicates().to_numpy().tolist() == [[0, 0, 0, 0, 1]]


def test_deviances_of_different_families_are_not_compared():
    others = (
        dl.GLM(formula="y ~ x", family="tweedie", power=1.5),
        dl.LinearRegression(formula="y ~ x"),
    )
    found = dl.compare(pair("y")[0], *(each.fit(ROWS) for each in others), data=ROWS)
    assert list(found.differences.index) == [
        (n, m) for n in ("(2)", "(3)") for m in ("rmse", "mae")
    ]


def test_models_that_predict_different_things_are_refused():
    late, grade = pair("late")[0], pair("grade")[0]
    for models, message in [
        ((late, pair("y")[0]), "the number 'y'"),
        ((grade, pair("grade", ROWS[ROWS.grade > 0])[0]), "the classes 1, 2 of 'grade'"),
        (
            (late, dl.LogisticRegression(formula="late ~ x").fit(ROWS, None, "w")),
            "different weights",
        ),
    ]:
        with pytest.raises(OptionError, match=message):
            dl.compare(*models, data=ROWS)
    with pytest.raises(OptionError, match="need `data`"):
        dl.compare(late, sample_weight="w")


def test_the_command_prints_the_same(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    models, names = pair("late"), ["a.json", "b.json"]
    for model, name in zip(models, names, strict=True):
        model.save(name)
    write(tmp_path / "rows", ROWS)

    def show(*flags):
        monkeypatch.setattr("sys.argv", ["dlinear", "show", *names, *flags])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code

    assert show("--data", "rows", "--where", "fold == 1", "--json") == 0
    found = json.loads(capsys.readouterr().out)["differences"]["b.json"]
    expected = dl.compare(*models, data=ROWS[ROWS.fold == 1]).differences.loc["(2)"]
    assert_allclose(pd.DataFrame(found).T, expected)
    assert show("--where", "fold == 1") == 1
