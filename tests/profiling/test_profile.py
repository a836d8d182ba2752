import datetime as dt
import html
import json
import shlex
import subprocess
import uuid

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.cli.terminal import shell_word
from dlinear.errors import OptionError
from dlinear.runtime.runner import wrapping_passes
from dlinear.runtime.summary_file import decode, encode, token
from dlinear.sources.inputs import open_source
from tests.clusters import dlinear
from tests.profiling.tables import FLAGS, loans

LOANS = loans()


@pytest.fixture(scope="module")
def found():
    return dl.profile(LOANS, "bad")


def fit(found, data):
    """A warning, as of separation, fails the test."""
    estimator = dl.LogisticRegression if found.classes else dl.LinearRegression
    return estimator(formula=found.formula, missing="indicate").fit(data)


def test_flags(found):
    flags = found.table["flag"]
    assert flags[flags != ""].to_dict() == FLAGS


def test_figures_are_those_of_pandas(found):
    table, rows = found.table, LOANS.drop(columns="bad")
    assert list(table.index) == list(rows)
    assert_allclose(table["missing"], rows.isna().mean())
    assert_allclose(table["distinct"], rows.replace(np.inf, np.nan).nunique(), rtol=0.03)
    assert table.loc["town", "distinct"] == rows["town"].nunique()
    numbers = rows.select_dtypes("number").replace(np.inf, np.nan)
    for figure in ("min", "max", "mean"):
        assert_allclose(table.loc[list(numbers), figure].astype(float), numbers.agg(figure))
    assert table.loc["opened", "max"] == rows["opened"].max()


def test_weights_count_as_copies_and_rows_without_a_target_are_described():
    rows = pd.DataFrame(
        {"x": [1, 2, None, 9, 4], "y": [0, 1, 1, 0, None], "w": [1, 3, 2, 0, 4]}, dtype=float
    )
    for target in ("y", None):
        found = dl.profile(rows, target, "w")
        assert found.n_rows == 4
        assert found.table.loc["x", ["missing", "max", "mean"]].tolist() == [0.2, 4, 23 / 8]
    with pytest.raises(dl.DataError, match="negative weights"):
        dl.profile(rows.assign(w=-1), "y", "w")


@pytest.mark.slow
@pytest.mark.parametrize(("target", "order"), [("bad", "bad"), ("grade", "grade"), ("rate", "fee")])
def test_order_and_files_change_nothing(target, order, tmp_path, sizes):
    whole = dl.profile(LOANS, target)
    rows = LOANS.sort_values(order)
    for start in range(0, len(rows), 900):
        rows[start : start + 900].to_parquet(tmp_path / f"{start:04}.parquet", index=False)
    sizes(max_batch_rows=500)
    for data in (tmp_path, dd.from_pandas(rows.drop(columns="fee").assign(fee=0), 3, sort=False)):
        cut = dl.profile(data, target)
        if data is tmp_path:
            assert cut.formula == whole.formula
            assert_allclose(cut.table["strength"], whole.table["strength"], atol=1e-9)
        for key in ("distinct", "flag"):
            assert cut.table[key].drop("fee").equals(whole.table[key].drop("fee"))


@pytest.mark.slow
def test_the_summary_stays_small_and_can_be_checkpointed():
    n, sizes = 300_000, []
    ids = pa.array(np.arange(n))
    rows = pa.table({"n": ids, "text": ids.cast(pa.string()), "y": np.arange(n) % 7 == 0})

    def stored(inner, this):
        assert token(this.reader)
        sizes.append(len(content := encode(inner(this))))
        return decode(content)

    with wrapping_passes(stored):
        table = dl.profile(rows, "y").table
    assert len(sizes) == 1
    assert sizes[0] < 5e6
    assert_allclose(table["distinct"], n, rtol=0.03)
    assert table["flag"].tolist() == ["id", "id"]


