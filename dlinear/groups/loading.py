"""Opening a file that holds one model, or one for each group."""

from typing import Any

from dlinear.estimators.loading import estimator_of
from dlinear.groups.file import FORMAT, groups_of
from dlinear.groups.models import GroupModels
from dlinear.results.model import Model
from dlinear.results.model_file import model_of, read_json
from dlinear.runtime.storage import Path, StorageOptions, redact


def load(path: Path, storage_options: StorageOptions = None) -> Any:
    """Open a model file.

    Parameters
    ----------
    path
        A file or fsspec URL that `save` wrote.
    storage_options
        Passed to fsspec.

    Returns
    -------
    The fitted estimator, or what `fit_by` gave.

    Examples
    --------
    >>> dl.load("late.json").predict_to_parquet("next-week/", "scored/")
    """
    content, name = read_json(path, storage_options), redact(path)
    if content.get("format") != FORMAT:
        return estimator_of(model_of(content, name))
    by, outcomes, n_passes = groups_of(content, name)
    estimators = {
        key: estimator_of(each) if isinstance(each, Model) else each
        for key, each in outcomes.items()
    }
    return GroupModels(by, estimators, n_passes)
