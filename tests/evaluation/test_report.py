import base64
import json
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import dlinear as dl
from dlinear.errors import FitWarning, OptionError
from dlinear.jobs.job_file import read_job
from dlinear.jobs.runner import run_job
from tests.cli.test_cli import run  # noqa: F401
from tests.clusters import write_job
from tests.tables import mixed, write


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "target"),
    [
        (dl.LinearRegression(), "y"),
        (dl.LinearRegressionCV(alphas=3), "y"),
        (dl.LogisticRegression(), "label"),
        (dl.LogisticRegression(), "kind"),
    ],
)
def test_names_stay_text_in_every_page_picture_and_terminal(model, target, tmp_path):
    script, maths, escape = "<script>alert(1)</script>", r"$\bad{$ 价", "\x1b[31m[red]"
    data = mixed(300)
    labels = data[target] if target == "y" else np.array([script, maths, escape])[data[target]]
    data = pd.DataFrame({script: data["a"], maths: data["g"] + escape, "<i>y": labels})
    evaluation, summary = model.fit(data, "<i>y").evaluate(data, "<i>y", by=maths), model.summary()
    evaluation.save_report(tmp_path / "report.html")
    report = Page((tmp_path / "report.html").read_text())
    for page in (report, Page(summary._repr_html_() + evaluation._repr_html_())):
        assert page.tags.isdisjoint({"script", "i", "link"})
        assert script in page.text
    assert "\x1b" not in f"{summary}{evaluation}{report.text}"

    assert all(source.startswith("data:image/svg+xml;base64,") for source in report.sources)
    pictures = [ElementTree.fromstring(base64.b64decode(s.split(",")[1])) for s in report.sources]
    drawn = "".join(pictures[-1].itertext())
    assert script in drawn or target == "kind"
    assert r"$\bad{$" in drawn
    with pytest.raises(FileExistsError):
        evaluation.save_report(tmp_path / "report.html")


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr("dlinear.evaluation.report.data_url", lambda figure: "")


def text_of(path):
    return " ".join(re.sub("<[^>]*>", " ", Path(path).read_text()).split())


def test_a_report_says_what_was_fitted_on_which_rows(tmp_path, no_pictures):
    data = write(tmp_path / "data", mixed(600).assign(id=range(600), one=1))
    train, test = (dl.ParquetSource(data, where=f"id {sign} 400") for sign in ("<", ">="))
    with pytest.warns(FitWarning):
        model = dl.GLM(formula="label ~ ns(b, df=2) + g + one", exposure="w").fit(train)
    before, after = model.evaluate(train), model.evaluate(test, by="kind")
    after.save_report(tmp_path / "r.html", training=before)
    text = text_of(tmp_path / "r.html").replace("&lt;", "<").replace("&gt;", ">")
    for expected in [
        f"Fitted on 400 rows of {data}, where id < 400",
        f"Measured on 200 rows of {data}, where id >= 400",
        f"Fitted by dlinear {dl.__version__}",
        "tol=1e-08",
        f"d2 {before.metrics['d2']:.4g} {after.metrics['d2']:.4g}",
        "kind n rows actual predicted mean deviance",
        "Constant.",
    ]:
        assert expected in text
    other = dl.GLM(formula="label ~ b").fit(train).evaluate(train)
    with pytest.raises(OptionError, match="same model"):
        after.save_report(tmp_path / "other.html", training=other)


def test_a_report_holds_no_credentials(tmp_path, no_pictures):
    url = f"memory://user:hunter2@{tmp_path.name}/data.parquet"
    mixed(50).to_parquet(url)
    source = dl.ParquetSource(url, storage_options={"secret": "hunter3"})
    model = dl.LinearRegression(formula="y ~ a").fit(source)
    model.model_.parameters["reuse"] = "s3://key:hunter4@bucket/summaries"
    model.evaluate(source).save_report(tmp_path / "r.html")
    assert "data.parquet" in (page := (tmp_path / "r.html").read_text())
    assert "hunter" not in page


@pytest.mark.slow
def test_500_terms_leave_twelve_effects_in_view(tmp_path, no_pictures):
    X = np.random.default_rng(0).normal(size=(700, 400))
    data = pd.DataFrame(X).add_prefix("x").assign(g=np.arange(700) % 101, y=X[:, 77] + X[:, 5] / 2)
    model = dl.LinearRegression(categorical=["g"]).fit(data, "y")
    model.evaluate(data, "y").save_report(tmp_path / "r.html")
    in_view, folded = (tmp_path / "r.html").read_text().split("<details>")
    titles = re.findall("<figcaption>(.*)<", in_view)
    assert (titles[:2], len(titles), folded.count("<figure>")) == (["x77", "x5"], 12, 389)


def test_a_model_of_version_1_has_a_report(tmp_path, no_pictures):
    """Its file has no ranges, row counts or covariance."""
    model = dl.load(Path(__file__).parents[1] / "fixtures" / "model-v1" / "linear.json")
    variables = model.model_.terms.variables
    data = pd.DataFrame({v.name: getattr(v, "levels", [1.0])[:1] for v in variables})
    model.evaluate(data, [1.0]).save_report(tmp_path / "r.html")
    assert (tmp_path / "r.html").read_text().count("<figure>") == len(variables)
    assert "of an unrecorded version" in text_of(tmp_path / "r.html")


@pytest.mark.slow
def test_commands_and_jobs_give_segments_and_training_metrics(run, tmp_path, no_pictures):  # noqa: F811
    fit = "fit logistic mixed --target label --features a,b --test-size 0.25"
    fitted = run(f"{fit} --evaluate-by g --report r.html --out m.json --json").json["metrics"]
    assert sum(fitted["segments"]["n_rows"]) == 500
    assert "Did you mean 'kind'" in run(f"{fit} --evaluate-by knd --out new.json").err
    assert not Path("new.json").exists()
    segments = run("evaluate m.json mixed --by g --json").json["segments"]
    expected = dl.load("m.json").evaluate("mixed", "label", by="g").segments
    assert (segments["value"], segments["ks"]) == (list("pqrs"), expected["ks"].tolist())

    sections = {
        "data": {"path": "mixed", "target": "label"},
        "model": {"kind": "logistic", "features": ["a", "b"]},
        "split": {"test_size": 0.25},
    }
    job = read_job(write_job(tmp_path, "", **sections, evaluate={"by": "g"}))
    assert run_job(job).state == "done"
    assert json.loads(Path("out/metrics.json").read_text())["segments"] == fitted["segments"]
    for page in map(text_of, ["r.html", "out/report.html"]):
        assert "metric Training rows Held-out rows n_rows 1,500 500" in page
        assert all(title in page for title in ("Gains and KS", "Calibration", "Segments"))
    overlapping = sections | {"split": None, "test": {"path": "mixed"}}
    run_job(read_job(write_job(tmp_path, "", **overlapping)), overwrite=True)
    assert "Warning: The training and test rows overlap" in text_of("out/report.html")
    with pytest.raises(dl.DataError, match="Did you mean 'kind'"):
        run_job(
            read_job(write_job(tmp_path, "", **sections, evaluate={"by": "knd"})), overwrite=True
        )