def test_no_column_is_refused(tmp_path):
    columns = {
        "list": pa.array([[1], None, []]),
        "struct": pa.array([{"a": 1}, {"a": 2}, None]),
        "span": pa.array([1, 2, None], pa.duration("s")),
        "nulls": pa.nulls(3),
        "infinite": pa.array([np.inf, -np.inf, np.nan]),
        "huge": pa.array([1.7e308, -1.7e308, 1.7e308]),
        "zeros": pa.array([0.0, -0.0, 0.0]),
        "half": pa.array(np.array([1, 2, 3], np.float16)),
        "unsigned": pa.array([2**64 - 1, 2**64 - 2, None], pa.uint64()),
        "bytes": pa.array([b"\xff", b"", None]),
        "fixed": pa.array([b"ab", b"cd", None], pa.binary(2)),
        "uuid": pa.array([uuid.UUID(int=i).bytes for i in range(3)], pa.uuid()),
        "clock": pa.array([dt.time(1), dt.time(2), None]),
        "day": pa.array([dt.date(1, 1, 1), dt.date(9999, 12, 31), None]),
        "far": pa.array([2**62, 0, None], pa.timestamp("ms")),
        "zoned": pa.array([0, 10**18, None], pa.timestamp("ns", "Asia/Tokyo")),
        "coded": pa.array([5, 7, None]).dictionary_encode(),
        "blank": pa.array([" a", "a ", "a"]),
        "\x1b[0m\n": pa.array([1, 2, 3]),
        "": pa.array([1, 2, 3]),
    }
    table = pa.table(columns | {"y": [0.5, 2, 3]})
    pq.write_table(table, tmp_path / "a.parquet")
    for data, target in [(table, "y"), (tmp_path / "a.parquet", "coded"), (table, None)]:
        found = dl.profile(data, target)
        flags = found.table["flag"]
        assert set(flags[["list", "struct", "span"]]) == {"unsupported"}
        assert set(flags[["nulls", "infinite"]]) == {"empty"}
        assert set(flags[["zeros", "blank"]]) == {"constant"}
        assert found.table.loc["unsigned", "distinct"] == 2
        assert found.table.loc["list", "missing"] == 1 / 3
        assert "\x1b" not in repr(found) + found._repr_html_()
        json.dumps(found.to_dict(), allow_nan=False)
        found.save_report(tmp_path / "report.html", overwrite=True)


def test_columns_of_mixed_kinds_are_unsupported(tmp_path):
    parts = [pd.DataFrame({"mixed": values, "x": [1, 2]}) for values in ([1, 2], ["a", "b"])]
    for index, part in enumerate(parts):
        part.to_parquet(tmp_path / f"{index}.parquet")
    lazy = dd.from_map(lambda i: parts[i], [0, 1], meta=parts[0], enforce_metadata=False)
    for data in (tmp_path, pd.concat(parts), lazy):
        found = dl.profile(data)
        assert found.table["flag"].to_dict() == {"mixed": "unsupported", "x": ""}
        assert found.to_dict()["notes"] == ["Without a single type, these cannot be used: 'mixed'."]


def test_targets_that_say_nothing():
    rows = pd.DataFrame({"x": [1, 2, 3], "same": 0.1, "none": np.nan, "t": pd.Timestamp(0)})
    for target in ("same", "none"):
        found = dl.profile(rows, target)
        assert found.table["strength"].isna().all()
        assert "does not vary" in repr(found)
    with pytest.raises(dl.DataError, match="dates or times"):
        dl.profile(rows, "t")
    with pytest.raises(dl.DataError, match="more than 1,000 distinct"):
        dl.profile(LOANS, "token")


@pytest.mark.slow
@pytest.mark.parametrize("target", ["bad", "grade", "rate"])
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_the_formula_fits_a_messy_table(target, suffix, tmp_path):
    table = LOANS.drop(columns="closed")  # its gaps are the same as `bad`
    getattr(table, f"to_{suffix}")(path := tmp_path / f"loans.{suffix}", index=False)
    rows = dl.profile(path, target)
    used = set(fit(rows, path).model_.terms.columns)
    assert used >= {"income", "it's `odd` $(x)", "in", "ratio", "few gaps", "town", "opened"}
    assert not used & set(rows.table.query("flag != ''").index)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("Default.csv", "default"),
        ("bank.csv", "y"),
        ("bank.csv", "marital"),
        ("binary.csv", "admit"),
        ("endometrial.csv", "HG"),
        ("winequality-red.csv", "quality"),
        ("green_tripdata_2023-01.parquet", "tip_amount"),
    ],
)
@pytest.mark.filterwarnings("ignore:These terms are linearly dependent.*RatecodeID")
def test_the_formula_fits_real_tables(name, target, shared_data):
    found = dl.profile(path := shared_data / "real" / name, target)
    assert set(found.table["flag"]) <= {"", "empty"}
    assert fit(found, path).summary().to_dict()["n_rows"] == found.n_rows


