"""Stored models keep opening, and damage is named."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dlinear as dl

FIXTURES = Path(__file__).parents[1] / "fixtures"


def stored(name):
    return json.loads((FIXTURES / name).read_text())


def loaded(content, tmp_path):
    (tmp_path / "edited.json").write_text(json.dumps(content))
    return dl.load(tmp_path / "edited.json")


@pytest.mark.parametrize("name", ["linear", "logistic", "multinomial-search"])
def test_version_1_is_migrated_whole_and_saved_as_version_4(name, tmp_path):
    old = stored(f"model-v1/{name}.json")
    old["terms"][-1]["flags"][-1] = "constant"
    loaded(old, tmp_path).save(tmp_path / "new.json")
    new = json.loads((tmp_path / "new.json").read_text())
    assert new["version"] == 4
    for key in old.keys() - {"version", "features", "terms"}:
        kept = new[key]
        assert (kept | old[key] if isinstance(kept, dict) else old[key]) == kept
    model = dl.load(tmp_path / "new.json")
    assert ["Intercept", *model.terms_] == [term["name"] for term in old["terms"]]
    for new_key, old_key in {"values": "coefficients", "std_errors": "std_errors"}.items():
        by_term = np.array(new["estimates"][new_key]).T.tolist()
        assert by_term == [term[old_key] for term in old["terms"]]
    assert list(model.summary().flagged.values()) == ["constant"]
    assert model.terms_[-1] in str(model.summary())


def test_a_stored_model_of_version_2_opens():
    model = dl.load(FIXTURES / "model-v2" / "linear.json")
    rows = pd.DataFrame({"g": ["p", "q", "r", "s"], "x": [0, 1, np.nan, 0]})
    assert_allclose(model.set_params(unseen="reference").predict(rows), [1, 7, 10, 1])
    assert model.summary().level_rows.to_dict() == {"g[p]": 2, "g[q]": 2, "g[r]": 2}


def test_a_stored_model_keeps_its_means_types_and_covariance():
    model = dl.load(FIXTURES / "model-v2" / "inference.json")
    row = pd.DataFrame({"x": [0.0], "g": ["a"], "flag": [True]})
    assert_allclose(model.explain(row).compute(), [[26 / 3, -4, -3.5, 0]], atol=1e-12)
    assert model.wald_test("x").statistic == pytest.approx(67.5)
    assert 'CAST("flag" AS INT)' in model.to_sql("t", "postgres")


@pytest.mark.parametrize("name", ["model-v2/bins.json", "model-v3/bins.json"])
def test_stored_bins_keep_their_rows_and_labels(name, tmp_path):
    """Version 2 put a float32 0.3 above the edge 0.3, and rounded the labels."""
    model = dl.load(FIXTURES / name)
    assert model.terms_ == ["cut(dose, [0.3])[(0.3, inf)]", "cut(x, [0.33333334])[(0.333333, inf)]"]
    rows = pd.DataFrame({"dose": np.float32([0.1, 0.3, 0.1]), "x": [1 / 3, 1 / 3, 2 / 3]})
    assert_allclose(model.predict(rows), [0, 2 / 3, 10], atol=1e-12)
    model.save(tmp_path / "again.json")
    newest = dl.load(FIXTURES / "model-v3/bins.json")
    assert dl.load(tmp_path / "again.json").model_ == newest.model_


@pytest.mark.parametrize(
    "damage",
    [
        lambda model: model["estimates"]["values"][0].pop(),
        lambda model: model["estimates"]["flags"].update(constant=[[0, 99]]),
        lambda model: model["terms"]["variables"].pop(),
        lambda model: model["terms"]["variables"][0].update(baseline=3),
        lambda model: model["terms"]["variables"][1].update(mean=float("nan")),
        lambda model: model["terms"]["features"][0].update(references=[3]),
        lambda model: model["terms"]["features"][0].update(surprise=1),
        lambda model: model.update(version=1),
    ],
)
def test_damage_is_named(damage, tmp_path):
    content = stored("model-v2/linear.json")
    damage(content)
    with pytest.raises(dl.DataError, match="is damaged"):
        loaded(content, tmp_path)


@pytest.mark.parametrize(
    ("function", "others", "message"),
    [
        ("system", [], "no function 'system'"),
        ("log", [{"value": 2}], "wrong arguments"),
        ("+", [], "wrong arguments"),
        ("in", [{"column": "x"}], "wrong arguments"),
        ("cut", [{"value": 1}, {"value": "low"}], "a label for each bin"),
    ],
)
def test_a_damaged_call_is_named(function, others, message, tmp_path):
    content = stored("model-v3/bins.json")
    call = {"function": function, "arguments": [{"column": "dose"}, *others]}
    content["terms"]["variables"][0]["expression"]["arguments"][0] = call
    with pytest.raises(dl.DataError, match=f"is damaged.*{message}"):
        loaded(content, tmp_path)


@pytest.mark.parametrize("place", ["response", "offset"])
def test_a_damaged_call_outside_the_variables_is_named(place, tmp_path):
    content = stored("model-v3/bins.json")
    call = {"function": "system", "arguments": [{"column": "dose"}]}
    content["terms"][place] = {"name": "z", "expression": call}
    with pytest.raises(dl.DataError, match=r"is damaged.*no function 'system'"):
        loaded(content, tmp_path)


@pytest.mark.parametrize("spelling", ["a ", "e\u0301"])
@pytest.mark.parametrize(
    "terms", ["g", "g:h", "x * g", "x | g", "C(g, min_count=2)", "ifelse(x > 9, g, ' z')"]
)
def test_a_level_that_was_respelt_is_stored_as_text(terms, spelling, tmp_path):
    rows = pd.DataFrame({"g": [spelling, "b"] * 20, "h": list("pqrs" * 5 + "qpsr" * 5)})
    rows = rows.assign(x=np.arange(40.0), y=np.arange(40) ** 2 % 7, k=np.arange(40) // 2 % 2)
    estimator = dl.LinearRegression(formula=f"y ~ {terms}")
    for fitted in (estimator.fit(rows), dl.fit_by(estimator, rows, by="k")):
        fitted.save(tmp_path / "model.json", overwrite=True)
        found, wanted = (
            each.predict_frame(rows) for each in (dl.load(tmp_path / "model.json"), fitted)
        )
        pd.testing.assert_frame_equal(found.compute(), wanted.compute())
