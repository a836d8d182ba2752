"""Results that others have printed or certified."""

import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import dlinear as dl
from tests.tables import cut, estimates, write

STATISTICS = {"residual_deviance": "deviance"}
NIST_DIGITS = dict.fromkeys(["Norris", "Pontius", "NoInt1", "NoInt2", "Longley"], 8.5) | {
    "Filip": 7,
    **{f"Wampler{number}": 12 for number in range(1, 6)},
}


def assert_prints_as(value, printed):
    half_a_unit = float(Decimal(1).scaleb(Decimal(printed).as_tuple().exponent)) / 2
    assert abs(value - float(printed)) <= half_a_unit, f"{value} does not round to {printed}"


def assert_matches(model, entry):
    summary = model.summary()
    table = summary.table.rename(lambda name: name.replace("[", "").replace("]", ""))
    assert table.index.tolist() == list(entry["terms"])
    for term, columns in entry["terms"].items():
        for column in columns.keys() - {"note"}:
            assert_prints_as(table.loc[term, column], columns[column])
    for name, printed in entry["statistics"].items():
        assert_prints_as(summary.statistics[STATISTICS.get(name, name)], printed)


@pytest.mark.parametrize(
    ("name", "model", "target"),
    [
        ("ucla_admissions", dl.LogisticRegression(categorical=["rank"]), "admit"),
        (
            "default_table_4_3",
            dl.LogisticRegression(features=["balance", "income", "student"]),
            "default",
        ),
        ("watermelon_3a", dl.LogisticRegression(features=["density", "ratio_sugar"]), "label"),
        ("wine_red", dl.LinearRegression(), "quality"),
    ],
)
def test_printed_digits(shared_data, published, name, model, target):
    assert_matches(model.fit(shared_data / published[name]["file"], target), published[name])


def test_flights(flights_folder, published):
    model = dl.LinearRegression(features=["dep_delay"], missing="drop")
    assert_matches(model.fit(flights_folder, "arr_delay"), published["flights_arr_delay"])
    assert model.n_dropped_ == 9430


def test_endometrial_names_the_separated_term(shared_data, published):
    with pytest.warns(dl.FitWarning, match="separate the classes.*'NV'"):
        model = dl.LogisticRegression().fit(shared_data / "real/endometrial.csv", "HG")
    assert_matches(model, published["endometrial_ml"])
    assert model.summary().flagged == {"NV": "separated"}
    assert model.summary().table.loc["NV"].isna().all()


def test_bank_fits_as_it_is(shared_data):
    path = shared_data / "real/bank.csv"
    table = dl.LogisticRegression().fit(path, "y").summary().table
    data = pd.read_csv(path, sep=";").assign(y=lambda frame: (frame["y"] == "yes").astype(int))
    expected = smf.logit("y ~ " + " + ".join(data.columns[:-1]), data).fit(tol=1e-12, disp=False)
    params = expected.params.rename(lambda name: name.replace("[T.", "["))
    assert_allclose(table["estimate"], params[table.index], rtol=1e-7)


def test_chinese_watermelons_fit_as_they_are(shared_data, published):
    path = shared_data / "real/watermelon3_0_Ch.csv"
    model = dl.LogisticRegression(features=["密度", "含糖率"]).fit(path, "好瓜")
    assert model.classes_.tolist() == ["否", "是"]
    terms = published["watermelon_3a"]["terms"].values()
    assert_allclose(estimates(model), [float(term["estimate"]) for term in terms], rtol=1e-8)
    with pytest.warns(dl.FitWarning) as caught:
        everything = dl.LogisticRegression().fit(path, "好瓜")
    assert "complete separation" in str(caught[0].message)
    assert everything.score(path, "好瓜") == 1


def digits(values, certified):
    certified = np.array(certified, dtype=float)
    error = np.abs(values - certified) / np.where(certified, np.abs(certified), 1)
    return -np.log10(max(error.max(), 1e-15))


def fit_nist(shared_data, name, folder):
    certified = json.loads((shared_data / "nist/certified.json").read_text())[name]
    data = pd.read_csv(shared_data / f"nist/{name}.csv", dtype=str).map(float)
    if "x" in data:
        x = data.pop("x")
        data = data.assign(**{f"x{k}": x**k for k in range(1, certified["degree"] + 1)})
    write(folder, *cut(data, [len(data) // 3, 2 * len(data) // 3]))
    return dl.LinearRegression(fit_intercept=certified["intercept"]).fit(folder, "y"), certified


@pytest.mark.parametrize("name", NIST_DIGITS)
def test_nist(shared_data, name, tmp_path):
    model, certified = fit_nist(shared_data, name, tmp_path)
    summary = model.summary()
    assert digits(summary.table["estimate"], certified["coefficients"]) >= NIST_DIGITS[name]
    needed = 4 if name == "Filip" else 6
    assert digits(summary.table["std_error"], certified["standard_deviations"]) >= needed
    assert digits(summary.statistics["r_squared"], certified["r_squared"]) >= needed
    assert model.n_passes_ <= 2
