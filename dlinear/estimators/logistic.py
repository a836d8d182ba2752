"""Logistic regression, as scikit-learn estimators."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from dlinear.docstrings import documented
from dlinear.errors import OptionError
from dlinear.estimators.base import Estimator, Searching
from dlinear.estimators.parameters import GivenAlpha, LogisticParameters
from dlinear.estimators.scorecard import Scorecard
from dlinear.fitting.options import LogisticOptions
from dlinear.model.model import Classes, Model
from dlinear.model.scorecard import Scale
from dlinear.sources.inputs import Inputs
from dlinear.stats.arrays import Floats


class _Logistic(ClassifierMixin, LogisticParameters, Estimator):
    _options_type = LogisticOptions
    _is_clone = False

    def _inputs(self, X: Any, y: Any, sample_weight: Any) -> Inputs:
        # cross_val_predict fits clones on labels recoded as 0 and 1. If the labels were 1 and 2,
        # `positive=1` then means the other class, and codes cannot be told from real labels.
        may_be_codes = self._is_clone and isinstance(y, np.ndarray) and y.dtype.kind == "i"
        if may_be_codes and self.prevalence and self.positive == 1 and y.min(initial=1) == 0:
            raise OptionError(
                "positive=1 is ambiguous beside `prevalence` here, since scikit-learn may have "
                "recoded the labels as 0 and 1. Leave `positive` out, and give as `prevalence` the "
                "share of the last class in sorted order."
            )
        return super()._inputs(X, y, sample_weight)

    def __sklearn_clone__(self) -> Self:
        clone = super().__sklearn_clone__()
        clone._is_clone = True
        return clone

    @property
    def coef_(self) -> Floats:
        """ndarray of shape (1, n_terms) or (n_classes, n_terms): The coefficients of `terms_`.

        Two classes have one row, for the log odds of the positive class. They are in the data's
        own units.
        """
        return self._slopes.T

    @property
    def intercept_(self) -> Floats:
        """ndarray of shape (1,) or (n_classes,): The intercept of each row of `coef_`."""
        return self._fitted.coefficients[0]

    @property
    def classes_(self) -> np.ndarray:
        """ndarray of shape (n_classes,): The class labels, in sorted order."""
        return np.array(self._classes().labels)

    @property
    def threshold_(self) -> float | None:
        """float or None: The probability above which a row is predicted to be positive.

        It is None for more than two classes. Assigning a number to it, or a rule that the fit
        computed, changes the predictions without a refit.
        """
        return self._classes(self.threshold).threshold_value

    @threshold_.setter
    def threshold_(self, value: float | str) -> None:
        self._classes(value)
        self.threshold = value

    @documented()
    def predict_proba(self, X: Any) -> Any:
        """Predict the probability of each class.

        They are probabilities in the real population, even after `balance` or with `prevalence`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes), or a Dask collection
            A column for each of `classes_`, with NaN for a row that cannot be scored. It is lazy
            unless `X` is in memory.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": [1, 2, 3, 4, 5, 6], "late": [0, 0, 1, 0, 1, 1]})
        >>> dl.LogisticRegression().fit(rows, "late").predict_proba(rows[:2]).round(2)
        array([[0.95, 0.05],
               [0.86, 0.14]])
        """
        return self._predict(X, "probabilities")

    @documented()
    def decision_function(self, X: Any) -> Any:
        """Compute the linear predictor of each row.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes), or a Dask collection
            For two classes, the log odds of ``classes_[1]`` whichever is `positive`, since
            scikit-learn's scorers rely on that. For more, a column for each class. It is lazy
            unless `X` is in memory.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": [1, 2, 3, 4, 5, 6], "late": [0, 0, 1, 0, 1, 1]})
        >>> dl.LogisticRegression().fit(rows, "late").decision_function(rows[:2]).round(2)
        array([-3.04, -1.82])
        """
        return self._predict(X, "decision")

    @documented(Estimator.evaluate)
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute the accuracy. For rare classes, `evaluate` says far more.

        Rows that cannot be scored are left out, with a warning.

        Returns
        -------
        float
            The weighted share of the rows whose class is predicted rightly.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": [1, 2, 3, 4, 5, 6], "late": [0, 0, 1, 0, 1, 1]})
        >>> round(dl.LogisticRegression().fit(rows, "late").score(rows, "late"), 3)
        0.667
        """
        return self._score("accuracy", X, y, sample_weight)

    def scorecard(self, points: float = 600, odds: float = 50, pdo: float = 20) -> Scorecard:
        """Turn a two-class model of bins and categories into whole points for each bin.

        The features share the intercept equally, so a row's points are just the sum of its bins'.
        That is within half a point a feature of its scaled log odds.

        Parameters
        ----------
        points : float, default=600
            The score of a row whose odds are `odds`.
        odds : float, default=50
            The odds against the positive class that score `points`: 50 is 50 to 1.
        pdo : float, default=20
            How many more points double the odds.

        Returns
        -------
        Scorecard
            Its `table` has the points. Its `predict_frame` and `to_sql` score rows, and name the
            features that cost each the most.

        Raises
        ------
        ValueError
            If the model has more than two classes, an offset, separated terms, or numeric terms
            other than booleans and tests such as ``I(x > 3)``, or if it did not converge.

        Examples
        --------
        >>> rows = pd.DataFrame({"age": range(20, 60, 5), "bad": [1, 0, 1, 0, 0, 1, 0, 0]})
        >>> model = dl.LogisticRegression(formula="bad ~ cut(age, [35])").fit(rows)
        >>> model.scorecard(points=500, odds=1, pdo=20).table
          feature         bin  rows  points
        0     age  (-inf, 35]     4     500
        1     age   (35, inf)     4     532
        """
        return Scorecard(self, Scale(points, odds, pdo))

    def _model(self) -> Model:
        return super()._model().model_copy(update={"classes": self._classes(self.threshold)})

    def _classes(self, threshold: float | str | None = None) -> Classes:
        """The model's classes, with this threshold in place of the fitted one if it is given."""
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


