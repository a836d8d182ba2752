"""Exact linear and logistic regression on Parquet larger than memory, with Dask."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dlinear.errors import ClusterError, ConvergenceWarning, DataError, FitWarning

__version__ = "0.1.0"

if TYPE_CHECKING:
    from dlinear.data.collections import read_arrays, read_parquet
    from dlinear.data.csv import CsvSource
    from dlinear.data.parquet import ParquetSource
    from dlinear.data.resampling import oversample, stratified_split, undersample
    from dlinear.estimators.linear import LinearRegression, LinearRegressionCV
    from dlinear.estimators.loading import load
    from dlinear.estimators.logistic import LogisticRegression, LogisticRegressionCV

# Imported on first use, so that workers and `dlinear --help` never load what they do not need.
_HOMES = {
    "CsvSource": "data.csv",
    "LinearRegression": "estimators.linear",
    "LinearRegressionCV": "estimators.linear",
    "LogisticRegression": "estimators.logistic",
    "LogisticRegressionCV": "estimators.logistic",
    "ParquetSource": "data.parquet",
    "load": "estimators.loading",
    "oversample": "data.resampling",
    "read_arrays": "data.collections",
    "read_parquet": "data.collections",
    "stratified_split": "data.resampling",
    "undersample": "data.resampling",
}

__all__ = [
    "ClusterError",
    "ConvergenceWarning",
    "CsvSource",
    "DataError",
    "FitWarning",
    "LinearRegression",
    "LinearRegressionCV",
    "LogisticRegression",
    "LogisticRegressionCV",
    "ParquetSource",
    "load",
    "oversample",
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
