"""Spark MLlib, in local mode."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.ml.classification import LogisticRegression
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.regression import LinearRegression
from pyspark.sql import SparkSession

from benchmarks.contestants import Outcome, Stopwatch, named
from benchmarks.workload import Workload

SETTINGS = (
    "local mode with a thread for each worker, in one JVM with an 8 GB heap; normal equations, or "
    "L-BFGS over its own cached blocks; the BLAS that pip's pyspark finds"
)


@contextmanager
def engine(workload: Workload) -> Iterator[None]:
    settings = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "8g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    with (
        SparkSession.builder.master(f"local[{workload.n_workers}]")
        .config(map=settings)
        .getOrCreate()
    ):
        yield


def run(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    features = workload.table.features
    rows = SparkSession.active().read.parquet(*map(str, workload.table.files))
    rows = VectorAssembler(inputCols=features, outputCol="features").transform(rows)
    if workload.family == "linear":
        estimator = LinearRegression(labelCol=workload.target, solver="normal")
    else:
        estimator = LogisticRegression(labelCol=workload.target)
    model = estimator.fit(rows.select("features", workload.target))
    coefficients = named(features, model.intercept, model.coefficients.toArray())
    return Outcome(coefficients, model.summary.totalIterations or None)
