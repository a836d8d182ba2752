"""Exact linear, logistic and generalised linear models on Parquet larger than memory, with Dask.

The estimators are `LinearRegression`, `LogisticRegression` and `GLM`. Each has a twin that chooses
its penalty by cross-validation, such as `LinearRegressionCV`. `fit_by` fits one model for each
group of rows, `compare` puts models side by side, and `load` opens a saved one.
`profile` describes a raw table, and suggests a formula for it.

They take a path, a DataFrame or an array. `ParquetSource`, `CsvSource` and `DeltaSource` add row
filters and options to a path, and `read_parquet` and `read_arrays` give lazy Dask collections.
`cross_validate` compares estimators on rows that they were not fitted to.
`stratified_split`, `undersample` and `oversample` prepare data that has rare classes.

The examples in the docstrings use ``import dlinear as dl`` and ``import pandas as pd``. That of a
method or a property may continue the example of its class.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dlinear.errors import (
    ClusterError,
    ConvergenceWarning,
    DataError,
    FitWarning,
    PredictionWarning,
)
from dlinear.version import __version__ as __version__

if TYPE_CHECKING:
    from dlinear.estimators.by_group.fitting import fit_by
    from dlinear.estimators.by_group.models import load
    from dlinear.estimators.comparing import compare
    from dlinear.estimators.cross_validation import cross_validate
    from dlinear.estimators.glm import GLM, GLMCV
    from dlinear.estimators.linear import LinearRegression, LinearRegressionCV
    from dlinear.estimators.logistic import LogisticRegression, LogisticRegressionCV
    from dlinear.profiling.result import profile
    from dlinear.sources.collections import read_arrays, read_parquet
    from dlinear.sources.csv.options import CsvSource
    from dlinear.sources.lake.tables import DeltaSource
    from dlinear.sources.parquet.table import ParquetSource
    from dlinear.sources.sampling.draws import oversample, stratified_split, undersample

# Imported on first use, so that workers and the help text never load what they do not need.
_HOMES = {
    "CsvSource": "sources.csv.options",
    "DeltaSource": "sources.lake.tables",
    "GLM": "estimators.glm",
    "GLMCV": "estimators.glm",
    "LinearRegression": "estimators.linear",
    "LinearRegressionCV": "estimators.linear",
    "LogisticRegression": "estimators.logistic",
    "LogisticRegressionCV": "estimators.logistic",
    "ParquetSource": "sources.parquet.table",
    "compare": "estimators.comparing",
    "cross_validate": "estimators.cross_validation",
    "fit_by": "estimators.by_group.fitting",
    "load": "estimators.by_group.models",
    "oversample": "sources.sampling.draws",
    "profile": "profiling.result",
    "read_arrays": "sources.collections",
    "read_parquet": "sources.collections",
    "stratified_split": "sources.sampling.draws",
    "undersample": "sources.sampling.draws",
}

__all__ = [
    "GLM",
    "GLMCV",
    "ClusterError",
    "ConvergenceWarning",
    "CsvSource",
    "DataError",
    "DeltaSource",
    "FitWarning",
    "LinearRegression",
    "LinearRegressionCV",
    "LogisticRegression",
    "LogisticRegressionCV",
    "ParquetSource",
    "PredictionWarning",
    "compare",
    "cross_validate",
    "fit_by",
    "load",
    "oversample",
    "profile",
    "read_arrays",
    "read_parquet",
    "stratified_split",
    "undersample",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dlinear' has no attribute {name!r}")
    return getattr(import_module(f"dlinear.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
