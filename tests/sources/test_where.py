"""`where` keeps the rows that SQL would, and skips what it safely can."""

import json
import os
import sqlite3
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import dlinear as dl
from dlinear.jobs.job_file import read_job
from dlinear.jobs.runner import run_job
from dlinear.sources.inputs import open_files
from tests.cli.test_cli import run  # noqa: F401
from tests.clusters import write_job
from tests.tables import L, write


def ids(source):
    pieces = open_files(source).pieces(["id"])
    return [i for piece in pieces for rows, _ in piece.read(1000) for i in rows["id"].to_pylist()]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Sorted, so that row groups differ; with nulls, NaN and groups of one value."""
    random, n = np.random.default_rng(0), np.arange(120)
    frame = pd.DataFrame(
        {
            "id": n,
            "key": n // 40,
            "x": np.where(random.random(120) < 0.2, np.nan, n // 25 - 1.0),
            "g": np.where(random.random(120) < 0.2, None, np.array(list("abcd"))[n // 30]),
            "t": pd.Timestamp("2024-01-01") + pd.to_timedelta(n, "h"),
        }
    )
    folder = tmp_path_factory.mktemp("where")
    for key, part in frame.groupby("key"):
        part = part.drop(columns="key")
        columns = {**part, "x": part.x.to_numpy()} if key else part  # NaN, or else null
        write(folder / f"key={key}", columns, row_group_size=10)
    return folder, frame


def random_condition(random, depth):
    if depth:
        left, right = (random_condition(random, depth - 1) for _ in range(2))
        return f"{random.choice(['', 'not '])}({left} {random.choice(['and', 'or'])} {right})"
    choices = {
        "key": "012",
        "x": ["-1", "0", "1.5", "3"],
        "g": ["'a'", "'c'", "'cc'"],
        "id": ["59"],
    }
    name = random.choice(list(choices))
    a, b = random.choice(list(choices[name]), 2)
    sign = random.choice(["<", "<=", ">", ">=", "==", "!="])
    forms = [
        f"{name} {sign} {a}",
        f"{a} {sign} {name}",
        f"{name} in [{a}, {b}]",
        f"x + key {sign} 2",
    ]
    return random.choice([*forms, f"{name} not in [{a}]"])


@pytest.mark.slow
def test_random_conditions_keep_the_rows_that_sqlite_does(table):
    folder, frame = table
    database, random = sqlite3.connect(":memory:"), np.random.default_rng(1)
    frame.drop(columns="t").to_sql("rows", database)
    for depth in [0, 1, 2] * 25:
        where = random_condition(random, depth)
        query = f"select id from rows where {where.replace('[', '(').replace(']', ')')}"
        expected = [row[0] for row in database.execute(query)]
        assert ids(dl.ParquetSource(folder, where=where)) == expected, where
    database.close()


@pytest.mark.parametrize(
    ("where", "n_groups"),
    [
        ("key + 1 == 2", 4),
        ("key == 0 or id >= 110", 5),
        ("not (id < 100 or key == 1)", 2),
        ("g in ['a', 'z']", 3),
        ("'2024-01-02' <= t < '2024-01-02 07:00'", 2),
        ("sqrt(id) < 2", 12),
    ],
)
def test_files_and_row_groups_are_skipped(table, where, n_groups):
    assert len(open_files(dl.ParquetSource(table[0], where=where))._spans) == n_groups


def test_it_combines_with_filters(table):
    assert ids(dl.ParquetSource(table[0], [("id", ">", 5)], where="id < 8")) == [6, 7]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("id > 0 and keey > 0", r"(?s)Did you mean 'key'\?\n  id > 0 and keey > 0\n {13}\^"),
        ("id", "needs true or false"),
        ("'g' == 'a'", "names no column"),
        ([("id", ">", 1)], "must be text"),
    ],
)
def test_mistakes_are_refused_on_opening(table, where, message):
    with pytest.raises(ValueError, match=message):
        open_files(dl.ParquetSource(table[0], where=where))


TEXT = "x,y,state\n0,1,01\n1,3,01\n9,,1\n2,2,01\n3,6,01\n"


def test_every_command_takes_it(run, tmp_path):  # noqa: F811
    (tmp_path / "l.csv").write_text(TEXT)
    where = "--where", "state == '01'"
    fitted = run("fit linear l.csv --target y --features x --out m.json --json", *where)
    assert fitted.estimates == pytest.approx([0.9, 1.4])
    assert run("evaluate m.json l.csv --json --separator ,", *where).json["n_rows"] == 4
    assert "Wrote 2 rows" in run("predict m.json l.csv --out scored --where", "x > 2").err
    assert "Wrote 4 rows" in run("convert l.csv converted", *where).err
    assert pd.read_parquet("converted").y.tolist() == L.y.tolist()
    assert "--where has a mistake" in run("predict m.json l.csv --out z --where", "x >").err


def test_a_job_takes_it(tmp_path, monkeypatch):
    monkeypatch.setattr("dlinear.evaluation.report.data_url", lambda figure: "")
    (path := tmp_path / "l.csv").write_text(TEXT)
    data = {"path": str(path), "target": "y", "where": "x < 9"}
    model = {"kind": "linear", "features": ["x"]}
    job = write_job(tmp_path, path, data=data, model=model, split=None, score={"where": "x == 9"})
    assert run_job(read_job(job)).state == "done"
    assert json.loads((tmp_path / "out" / "model.json").read_text())["fit"]["n_rows"] == 4
    assert pd.read_parquet(tmp_path / "out" / "scores").prediction.tolist() == [pytest.approx(13.5)]


@pytest.mark.slow
def test_a_stamp_is_the_same_in_every_process(tmp_path):
    """Otherwise `reuse` would find nothing. Each hash seed orders a set of names differently."""
    write(tmp_path / "a=01" / "b=01" / "c=01" / "d=01", {"x": [1.0]})
    where = "a == '01' and b == '01' and c == '01' and d == '01' and x > 0"
    script = (
        "from dlinear.sources.parquet.table import ParquetSource, ParquetTable;"
        f"table = ParquetTable(ParquetSource({str(tmp_path)!r}, where={where!r}));"
        "print(table.stamped(True).pieces(['x'])[0].stamp)"
    )
    command = [sys.executable, "-c", script]
    stamps = [
        subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": s}) for s in "12"
    ]
    assert stamps[0] == stamps[1] != b"None\n"
