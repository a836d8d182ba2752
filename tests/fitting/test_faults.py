"""One refusal names every column at fault, and ends with settings that give a fit."""

import json
import subprocess
import tomllib

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dlinear as dl
from dlinear.errors import literal, split_settings, with_settings
from dlinear.fitting.faults import causes, glance
from dlinear.jobs.job_file import read_job
from dlinear.jobs.runner import run_job
from tests.cli.test_cli import run  # noqa: F401
from tests.tables import cut, write

N = 400
ODD = [' it\'s, "odd" ]', "$(x) `tol` !\\", "two\nlines\t\u200b", "-x=1", "in"]
CAUSES = {
    "Dates or times": ["opened"],
    "Only nulls": ["blank"],
    "Infinities": ["ratio"],
    "Ids or free text": ["id", "notes"],
    "Text that mostly holds numbers": ["price"],
    "Levels that differ only by case": ["state"],
    "Missing values": ["income", "shop"],
}


@pytest.fixture
def messy():
    random, k = np.random.default_rng(0), np.arange(N)
    columns = {
        "x": random.standard_normal(N),
        "id": [f"c{i}" for i in k],
        "income": np.where(k % 7 == 6, np.nan, random.random(N) + 1),
        "opened": pd.date_range("2020-01-01", periods=N),
        "notes": ["Late", "late", *(f"note on {i}" for i in k[2:])],
        "blank": np.nan,
        "ratio": np.where(k == N - 1, np.inf, random.random(N)),
        "price": [f"${i % 50}" for i in k],
        "state": random.choice(["NY", "ny", "CA"], N),
        "shop": random.choice(["a", "b", None], N),
        "y": random.integers(0, 2, N),
    }
    return pd.DataFrame(columns)


def refusal_of(model, *data):
    with pytest.raises(dl.DataError) as refusal:
        model.fit(*data)
    return str(refusal.value)


def by_cause(message):
    lines = (line.strip().partition(": ") for line in message.splitlines() if line[:2] == "  ")
    return {what: list(eval(rest.split(". ")[0] + ",")) for what, found, rest in lines if found}


def pasted(model, *data):
    """The settings that the refusal ends with, once they have given a fit."""
    settings = eval(f"dict({refusal_of(model, *data).splitlines()[-1]})")
    assert model.set_params(**settings).fit(*data).converged_
    return settings


def as_csv(rows, folder):
    rows.to_csv(folder / "rows.csv", index=False)
    return folder / "rows.csv"


