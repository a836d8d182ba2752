import datetime
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

import dlinear as dl
from dlinear.errors import OptionError
from dlinear.runtime.summary_file import decode, encode
from tests.tables import cut, mixed, partitioned, write

DATA = mixed(1500).assign(
    shop=lambda frame: np.array(["s1", "s2", None])[frame.index % 3],
    count=lambda frame: frame.label + frame.index % 4,
)
MODELS = {
    "y": dl.LinearRegression(features=["b", "g"]),
    "label": dl.LogisticRegression(features=["b", "g"], threshold="prior"),
    "kind": dl.LogisticRegression(features=["b", "g"]),
    "count": dl.GLM(features=["b", "g"], exposure="a"),
}


def fitted(target):
    return MODELS[target].fit(DATA, target)


@pytest.mark.parametrize("target", MODELS)
def test_a_segment_has_the_metrics_of_its_rows_alone(target, tmp_path, streaming, monkeypatch):
    monkeypatch.setattr("dlinear.evaluation.tallies._RUN_CELLS", 500)
    model, data = fitted(target), DATA.assign(g=DATA.g.mask(DATA.index % 50 == 0, "new"))
    files = write(tmp_path, *cut(data, [2, 1000]))
    evaluation = model.evaluate(files, target, "w", by="shop")
    assert evaluation.metrics == pytest.approx(
        model.evaluate(data, target, "w").metrics, nan_ok=True
    )
    assert evaluation.segments.index.tolist() == ["s1", "s2", None]
    for (_, row), (_, own) in zip(
        evaluation.segments.iterrows(), data.groupby("shop", dropna=False), strict=True
    ):
        assert dict(row) == pytest.approx(model.evaluate(own, target, "w").metrics, nan_ok=True)
    resumed = type(evaluation)(evaluation.model, decode(encode(evaluation._tallies)))
    assert resumed.to_dict() == evaluation.to_dict()
    assert json.loads(json.dumps(evaluation.to_dict()))["segments"]["n_rows"] == [490] * 3


def test_a_segment_that_cannot_be_scored_is_listed():
    data = DATA.assign(g=DATA.g.mask(DATA.index < 7, "new"))
    evaluation = fitted("y").evaluate(partitioned(data, [7]), data.y.to_numpy(), by="g")
    row = evaluation.segments.loc["new"]
    assert (row.n_rows, row.n_skipped, np.isnan(row.rmse)) == (0, 7, True)
    assert "undefined" in str(evaluation)


@pytest.mark.parametrize(
    ("by", "values", "levels"),
    [
        ("a (b)", [10, 9, 9], [9, 10]),
        ("v", [2**60 + 1, 2**60, None], [2**60, 2**60 + 1, None]),
        ("v", [True, False, True], [False, True]),
        ("v", [datetime.date(2024, 1, d) for d in (2, 1, 1)], ["2024-01-01", "2024-01-02"]),
        ("v", pd.Categorical(list("LSL"), list("SML"), ordered=True), ["S", "L"]),
        ("cut(v, [5, 10])", [11, 6, 1], ["(-inf, 5]", "(5, 10]", "(10, inf)"]),
        ("month(v)", pd.to_datetime(["2024-10-01", "2024-02-01", "2024-02-09"]), [2, 10]),
    ],
)
def test_segments_keep_their_values_and_order(by, values, levels):
    column = pd.Series(values, dtype="Int64" if None in list(values) else None)
    data = DATA.head(3).assign(**{"v": column, "a (b)": column})
    assert fitted("y").evaluate(data, "y", by=by).segments.index.tolist() == levels


def test_segments_in_csv_keep_their_spelling(tmp_path):
    (tmp_path / "v.csv").write_text("b,g,y,v\n1,p,1,3.1\n2,p,2,3.10\n")
    segments = fitted("y").evaluate(tmp_path / "v.csv", "y", by="v").segments
    assert segments.index.tolist() == ["3.1", "3.10"]


def test_many_segments_share_a_bounded_number_of_bins(monkeypatch):
    monkeypatch.setattr("dlinear.evaluation.tallies._SEGMENT_BINS", 800)
    model = fitted("label")
    evaluation = model.evaluate(partitioned(DATA, [700]), "label", by="g")
    assert max(len(t.summary.scores.lowest) for t in evaluation._tallies.segments.values()) <= 200
    exact = [roc_auc_score(o.label, model.predict_proba(o)[:, 1]) for _, o in DATA.groupby("g")]
    assert_allclose(evaluation.segments.roc_auc, exact, atol=5e-3)


def test_a_list_gives_a_segment_for_each_combination(tmp_path, streaming):
    model, folder = fitted("label"), write(tmp_path / "rows", *cut(DATA, [400, 900]))
    found = model.evaluate(folder, "label", by=["shop", "g", "qcut(a, 2)"])
    halves = DATA.a > DATA.a.median()
    parts = DATA.groupby(["shop", "g", halves], dropna=False)
    expected = [model.evaluate(rows, "label").metrics for _, rows in parts]
    assert found.segments.index.names == ["shop", "g", "qcut(a, 2)"]
    assert_allclose(found.segments, pd.DataFrame(expected))
    content = json.loads(json.dumps(found.to_dict()))
    assert content["by"] == ["shop", "g", "qcut(a, 2)"]
    assert content["segments"]["value"][-1][:2] == [None, DATA.g.max()]
    assert repr(found) == repr(model.evaluate(folder, "label", by="shop,g, qcut(a, 2)"))


def test_mistakes_are_named():
    model = fitted("y")
    assert model.evaluate(DATA, "y").segments is None
    for by, message in [
        ("shp", "Did you mean 'shop'"),
        (3, "a column's name"),
        (["g", "c"], "'g' by 'c' has more than 2,000 values"),
        ("qcut(g, 3)", "text"),
        ("c", "more than 2,000 values"),
        ("hour(g)", "needs dates"),
    ]:
        with pytest.raises((dl.DataError, OptionError), match=message):
            model.evaluate(mixed(2001).assign(shop=1), "y", by=by)
