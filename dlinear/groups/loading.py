"""Opening a file that holds one model, or one for each group."""

from typing import Any

from dlinear.docstrings import documented
from dlinear.estimators.loading import estimator_of
from dlinear.groups.file import read_model_or_groups
from dlinear.groups.models import GroupModels
from dlinear.results.model import Model
from dlinear.runtime.storage import Path, StorageOptions


@documented()
def load(path: Path, storage_options: StorageOptions = None) -> Any:
    """Open a model file, without running any code from it.

    Parameters
    ----------
    path : str or path-like
        A file or fsspec URL that `save`, ``dlinear fit`` or a job wrote, in this release or
        an earlier one.

    Returns
    -------
    estimator or GroupModels
        A fitted estimator of the class that was saved, or the models of `fit_by`.

    Raises
    ------
    DataError
        If the file is not a model file, is damaged, or has a newer format.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> rows = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 3, 5, 6]})
    >>> dl.LinearRegression(formula="y ~ x").fit(rows).save("line.json")
    >>> dl.load("line.json").coef_
    array([1.4])
    """
    content = read_model_or_groups(path, storage_options)
    if isinstance(content, Model):
        return estimator_of(content)
    estimators = {key: estimator_of(model) for key, model in content.models.items()}
    return GroupModels(content.by, estimators | content.failed, content.n_passes)