SOURCES = {
    "pandas": lambda rows, _: rows,
    "dask": lambda rows, _: dd.from_pandas(rows, 3),
    "parquet": lambda rows, at: write(at, *cut(rows, [150])),
    "no statistics": lambda rows, at: write(at, *cut(rows, [150]), write_statistics=False),
    "csv": as_csv,
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_the_same_list_and_a_fit(messy, tmp_path, source):
    data, model = SOURCES[source](messy, tmp_path), dl.LogisticRegression()
    message = refusal_of(model, data, "y")
    assert by_cause(message) == CAUSES
    assert "looked at" not in message
    exclude = ["id", "opened", "notes", "blank", "ratio", "price", "state"]
    assert pasted(model, data, "y") == {"exclude": exclude, "missing": "indicate"}
    assert list(model.feature_names_in_) == ["x", "income", "shop"]


@pytest.fixture
def oddly_named(messy, tmp_path):
    """Besides, one column is nested, and one has numbers in a file and text in the other."""
    rows = messy.assign(tags=[[[1]]] * N, **dict.fromkeys(ODD, messy.opened))
    first, second = cut(rows, [150])
    return write(tmp_path / "rows", first.assign(zip=1), second.assign(zip="a"))


def test_pasting_into_python(oddly_named):
    model = dl.LinearRegression()
    listed = by_cause(refusal_of(model, oddly_named, "y"))
    assert (listed["No single type"], listed["Nested values"]) == (["zip"], ["tags"])
    assert set(pasted(model, oddly_named, "y")["exclude"]) > {*ODD, "zip", "tags"}


@pytest.mark.parametrize("chosen", [[], ["--formula", "~ . + x:`in` + log(ratio)"]])
def test_pasting_into_a_shell(run, oddly_named, chosen):  # noqa: F811
    command = "fit linear rows --target y --json"
    refused = run(command, *chosen)
    assert refused.code == 1
    script = f"printf '%s\\0' {refused.err.splitlines()[-1]}"
    words = subprocess.check_output(["bash", "-c", script], text=True).split("\0")[:-1]
    assert "isnull(income)" in run(command, *chosen, *words).json["terms"]


@pytest.mark.slow
@pytest.mark.parametrize("has_conflict", [True, False])
def test_pasting_into_a_job(run, oddly_named, tmp_path, monkeypatch, has_conflict):  # noqa: F811
    """A conflict between files is refused before the job starts."""
    if not has_conflict:
        for part in oddly_named.iterdir():
            pd.read_parquet(part).drop(columns="zip").to_parquet(part)
    monkeypatch.setattr("dlinear.evaluation.report.report_page", lambda *_, **__: "")
    job = 'output = "out"\n[data]\npath = "rows"\ntarget = "y"\n[model]\nkind = "linear"\n'
    (file := tmp_path / "job.toml").write_text(job)
    message, found, keys = run("run job.toml").err.partition(" set in [model]:\n")
    assert found, message
    file.write_text(job + keys)
    assert run_job(read_job(file)).error is None
    assert list(dl.load(tmp_path / "out/model.json").feature_names_in_) == ["x", "income", "shop"]


@pytest.mark.parametrize(
    ("given", "settings"),
    [
        ({"features": ["x", "id", "opened"]}, {"features": ["x"]}),
        (
            {"features": ["x", "blank", "price", "id"], "categorical": ["blank", "price"]},
            {"features": ["x", "price"], "categorical": ["price"]},
        ),
        ({"formula": "~ id + x + month(opened) + ratio"}, {"formula": "~ x + month(opened)"}),
        ({"formula": "~ 0 + x * id | price"}, {"formula": "~ 0 + x * id - id - x:id | price"}),
        (
            {"formula": "~ ns(ratio, df=3) + log(x) + scale(blank) + C(id, max_levels=3)"},
            {"formula": "~ log(x) + C(id, max_levels=3)", "missing": "indicate"},
        ),
        ({"formula": "~ x + poly(ratio, 2, raw=True) + log(id)"}, {"formula": "~ x"}),
        (
            {"formula": "~ . - id - notes + year(opened)", "exclude": ["shop"], "missing": "drop"},
            {"exclude": ["shop", "opened", "blank", "ratio", "price", "state"]},
        ),
        ({"features": ["x"], "cluster": "shop"}, {"missing": "drop"}),
    ],
)
def test_the_settings_suit_the_way_the_features_were_chosen(messy, given, settings):
    assert pasted(dl.LinearRegression(**given), messy, "y") == settings


def test_what_cannot_be_left_out_is_not(messy):
    model = dl.LinearRegression(features=["x", "id"])
    assert pasted(model, messy, "income") == {"features": ["x"], "missing": "drop"}
    message = refusal_of(dl.LinearRegression(features=["x", "id"]), messy, "ratio")
    assert message.endswith("Correct 'ratio', which the fit needs, and set:\n  features=[\"x\"]")
    message = refusal_of(dl.LinearRegression(features=["id", "opened"]), messy, "y")
    assert "Columns at fault (2)" in message
    assert split_settings(message)[1] == {}


def test_a_column_that_stops_the_reading_hides_no_other(messy):
    rows = messy[["x", "id", "y"]].assign(huge=1e200 * messy.x, odd=["a"] * (N - 1) + [1])
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_pandas(rows, 2)
        assert pasted(dl.LinearRegression(), frame, "y") == {"exclude": ["id", "huge", "odd"]}


def test_the_names_of_an_arrays_columns_are_not_shortened(messy):
    model = dl.LinearRegression(features=["x", "ratio", "income"])
    message = refusal_of(model, messy[model.features].to_numpy(), messy.y.to_numpy())
    assert by_cause(message) == {"Infinities": ["ratio"], "Missing values": ["income"]}
    assert split_settings(message)[1] == {}


def test_groups_are_refused_in_the_same_way(messy):
    with pytest.raises(dl.DataError) as refusal:
        dl.fit_by(dl.LinearRegression(), messy.assign(half=np.arange(N) % 2), "y", by="half")
    assert by_cause(str(refusal.value)) == CAUSES


def test_a_fit_that_is_not_refused_looks_at_nothing(messy, monkeypatch):
    monkeypatch.delattr("dlinear.fitting.faults.refusal.find_faults")
    assert dl.LinearRegression(features=["x"]).fit(messy, "y").n_passes_ == 1


def test_of_a_large_table_a_part_is_looked_at(tmp_path, monkeypatch):
    """There most towns have one row, as ids do, and the only infinity is elsewhere."""
    monkeypatch.setattr(glance, "_MOST_ROWS", 1000)
    random, k = np.random.default_rng(0), np.arange(30_000)
    rows = pd.DataFrame({"x": np.where(k == 20_000, np.inf, k), "y": k % 5})
    rows["town"] = [f"t{i}" for i in random.integers(0, 3000, len(k))]
    rows["id"] = [f"c{i}" for i in k]
    message = refusal_of(dl.LinearRegression(), write(tmp_path, rows), "y")
    assert by_cause(message) == {"Infinities": ["x"], "Ids or free text": ["id"]}
    assert "of the 30,000 rows were looked at" in message


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_part_of_the_rows_tells_free_text_from_a_large_category(seed):
    random, n_all, n_seen = np.random.default_rng(seed), 600_000, 30_000
    for values, is_id, is_free_text in [
        (random.integers(0, 60_000, n_all), False, False),
        (random.zipf(1.3, n_all), False, True),
        (random.integers(0, 10**9, n_all), True, True),
    ]:
        seen = np.unique(values[:n_seen], return_counts=True)[1]
        spread = causes._spread(seen, glance.Glance({}, n_seen, n_all))
        assert (spread.is_id, spread.is_free_text) == (is_id, is_free_text)
        assert spread.n_levels == pytest.approx(len(np.unique(values)), rel=0.15)


def test_free_text_is_at_fault_only_where_the_fit_would_refuse_it():
    k = np.arange(10_000)
    rows = pd.DataFrame({"x": np.where(k == 0, np.nan, k % 7), "y": k % 2})
    rows["title"] = [f"title {i}" if i < 4100 else "none" for i in k]
    assert "title" not in refusal_of(dl.LinearRegression(), rows, "y")
    message = refusal_of(dl.LogisticRegression(), rows, "y")
    assert split_settings(message)[1] == {"exclude": ["title"], "missing": "indicate"}


def test_any_name_survives_python_and_toml():
    random, signs = np.random.default_rng(0), list("a \"'\\[],=`\n\r\x00\x7f\u2028é😀\U000e0001")
    for _ in range(200):
        names = ["".join(signs[i] for i in random.integers(0, len(signs), 5)) for _ in range(2)]
        settings = {"exclude": names, "formula": " set:\n  " + json.dumps(names)}
        assert split_settings(with_settings("So", settings)) == ("So", settings)
        assert tomllib.loads(f"key = {literal(names)}") == {"key": names}