@documented()
@dataclass(kw_only=True, eq=False, repr=False)
class LogisticRegression(GivenAlpha, _Logistic):
    """Logistic regression for two classes or more, on data of any size.

    The fit is by maximum likelihood, and usually takes two or three passes over the data. Its loss
    is the negative log-likelihood. With three to 1,000 classes, the model is multinomial.
    Unlike scikit-learn's, it has no penalty by default, and then has standard errors and tests.

    See Also
    --------
    LogisticRegressionCV : The same model, with `alpha` chosen by cross-validation.
    stratified_split : Held-out rows with the same share of each class.
    fit_by : One model for each group of rows.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> flights = pd.DataFrame({
    ...     "hour": [6, 8, 10, 12, 14, 16, 18, 20],
    ...     "late": [False, False, False, False, True, False, False, True],
    ... })
    >>> model = dl.LogisticRegression(threshold="prior").fit(flights, "late")
    >>> model.coef_.round(3)
    array([[0.341]])
    >>> model.threshold_
    0.25
    >>> model.predict(pd.DataFrame({"hour": [7, 19]}))
    array([False,  True])
    >>> model.evaluate(flights, "late").confusion_matrix
    predicted  False  True
    actual
    False          4      2
    True           1      1
    """


@documented()
@dataclass(kw_only=True, eq=False, repr=False)
class LogisticRegressionCV(Searching, _Logistic):
    """Logistic regression, with `alpha` chosen by cross-validation.

    Each pass over the data advances the fit of every fold and every alpha by one step. Past
    4,000 levels it advances a few alphas at a time, and the penalty must be a ridge.

    See Also
    --------
    LogisticRegression : The same model, for a given `alpha`.

    Examples
    --------
    >>> import numpy as np
    >>> import dlinear as dl
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 3))
    >>> y = X[:, 0] + rng.logistic(size=200) > 0
    >>> model = dl.LogisticRegressionCV(alphas=[10, 1, 0.01]).fit(X, y)
    >>> model.alpha_
    0.01
    """
