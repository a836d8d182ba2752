"""Making an estimator from plain values: a model file, a command line or a job file."""

from collections.abc import Mapping
from typing import Any

from dlinear.errors import OptionError
from dlinear.estimators.base import Estimator
from dlinear.estimators.glm import GLM, GLMCV
from dlinear.estimators.linear import LinearRegression, LinearRegressionCV
from dlinear.estimators.logistic import LogisticRegression, LogisticRegressionCV
from dlinear.model.model import Model

# For each kind of model, the estimator that is given alpha and the one that searches for it.
_KINDS: dict[str, tuple[type[Estimator], type[Estimator]]] = {
    "linear": (LinearRegression, LinearRegressionCV),
    "logistic": (LogisticRegression, LogisticRegressionCV),
    "glm": (GLM, GLMCV),
}


def make_estimator(kind: str, parameters: Mapping[str, Any]) -> Estimator:
    """With `cv` or `alphas` among the parameters, the estimator searches for its alpha."""
    if kind not in _KINDS:
        raise OptionError(
            f"kind={kind!r} is not valid: it must be {' or '.join(map(repr, _KINDS))}."
        )
    estimator = _blank(kind, parameters)
    own = estimator.get_params()
    for name in parameters.keys() - own.keys():
        if name == "alpha":
            raise OptionError(
                "Give either `alpha`, or `cv` and `alphas` to search for it, but not both."
            )
        for other, (plain, _) in _KINDS.items():
            if hasattr(plain, name):
                raise OptionError(f"`{name}` applies to {other} regression only. Leave it out.")
    options = estimator._options_type.of(own | dict(parameters))
    return estimator.set_params(**{name: getattr(options, name) for name in parameters})


def estimator_of(model: Model) -> Estimator:
    """The fitted estimator that a model file stands for."""
    parameters = model.parameters | {"missing": model.missing, "unseen": model.unseen}
    if model.classes:
        parameters["threshold"] = model.classes.threshold
    # The parameters are not checked again: a rule may be newer than the file.
    given = {name: tuple(x) if isinstance(x, list) else x for name, x in parameters.items()}
    estimator = _blank(model.kind, given).set_params(**given)
    estimator.model_ = model
    return estimator


def _blank(kind: str, parameters: Mapping[str, Any]) -> Estimator:
    """An estimator of the class that takes these parameters, with its defaults."""
    plain, searching = _KINDS[kind]
    return searching() if "cv" in parameters or "alphas" in parameters else plain()