@pytest.mark.slow
def test_the_formula_fits_flights(flights):
    found = dl.profile(rows := flights[::8], "late")
    flags = found.table["flag"]
    assert flags[flags != ""].to_dict() == {
        "year": "constant",
        "dep_delay": "leak",
        "arr_delay": "leak",
    }
    assert "C(weekday(time_hour))" in found.formula  # it is text
    with pytest.warns(dl.FitWarning, match="linearly dependent"):  # `hour` and `minute` add up
        assert "separated" not in fit(found, rows).summary().flagged.values()


@pytest.mark.slow
def test_a_cluster_gives_the_same_profile(found, tmp_path):
    LOANS.to_parquet(path := tmp_path / "loans.parquet")
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, processes=False, **loopback):
        assert dl.profile(path, "bad").formula == found.formula


def test_long_chunks_of_text_are_not_read_into_a_dictionary(tmp_path, monkeypatch):
    monkeypatch.setattr("dlinear.sources.parquet.stream._LONG_TEXT_BYTES", 1000)
    LOANS.to_parquet(path := tmp_path / "loans.parquet")
    (piece,) = open_source(path).pieces(["token", "grade"], as_codes=["token", "grade"])
    rows = next(piece.read(100)).rows
    assert [pa.types.is_dictionary(each.type) for each in rows] == [False, True]


def test_a_large_level_without_a_class_joins_another():
    random = np.random.default_rng(0)
    grade = random.choice(["it's A", "B", "C", "D"], 3000, p=[0.4, 0.3, 0.2, 0.1])
    rates = pd.Series(grade).map({"it's A": 0, "B": 0.02, "C": 0.1, "D": 0.3})
    rows = pd.DataFrame({"grade": grade, "bad": random.random(3000) < rates})
    chances = fit(dl.profile(rows, "bad"), rows).predict_proba(rows)[:, 1]
    expected = rows.groupby(rows["grade"].replace("it's A", "B"))["bad"].transform("mean")
    assert_allclose(chances, expected, rtol=1e-5)


