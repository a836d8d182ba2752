"""A drawn model has the same estimates, errors and metrics by every route.

For more draws: DLINEAR_TEST_SEEDS=400 pytest tests/routes
"""

import json
import os

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.estimators.loading import make_estimator
from dlinear.jobs.job_file import Job
from dlinear.jobs.runner import run_job
from dlinear.stats.families import distributions
from dlinear.stats.families.exponential import FAMILIES
from tests.routes.draws import Drawer
from tests.tables import cut, write

USUAL_SEEDS = 21
N_SEEDS = int(os.environ.get("DLINEAR_TEST_SEEDS", USUAL_SEEDS))
TOLERANCE = 1e-7


def in_memory(draw, folder):
    model = make_estimator(draw.kind, draw.options).fit(draw.train, draw.target, draw.weight)
    return model, model.evaluate(draw.test, draw.target).metrics


def streamed(draw, folder):
    model = make_estimator(draw.kind, draw.options).fit(folder / "train", draw.target, draw.weight)
    return model, model.evaluate(folder / "test", draw.target).metrics


def with_reuse(draw, folder):
    """The refit finds one file as it was, one gone and one new."""
    estimator = make_estimator(draw.kind, draw.options | {"reuse": str(folder / "reuse")})
    kept, added = cut(draw.train, [2000])
    growing = write(folder / "growing", kept, draw.others, row_group_size=500)
    estimator.fit(growing, draw.target, draw.weight)
    (growing / "part-1.parquet").unlink()
    added.to_parquet(growing / "part-2.parquet", index=False)
    model = estimator.fit(growing, draw.target, draw.weight)
    return model, model.evaluate(folder / "test", draw.target).metrics


def as_a_group(draw, folder):
    """The other group comes first, and their rows are interleaved."""

    def with_others(name, rows):
        both = pd.concat([draw.others.assign(part="a"), rows.assign(part="b")])
        return write(folder / name, *cut(both.sort_index(kind="stable"), [1100]))

    estimator, train = make_estimator(draw.kind, draw.options), with_others("both", draw.train)
    models = dl.fit_by(estimator, train, draw.target, draw.weight, by="part")
    evaluation = models.evaluate(with_others("both-test", draw.test), draw.target)
    return models["b"], evaluation.segments.loc["b"].to_dict()


def as_a_job(draw, folder):
    data = {"path": "train", "target": draw.target, "sample_weight": draw.weight}
    model = {"kind": draw.kind, **draw.options}
    job = Job.of(
        {"output": "job", "data": data, "test": {"path": "test"}, "model": model}, str(folder)
    )
    attempt = run_job(job)
    assert attempt.state == "done", attempt.error
    return dl.load(folder / "job/model.json"), json.loads((folder / "job/metrics.json").read_text())


def figures(draw, model):
    """By name, all that a fit found."""
    fitted, summary = model.model_, model.summary()
    found = {name: column.to_numpy(float) for name, column in summary.table.iloc[:, :2].items()}
    found |= summary.statistics
    found |= {name: getattr(fitted.fit, name) for name in ("n_rows", "n_dropped", "alpha")}
    found |= {name: getattr(model, name, None) for name in ("threshold_", "theta_")}
    found |= getattr(model, "effects_", {})
    if fitted.search and not draw.has_random_folds:
        found["path"] = model.path_
    return found


def assert_close(found, expected, route):
    for name, value in expected.items():
        ours, theirs = np.array(found[name], float), np.array(value, float)
        assert_allclose(ours, theirs, TOLERANCE, 1e-10, err_msg=f"{name}, {route.__name__}")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(N_SEEDS))
@pytest.mark.filterwarnings("ignore:.*The two-way clustered covariance")
def test_every_route_gives_the_same_model_and_metrics(seed, tmp_path, request, monkeypatch):
    monkeypatch.setattr("dlinear.evaluation.report.report_page", lambda *evaluations: "")
    draw = Drawer(seed).draw()
    print(draw.kind, draw.options, draw.weight)  # shown if the test fails
    model, metrics = in_memory(draw, tmp_path)
    expected = figures(draw, model)
    # Otherwise the routes could agree on having no answer.
    assert model.converged_
    assert np.isfinite(expected["estimate"]).all()
    assert not draw.has_errors or np.isfinite(expected["std_error"][-1])
    assert metrics["n_rows"] > len(draw.test) / 2

    request.getfixturevalue("streaming")
    write(tmp_path / "train", *cut(draw.train, [3, 1500]), row_group_size=500)
    write(tmp_path / "test", *cut(draw.test, [100]), row_group_size=500)
    for route in (streamed, with_reuse, as_a_group, as_a_job):
        other, its_metrics = route(draw, tmp_path)
        assert other.terms_ == model.terms_, route.__name__
        assert_close(figures(draw, other), expected, route)
        assert_close(its_metrics, metrics, route)


def test_the_draws_cover_every_family_and_option():
    draws = [Drawer(seed).draw() for seed in range(USUAL_SEEDS)]
    own = {name for name, kind in FAMILIES.items() if kind.__module__ == distributions.__name__}
    assert {draw.model for draw in draws} == {"linear", "binary", "multinomial", *own}
    assert {name for draw in draws for name in draw.options} >= {
        *("formula", "features", "alpha", "l1_ratio", "cv", "cov_type", "cluster"),
        *("offset", "exposure", "balance", "threshold"),
    }
    assert {draw.options["missing"] for draw in draws} == {"error", "drop", "fill"}
    assert {draw.weight for draw in draws} == {None, "w"}
    assert {draw.has_random_folds for draw in draws if "cv" in draw.options} == {False, True}
    absorbing = {draw.kind for draw in draws if "|" in draw.options.get("formula", "")}
    assert absorbing == {"linear", "glm"}
