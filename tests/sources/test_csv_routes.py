"""Many CSV files are one table, and each option holds in Python, in a command and in a job."""

import gzip
import json
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import fsspec
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from tests.clusters import dlinear

PARTS = {
    "part-0.csv": b"x,y\n",
    "part-1.csv": b"",
    "part-2.csv": b"x,y\n0,1\n1,3\n",
    "part-10.csv.gz": gzip.compress(b"y,x\n6,2.5\n9,4\n"),
    "_SUCCESS": b"",
    ".part-2.csv.crc": b"crc",
}
ROWS = {"x": [0, 1, 2.5, 4], "y": [1, 3, 6, 9]}
LISTED = ["export.csv/part-2.csv", "export.csv/part-10.csv.gz"]


def write(files, folder="export.csv"):
    for name, content in files.items():
        with fsspec.open(f"{folder}/{name}", "wb") as file:
            file.write(content)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows_of(data):
    return dl.read_parquet(data).compute().to_dict("list")


def fit_as_a_job(paths, formula, **options):
    keys = "".join(f"{key} = {json.dumps(value)}\n" for key, value in options.items())
    Path("job.toml").write_text(
        f'output = "job"\n[model]\nkind = "linear"\nformula = "{formula}"\n'
        f"[data]\npath = {json.dumps(paths)}\n" + (keys and f"[data.csv]\n{keys}")
    )
    outcome = dlinear("run", "job.toml")
    assert outcome.code == 0, outcome.err
    return dl.load("job/model.json")


@pytest.mark.slow
@pytest.mark.parametrize("paths", [["export.csv"], ["export.csv/part-*"], LISTED])
def test_files_are_one_table(paths):
    write(PARTS)
    assert rows_of(paths) == rows_of(dl.CsvSource(paths)) == ROWS
    assert dlinear("convert", *paths, "out").code == 0
    assert pd.read_parquet("out").to_dict("list") == ROWS
    assert_allclose(fit_as_a_job(paths, "y ~ x").coef_, [2])


def test_a_folder_in_a_store_is_read_again_when_it_grows():
    write(PARTS, folder := "memory://csv-parts")
    assert rows_of(folder) == ROWS
    write({"part-11.csv": b"x,y\n5,11\n"}, folder)
    assert rows_of(folder)["y"] == [*ROWS["y"], 11]
    fsspec.filesystem("memory").rm(folder, recursive=True)


def test_a_signed_url_is_one_file():
    pytest.importorskip("aiohttp")
    write(PARTS)
    with ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            rows = rows_of(f"http://127.0.0.1:{server.server_port}/{LISTED[1]}?signature=1")
        finally:
            server.shutdown()
    assert rows == {"y": [6, 9], "x": [2.5, 4]}


def test_hive_keys_are_columns():
    write({"year=2023/c=NA/0.csv": b"y\n1\n", "year=2024/c=a%2Fb/0.csv": b"y\n2\n3\n"})
    expected = {"y": [1, 2, 3], "year": [2023, 2024, 2024], "c": ["NA", "a/b", "a/b"]}
    assert rows_of("export.csv") == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"x,z\n1,2\n", r"part-0\.csv and .*part-3\.csv has a column 'y'"),
        (b"1,2\n", r"part-3\.csv: line 1 .*`column_names`"),
        (b"x,y\n1,2\n3,4\n5\n", r"part-3\.csv: line 4"),
        (b"x,y\n1,9\n2,8\n3,7\n4,6\n10,30\n", r"part-3\.csv: the last row"),
    ],
)
def test_the_file_at_fault_is_named(content, cause):
    write(PARTS | {"part-3.csv": content})
    with pytest.raises(dl.DataError, match=cause):
        rows_of("export.csv")


def test_a_table_is_not_converted_into_its_own_folder():
    write(PARTS)
    assert "would be taken for data" in dlinear("convert", "export.csv", "export.csv/out").err


# Each has the slope 2.
OPTIONS = {
    "nulls": ("c,y\nFR,1\nNA,3\nFR,1\n", "y ~ I(c == 'NA')", [""], ["--null", ""]),
    "date_format": (
        "t,y\n3/1/2024,2\n3/2/2024,4\n1/4/2024,8\n",
        "y ~ month(t)",
        "%d/%m/%Y",
        ["--date-format", "%d/%m/%Y"],
    ),
    "time_zone": (
        "t,y\n2024-01-01 01:00+01:00,2\n2024-07-01 02:00+02:00,4\n2024-07-01 04:00+02:00,8\n",
        "y ~ hour(t)",
        "Europe/Paris",
        ["--time-zone", "Europe/Paris"],
    ),
    "column_names": ("1,2\n2,4\n5,10\n", "y ~ x", ["x", "y"], ["--column-names", "x,y"]),
    "keep_totals": ("n,x,y\na,1,2\nb,2,4\nTotal,3,6\n", "y ~ x", True, ["--keep-totals"]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.filterwarnings("ignore::dlinear.errors.FitWarning")
def test_an_option_holds_by_every_route(name):
    text, formula, value, flags = OPTIONS[name]
    Path("a.csv").write_text(text)
    assert (
        dlinear("fit", "linear", "a.csv", "--formula", formula, "--out", "m.json", *flags).code == 0
    )
    in_python = dl.LinearRegression(formula=formula).fit(dl.CsvSource("a.csv", **{name: value}))
    for model in (in_python, dl.load("m.json"), fit_as_a_job("a.csv", formula, **{name: value})):
        assert_allclose(model.coef_, [2])


def test_a_boolean_column_chooses_between_texts_in_where():
    Path("flags.csv").write_text("flag,g,x\ntrue,a,1\nfalse,a,2\ntrue,b,3\nfalse,b,4\n")
    source = dl.CsvSource("flags.csv", where="ifelse(flag, 'a', 'b') == g")
    assert dl.read_parquet(source)["x"].compute().tolist() == [1, 4]


def test_a_source_is_shown_without_its_credentials():
    url = "https://me:hunter2@example.invalid/a.csv?signature=hunter3"
    shown = repr(dl.CsvSource(url, decimal=",", storage_options={"token": "hunter4"}))
    assert "hunter" not in shown
    assert "'https://example.invalid/a.csv'" in shown
    assert "decimal=','" in shown