def test_a_single_row_of_a_class_gets_no_term_of_its_own():
    row = np.arange(2000)
    grade = np.array([*"ABCD"])[row // 500]
    bad = np.where(grade == "A", row == 0, row % np.where(grade == "B", 20, 5) == 0)
    rows = pd.DataFrame(
        {
            "grade": grade,
            "gaps": np.where(row < 30, np.nan, row % 7),
            "boats": (row < 20) * (1 + row % 3),
            "bad": bad,
        }
    )
    found = dl.profile(rows, "bad")
    assert found.formula == "bad ~ C(ifelse(grade in ['A'], 'B', grade)) + coalesce(gaps, 3)"
    assert "'boats'" in found.to_dict()["notes"][-1]
    tiny = pd.DataFrame({"g": [*"aaaaaabbbbbb"], "y": [0, 0, 0, 0, 0, 1, 0, 0, 1, 1, 1, 1]})
    assert dl.profile(tiny, "y").formula == "y ~ C(g)"


@pytest.mark.parametrize("n", [300, 40_000])
def test_numbers_as_text_are_not_ids(n):
    numbers = np.random.default_rng(0).permutation(n) * 7
    digits = pd.Series(numbers).astype(str)
    rows = pd.DataFrame(
        {
            "income": digits.mask(numbers % 100 == 0, "?"),
            "amount": [f"${x:,.2f}" for x in numbers],
            "account": digits,
            "loan_id": digits.mask(numbers % 100 == 0, "?"),
        }
    )
    found = dl.profile(rows)
    assert found.table["flag"].tolist() == ["unsupported", "unsupported", "id", "id"]
    (note,) = found.to_dict()["notes"]
    assert "'income', 'amount'" in note
    assert "`nulls`" in note


def test_a_column_named_intercept_fits():
    rows = pd.DataFrame({"Intercept": [1.0, 2, 4, 3], "y": [1, 3, 4, 2]})
    assert_allclose(fit(dl.profile(rows, "y"), rows).coef_, [0.8])


@pytest.mark.parametrize(
    ("rare", "common", "is_named"),
    [("bad", "good", True), (0, 1, True), (False, True, True), ("yes", "no", False)],
)
def test_the_command_makes_the_rarer_class_positive(rare, common, is_named, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = pd.DataFrame({"x": np.arange(60) % 7, "y": [rare, common, common] * 20})
    rows.to_parquet("a.parquet")
    words = shlex.split(dlinear("profile", "a.parquet", "--target", "y").out.splitlines()[-1])
    assert ("--positive" in words) == is_named
    assert dlinear(*words[1:]).code == 0
    assert dl.load("model.json").model_.classes.positive == sorted([rare, common]).index(rare)


def test_a_wide_table_stays_within_the_limits(tmp_path):
    values = np.random.default_rng(0).integers(0, 9, (20, 130))
    found = dl.profile(pd.DataFrame(values).add_prefix("x" * 1000))
    assert 99_000 < len(found.formula) <= 100_000
    assert "weakest of too many" in repr(found)


def test_the_report_holds_no_ids_or_free_text(found, tmp_path):
    found.save_report(path := tmp_path / "loans.html")
    page = path.read_text()
    assert page.count("<figure>") == found.table["flag"].isin(["", "leak"]).sum()
    assert f"{100 * LOANS['bad'][LOANS['grade'] == 'D'].mean():.3g}%" in page
    assert "&lt;b&gt;C" in page
    for text in ("secret", "<script", "<b>", f"{LOANS['customer_id'].max():,}"):
        assert text not in page
    with pytest.raises((OptionError, dl.DataError, FileExistsError), match="exists"):
        found.save_report(path)


@pytest.mark.slow
def test_the_command_gives_a_command_that_fits(found, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LOANS.to_csv("my loans.csv", sep="|", index=False)
    given = ["profile", "my loans.csv", "--target", "bad", "--separator", "|", "--where", "row > 9"]
    text = dlinear(*given, "--report", "loans.html").out
    assert dlinear(*shlex.split(text.splitlines()[-1])[1:]).code == 0
    model, printed = dl.load("model.json"), json.loads(dlinear(*given, "--json").out)
    assert model.summary().to_dict()["n_rows"] == printed["n_rows"] == len(LOANS) - 10
    assert model.formula == printed["formula"] == dlinear(*given, "--formula-only").out.strip()
    assert printed["columns"]["recovered"]["flag"] == "leak"
    assert "exists" in dlinear(*given, "--report", "loans.html").err


@pytest.mark.parametrize("word", ["`a b` + $(c) 'd'", "g in ['a', 'b'] * ~x", "a\n\x1b'\\é!"])
def test_a_shell_reads_back_each_word(word):
    assert shell_word(word).isprintable()
    assert subprocess.check_output(["bash", "-c", f"printf %s {shell_word(word)}"]) == word.encode()


@pytest.mark.parametrize("weight", [0.0, np.nan])
def test_rows_without_weight_are_told_from_no_rows(weight, monkeypatch):
    thirds = [slice(0, 2), slice(2, 4), slice(4, 6)]
    monkeypatch.setattr("dlinear.sources.frames.tables.row_ranges", lambda *_: thirds)
    rows = pd.DataFrame({"x": range(6), "w": weight})
    with pytest.raises(dl.DataError, match="weight that is zero or missing"):
        dl.profile(rows, sample_weight="w")
    with pytest.raises(dl.DataError, match="There are no rows"):
        dl.profile(rows[:0], sample_weight="w")
    rows.loc[2:3, "w"] = 1.0
    assert dl.profile(rows, sample_weight="w").n_rows == 2


@pytest.mark.parametrize(("rare", "common"), [("bad", "good"), ("yes", "no"), (False, True)])
def test_the_report_draws_the_rarer_class(rare, common, tmp_path):
    rows = pd.DataFrame({"g": ["a"] * 20 + ["b"] * 20, "y": [rare, common, common, common] * 10})
    dl.profile(rows, "y").save_report(tmp_path / "page.html")
    page = html.unescape((tmp_path / "page.html").read_text())
    assert f"the share of {rare!r}" in page
    assert page.count("<td>25%</td>") == 2
