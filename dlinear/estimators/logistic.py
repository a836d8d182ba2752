"""Logistic regression, as scikit-learn estimators."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from dlinear.errors import OptionError
from dlinear.estimators.base import Estimator, Searching
from dlinear.fitting.options import LogisticOptions
from dlinear.results.model import Classes, Model
from dlinear.stats.arrays import Floats


class _Logistic(ClassifierMixin, Estimator):
    _options_type = LogisticOptions
    threshold: float | str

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

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. For rare classes, `evaluate` says far more."""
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


class LogisticRegression(_Logistic):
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
    """

    def __init__(
        self,
        *,
        features: Sequence[str] | None = None,
        categorical: Sequence[str] = (),
        missing: str = "error",
        unseen: str = "null",
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
        standardize: bool = True,
        fit_intercept: bool = True,
        solver: str = "auto",
        tol: float = 1e-8,
        max_iter: int | None = None,
        random_state: int = 0,
        cov_type: str = "auto",
        positive: Any = None,
        balance: str | None = None,
        balance_ratio: float = 1.0,
        prevalence: float | None = None,
        threshold: float | str = "auto",
    ) -> None:
        self.features = features
        self.categorical = categorical
        self.missing = missing
        self.unseen = unseen
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.standardize = standardize
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.cov_type = cov_type
        self.positive = positive
        self.balance = balance
        self.balance_ratio = balance_ratio
        self.prevalence = prevalence
        self.threshold = threshold


class LogisticRegressionCV(Searching, _Logistic):
    """`LogisticRegression` with alpha chosen by cross-validation. Folds and alphas share passes.

    Parameters
    ----------
    alphas
        The values to try, or how many. None is an automatic grid of 20.
    cv
        The number of folds, which are stratified. Held-out rows are never rebalanced.

    The others are those of `LogisticRegression`.
    """

    def __init__(
        self,
        *,
        features: Sequence[str] | None = None,
        categorical: Sequence[str] = (),
        missing: str = "error",
        unseen: str = "null",
        alphas: int | Sequence[float] | None = None,
        cv: int = 5,
        l1_ratio: float = 0.0,
        standardize: bool = True,
        fit_intercept: bool = True,
        solver: str = "auto",
        tol: float = 1e-8,
        max_iter: int | None = None,
        random_state: int = 0,
        cov_type: str = "auto",
        positive: Any = None,
        balance: str | None = None,
        balance_ratio: float = 1.0,
        prevalence: float | None = None,
        threshold: float | str = "auto",
    ) -> None:
        self.features = features
        self.categorical = categorical
        self.missing = missing
        self.unseen = unseen
        self.alphas = alphas
        self.cv = cv
        self.l1_ratio = l1_ratio
        self.standardize = standardize
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.cov_type = cov_type
        self.positive = positive
        self.balance = balance
        self.balance_ratio = balance_ratio
        self.prevalence = prevalence
        self.threshold = threshold
