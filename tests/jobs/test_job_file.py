"""Job files are checked before any work starts, and each mistake is named."""

import subprocess
import sys

import pytest

from dlinear import LogisticRegressionCV
from dlinear.jobs.job_file import read_job
from tests.clusters import MODEL, dlinear, write_job, write_rows

DATA = {"path": "data", "target": "label"}
BY_GROUP = {"kind": "logistic", "features": ["a"], "by": "group"}


def candidate(**keys):
    return {"cross_validate": {"candidates": {"other": keys}}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"modle": {}, "model": None}, "no option 'modle'. Did you mean 'model'?"),
        ({"output": None}, "'output' is required"),
        ({"output": "data/out"}, "would be taken for data"),
        ({"output": "data"}, "would be taken for data"),
        ({"data": DATA | {"path": "out/scores"}}, "where this job's scores go"),
        ({"data": {"path": "data"}}, "[data] The option 'target' is required"),
        ({"data": {"path": "data", "tagret": "label"}}, "[data] There is no option 'tagret'"),
        ({"data": DATA | {"weights": "a"}}, "[data] There is no option 'weights'"),
        ({"data": DATA | {"path": []}}, "[data] path=[] is not valid"),
        ({"data": DATA | {"path": "absent"}}, "No data files match"),
        ({"data": DATA | {"csv": {"date_format": "%d"}}}, "needs a year and a month"),
        ({"data": DATA | {"target": "lable"}}, "Did you mean 'label'?"),
        ({"data": DATA | {"filters": [["a", "~", 1]]}}, "filters cannot be applied"),
        ({"data": DATA | {"csv": {"seperator": ";"}}}, "[data.csv] There is no option 'seperator'"),
        ({"data": DATA | {"csv": {"decimal": "!"}}}, "decimal must be"),
        ({"data": DATA | {"path": "data/", "csv": {"skip": 1}}}, "do not apply to Parquet"),
        ({"split": {"test_size": 1.5}}, "[split] test_size=1.5 is not valid"),
        ({"split": {"key": ["customer"]}}, "no column 'customer'"),
        ({"model": {"features": ["a"]}}, "[model] The option 'kind' is required"),
        ({"model": MODEL | {"kind": "poisson"}}, "[model] kind='poisson' is not valid"),
        ({"model": MODEL | {"alhpa": 1}}, "[model] There is no option 'alhpa'. Did you mean"),
        ({"model": MODEL | {"balance": "smote"}}, "[model] balance='smote' is not valid"),
        ({"model": MODEL | {"features": ["a", "c"]}}, "no column 'c'"),
        ({"score": {"keep": ["ids"]}}, "Did you mean 'id'?"),
        ({"score": {"max_null": 5}}, "[score] max_null=5 is not valid"),
        ({"score": {"max_null": True}}, "[score] max_null=True is not valid"),
        ({"score": {"drift_by": "group"}}, "[score] `drift_by` needs drift = true"),
        ({"score": {"drift": True, "drift_by": "grop"}}, "Did you mean 'group'?"),
        ({"model": BY_GROUP, "score": {"drift": True}}, "[score] `drift` needs a single model"),
        ({"model": BY_GROUP, "residuals": {}}, "[residuals] This section needs a single model"),
        ({"residuals": {"keep": ["ids"]}}, "Did you mean 'id'?"),
        ({"profile": {"target": "y"}}, "[profile] There is no option 'target'"),
        ({"cross_validate": {"cv": 1}}, "[cross_validate] cv=1 is not valid"),
        ({"cross_validate": {"key": "ids"}}, "Did you mean 'id'?"),
        (candidate(alhpa=1), "[cross_validate] The candidate 'other': There is no option 'alhpa'"),
        (candidate(features=["c"]), "The candidate 'other': There is no column 'c'"),
        (candidate(without=["alpha"]), "`without` must list keys of [model]"),
        (candidate(by="group"), "It must be a single model"),
        ({"cross_validate": {"candidates": {"model": {}}}}, "the name of [model] itself"),
        ({"storage_options": "hunter2"}, "storage_options must be a table"),
        ({"data": DATA | {"storage_options": ["hunter2"]}}, "storage_options must be a table"),
        ({"data": DATA | {"path": ["s3://me:hunter2@bucket", ""]}}, "[data] path="),
    ],
)
def test_a_mistake_is_named_before_any_work(tmp_path, sections, message):
    write_rows(tmp_path / "data", n_files=1, file_rows=10)
    job = write_job(tmp_path, "data", **sections)
    before = set(tmp_path.rglob("*"))
    refusal = dlinear("run", job)
    assert refusal.code == 1
    assert message in refusal.err
    assert "hunter2" not in refusal.err
    assert len(refusal.err.splitlines()) == 1
    assert set(tmp_path.rglob("*")) == before


def test_a_file_that_is_absent_or_not_toml(tmp_path):
    assert "Cannot read the job file" in dlinear("run", tmp_path / "job.toml").err
    (tmp_path / "job.toml").write_text('output = "out"\n[data\n')
    assert "line 2" in dlinear("run", tmp_path / "job.toml").err


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_as_editors_save_it(tmp_path, encoding, line_end):
    job = write_job(tmp_path, "data")
    expected = read_job(job).document
    job.write_text(f"# größe\n{job.read_text()}\n", encoding, newline=line_end)
    assert read_job(job).document == expected


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_file_in_another_encoding(tmp_path, encoding):
    job = write_job(tmp_path, "data")
    job.write_text(f"# größe\n{job.read_text()}", encoding)
    assert "Save it as UTF-8" in dlinear("run", job).err


def test_an_error_names_the_keys_of_a_job(tmp_path):
    (tmp_path / "rows.csv").write_text("größe,label\n1,0\n2,1\n", "cp1252")
    assert "csv.encoding" in dlinear("run", write_job(tmp_path, "rows.csv")).err


def test_paths_are_relative_to_the_job_file(tmp_path):
    data = DATA | {"path": ["../a/*.parquet", "/b", "s3://bucket/c"]}
    job = read_job(write_job(tmp_path / "jobs", None, data=data, score={}))
    assert job.data.path == (f"{tmp_path}/a/*.parquet", "/b", "s3://bucket/c")
    assert job.steps["score"].path == job.data.path
    assert str(job.folder) == f"{tmp_path}/jobs/out"


def test_cv_selects_a_search(tmp_path):
    job = read_job(write_job(tmp_path, "data", model=MODEL | {"cv": 3}))
    assert isinstance(job.estimator(), LogisticRegressionCV)


def test_a_section_can_have_its_own_storage_options(tmp_path):
    own, shared = {"secret": "own-secret"}, {"secret": "shared-secret"}
    sections = {"data": DATA | {"storage_options": own}, "score": {"path": "other"}}
    job = read_job(write_job(tmp_path, None, storage_options=shared, **sections))
    assert job.data.storage_options == own
    assert job.steps["score"].storage_options == job.folder.options == shared
    assert "-secret" not in repr([job, job.data, job.steps["score"], job.folder])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("import dlinear.cli.main", {"dask", "pandas", "sklearn"}),
        ("import dlinear.jobs.watching", {"dask", "pandas", "sklearn"}),
        ("import dlinear.jobs.submission", {"matplotlib", "pydantic", "sklearn"}),
    ],
)
def test_what_must_start_quickly_imports_little(statement, unwanted):
    script = f"{statement}; import sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not unwanted & set(modules)
