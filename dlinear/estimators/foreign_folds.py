"""Refusing scikit-learn's own cross-validation of a Dask DataFrame, with the remedy."""

import inspect

from dlinear.errors import DataError
from dlinear.runtime.dask_internals import is_dask_frame


def refuse_folds_of_dask_frames() -> None:
    """Called when an estimator is cloned.

    scikit-learn clones it, and then fails with an AttributeError as it takes a fold's rows. The
    estimator is never shown the data, so that can only be found among the callers' arguments.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        is_splitting = frame.f_globals.get("__name__", "").startswith("sklearn.model_selection.")
        if is_splitting and is_dask_frame(frame.f_locals.get("X")):
            raise DataError(
                "scikit-learn cannot cut a Dask DataFrame into folds. Use "
                "dl.cross_validate(estimator, X, y), which also takes a dict of estimators to "
                "compare, or a path."
            )
