"""Two places where scikit-learn must be told apart from other callers, since it gives no hook."""

from dlinear.errors import DataError, callers
from dlinear.runtime.dask_internals import is_dask_frame


def refuse_folds_of_dask_frames() -> None:
    """Called when an estimator is cloned.

    scikit-learn clones it, and then fails with an AttributeError as it takes a fold's rows. The
    estimator is never shown the data, so that can only be found among the callers' arguments.
    """
    for module, frame in callers():
        if module.startswith("sklearn.model_selection.") and is_dask_frame(frame.f_locals.get("X")):
            raise DataError(
                "scikit-learn cannot cut a Dask DataFrame into folds. Use "
                "dl.cross_validate(estimator, X, y), which also takes a dict of estimators to "
                "compare, or a path."
            )


def is_selecting_features() -> bool:
    """Whether the caller is one of scikit-learn's feature selectors.

    `SelectFromModel` takes `coef_` to have an entry for each column, which a category lacks. Only
    where there is no `coef_` does it read `feature_importances_`.
    """
    return any(module.startswith("sklearn.feature_selection.") for module, _ in callers())
