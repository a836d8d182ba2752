"""Making an estimator from plain values: a model file, a command line or a job file."""

from collections.abc import Mapping
from typing import Any

from dlinear.errors import OptionError
from dlinear.estimators.base import Estimator
from dlinear.estimators.linear import LinearRegression, LinearRegressionCV
from dlinear.estimators.logistic import LogisticRegression, LogisticRegressionCV
from dlinear.fitting.options import LinearOptions, LogisticOptions, Options
from dlinear.results.model_file import read_model
from dlinear.runtime.storage import Path, StorageOptions

_KINDS: dict[str, tuple[type[Options], type[Estimator], type[Estimator]]] = {
    "linear": (LinearOptions, LinearRegression, LinearRegressionCV),
    "logistic": (LogisticOptions, LogisticRegression, LogisticRegressionCV),
}


def make_estimator(kind: str, parameters: Mapping[str, Any]) -> Estimator:
    """With `cv` or `alphas` among the parameters, the estimator searches for its alpha."""
    if kind not in _KINDS:
        raise OptionError(f"kind={kind!r} is not valid: it must be 'linear' or 'logistic'.")
    options_type, plain, searching = _KINDS[kind]
    searches = "cv" in parameters or "alphas" in parameters
    if searches and "alpha" in parameters:
        raise OptionError("Give either alpha, or cv and alphas to search for it, but not both.")
    if kind == "linear":
        for name in parameters.keys() & LogisticOptions.model_fields - Options.model_fields.keys():
            raise OptionError(f"{name} applies to logistic regression only. Leave it out.")
    options = options_type.of(parameters)
    estimator = (searching if searches else plain)(**{n: getattr(options, n) for n in parameters})
    estimator.checked_options()
    return estimator


def load(path: Path, storage_options: StorageOptions = None) -> Any:
    """The fitted estimator that `save` wrote."""
    model = read_model(path, storage_options)
    current: dict[str, Any] = {"missing": model.missing, "unseen": model.unseen}
    if model.classes:
        current["threshold"] = model.classes.threshold
    estimator = make_estimator(model.kind, model.parameters | current)
    estimator.model_ = model
    return estimator
