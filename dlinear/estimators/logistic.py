"""Logistic regression, as scikit-learn estimators."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from dlinear.errors import OptionError
from dlinear.estimators.base import Estimator, Searching
from dlinear.estimators.parameters import Classification, GivenAlpha
from dlinear.fitting.options import LogisticOptions
from dlinear.results.model import Classes, Model
from dlinear.stats.arrays import Floats


class _Logistic(ClassifierMixin, Classification, Estimator):
    options_type = LogisticOptions
    _is_clone = False

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        # cross_val_predict fits clones on labels recoded as 0 and 1, where the label 1 of (1, 2)
        # has become the other class. Nothing tells those codes from labels.
        may_be_codes = self._is_clone and isinstance(y, np.ndarray) and y.dtype.kind == "i"
        if may_be_codes and self.prevalence and self.positive == 1 and y.min(initial=1) == 0:
            raise OptionError(
                "positive=1 is ambiguous beside `prevalence` here, since scikit-learn may have "
                "recoded the labels as 0 and 1. Leave `positive` out, and give as `prevalence` the "
                "share of the last class in sorted order."
            )
        return super().fit(X, y, sample_weight)

    def __sklearn_clone__(self) -> Self:
        clone = super().__sklearn_clone__()
        clone._is_clone = True
        return clone

    @property
    def coef_(self) -> Floats:
        """(1, terms) for the positive class of two; otherwise (classes, terms)."""
        return self._fitted.coefficients[1:].T

    @property
    def intercept_(self) -> Floats:
        return self._fitted.coefficients[0]

    @property
    def classes_(self) -> np.ndarray:
        return np.array(self._classes().labels)

    @property
    def threshold_(self) -> float | None:
        """The probability above which a row is positive. It can be set, and needs no refit."""
        return self._classes(self.threshold).threshold_value

    @threshold_.setter
    def threshold_(self, value: float | str) -> None:
        self._classes(value)
        self.threshold = value

    def predict_proba(self, X: Any) -> Any:
        """Probabilities in the real population, with a column for each of `classes_`."""
        return self._predict(X, "probabilities")

    def decision_function(self, X: Any) -> Any:
        """The log odds of `classes_[1]`; with more than two, a predictor for each."""
        return self._predict(X, "decision")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy. For rare classes, `evaluate` says far more from the same arguments."""
        return self._score("accuracy", X, y, sample_weight)

    def _model(self) -> Model:
        return super()._model().model_copy(update={"classes": self._classes(self.threshold)})

    def _classes(self, threshold: float | str | None = None) -> Classes:
        classes = self._fitted.classes
        assert classes
        if threshold is None:
            return classes
        threshold = LogisticOptions.of({"threshold": threshold}).threshold
        if threshold not in classes.cutoffs:
            if classes.positive is None:
                raise OptionError(f"threshold={threshold!r} applies to two classes only.")
            if isinstance(threshold, str):
                raise OptionError(
                    f"threshold={threshold!r} is tuned in training. Fit again, or take a number "
                    "from evaluate(...).threshold_for(...)."
                )
        return classes.model_copy(update={"threshold": threshold})


@dataclass(kw_only=True, eq=False, repr=False)
class LogisticRegression(GivenAlpha, _Logistic):
    """Maximum likelihood for two classes or more, in as few passes over the data as possible.

    Parameters
    ----------
    solver
        "auto" is "newton" from a start fitted on a sample, or "lbfgs" where there are too many
        levels for a Hessian. "gradient_descent" also serves.
    tol, max_iter
        The error that may remain in a term's effect on the log odds; and the most steps.
    cov_type
        Standard errors: "classical", "HC0" or "HC1". "auto" is classical wherever that is valid.
    positive
        The class that coefficients, threshold and metrics speak of. None is the last in order.
    balance, balance_ratio
        "undersample", "oversample" or "weights", until the smallest class is `balance_ratio`
        times the largest. Probabilities are corrected back to the real population.
    prevalence
        The true share of positives, for data that was resampled before it got here.
    threshold
        A probability; "prior", the share of positives; or "f1" or "youden", tuned in training.
        "auto" is 0.5, or the point where a rebalanced model would say 0.5.

    The others are those of `LinearRegression`.

    Examples
    --------
    >>> model = dl.LogisticRegression(features=["hour", "carrier"], threshold="prior")
    >>> print(model.fit("train/", "late").evaluate("test/", "late"))
    """


@dataclass(kw_only=True, eq=False, repr=False)
class LogisticRegressionCV(Searching, _Logistic):
    """`LogisticRegression` with alpha chosen by cross-validation. Folds and alphas share passes.

    Parameters
    ----------
    alphas
        The values to try, or how many. None is an automatic grid of 20.
    cv
        The number of folds, which are stratified. Held-out rows are never rebalanced.

    The others are those of `LogisticRegression`.

    Examples
    --------
    >>> dl.LogisticRegressionCV(alphas=[0.01, 0.001]).fit("train/", "late").path_
    """
