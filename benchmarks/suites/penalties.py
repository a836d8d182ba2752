"""Smooths and random effects, whose strengths REML chooses."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from shutil import which

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks import r
from benchmarks.contestants import Outcome, Stopwatch
from benchmarks.tables import Shelf, Table, Unavailable
from benchmarks.targets import fits, lead_over, more_passes, worker_peak
from benchmarks.workload import Workload

_SMOOTHED = "hour", "distance", "air_time"
_SMOOTHS = "label ~ s(hour) + s(distance) + s(air_time) + carrier + origin + (1 | dest)"
_SPLINES = f"label ~ {' + '.join(f'ns({x}, df=9)' for x in _SMOOTHED)} + carrier + origin + dest"
_CROSSED = "y ~ service + (1 | s) + (1 | d) + (1 | dept)"
_ENOUGH_SECONDS = 200, 40


def workloads(shelf: Shelf) -> Iterator[Workload]:
    yield Workload(
        "smooths-flights",
        "Flights, logistic, with three smooths and a random effect",
        shelf["flights"],
        "logistic",
        ("dlinear", "one_fit", "mgcv", "superglm"),
        targets=(lead_over("mgcv", 5), lead_over("superglm", 2), more_passes(2), worker_peak(600)),
        runs={
            "dlinear": partial(_with_dlinear, _SMOOTHS),
            "one_fit": partial(_with_dlinear, _SPLINES),
            "mgcv": _with_bam,
            "superglm": _with_superglm,
        },
        in_turns=True,
        enough_seconds=_ENOUGH_SECONDS,
    )
    ratings = Table(shelf["flights"].folder.with_name("insteval"), _write_insteval, ("service",))
    yield Workload(
        "random-insteval",
        "InstEval, three crossed random effects",
        replace(ratings, categorical=("s", "d", "dept")),
        "linear",
        ("dlinear", "lme4"),
        targets=(lead_over("lme4", 4),),
        runs={"dlinear": partial(_with_dlinear, _CROSSED), "lme4": _with_lmer},
        in_turns=True,
        enough_seconds=_ENOUGH_SECONDS,
    )
    for family in ("linear", "logistic"):
        yield Workload(
            f"random-levels-{family}",
            f"A random effect of 100,000 levels, {family}",
            shelf["levels"],
            family,
            ("dlinear", "one_fit"),
            targets=(fits(2),),
            runs={"dlinear": partial(_with_dlinear, "~ x0 + x1 + x2 + (1 | shop)")},
            alpha=1e-6 / shelf.scale,
            in_turns=True,
            enough_seconds=_ENOUGH_SECONDS,
        )


def _with_dlinear(formula: str, workload: Workload, stopwatch: Stopwatch) -> Outcome:
    import dlinear as dl

    kind = dl.LogisticRegression if workload.family == "logistic" else dl.LinearRegression
    model = kind(formula=formula).fit(workload.table.folder, workload.target)
    return Outcome(n_passes=model.n_passes_, converged=model.converged_)


def _with_bam(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    r.send(pq.read_table(workload.table.files, columns=workload.columns))
    smooths = " + ".join(f"s({x}, bs = 'cr')" for x in _SMOOTHED)
    r.run("suppressMessages(library(mgcv))")
    stopwatch.restart()
    (n_steps,) = r.run(
        f"cat(bam(label ~ {smooths} + carrier + origin + s(dest, bs = 're'), binomial(), rows, "
        f"discrete = TRUE, nthreads = {workload.n_workers})$iter)"
    )
    return Outcome(n_passes=int(n_steps))


def _with_superglm(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    from superglm import Categorical, RandomEffect, Spline, SuperGLM

    table = workload.table
    rows = pq.read_table(table.files, columns=workload.columns, read_dictionary=table.categorical)
    features = {name: Spline("cr", k=10, knot_strategy="quantile") for name in _SMOOTHED}
    features |= {"carrier": Categorical(), "origin": Categorical(), "dest": RandomEffect()}
    model = SuperGLM("binomial", selection_penalty=0.0, discrete=True, features=features)
    model.fit_reml(rows.select(table.features).to_pandas(), rows[workload.target].to_numpy())
    return Outcome()


def _with_lmer(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    r.send(pq.read_table(workload.table.files))
    r.run("suppressMessages(library(lme4))")
    stopwatch.restart()
    r.run(f"fit <- lmer({_CROSSED}, rows)")
    return Outcome()


def _write_insteval(folder: Path) -> None:
    """ETH Zurich's ratings of lectures, as lme4 ships them."""
    if not which("R"):
        raise Unavailable("it comes from R's package lme4")
    with r.session():
        lines = r.run("write.csv(lme4::InstEval, row.names = FALSE)")
    rows = pyarrow.csv.read_csv(pa.BufferReader("\n".join(lines).encode()))
    pq.write_table(rows, folder / "ratings.parquet")
