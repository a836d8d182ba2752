"""Linear regression, as scikit-learn estimators."""

from collections.abc import Sequence
from typing import Any

from sklearn.base import RegressorMixin

from dlinear.estimators.base import Estimator, Searching
from dlinear.fitting.options import LinearOptions
from dlinear.stats.arrays import Floats


class _Linear(RegressorMixin, Estimator):
    _options_type = LinearOptions

    @property
    def coef_(self) -> Floats:
        """(terms,), in the data's own units."""
        return self._fitted.coefficients[1:, 0]

    @property
    def intercept_(self) -> float:
        return self._fitted.terms[0].coefficients[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R-squared."""
        return self._score("r2", X, y, sample_weight)


class LinearRegression(_Linear):
    """Least squares, ridge, lasso and elastic net, in one pass over the data.

    Parameters
    ----------
    features
        Column names. None is every column but the target and the weights.
    categorical
        Further columns to treat as categories. Text and dictionary columns always are.
    missing
        For a null or NaN: "error"; "drop" the row, whose prediction is null; or "fill" in the
        training mean or a level of its own. A missing target is never filled.
    unseen
        For a level not met in training: a "null" prediction, an "error", or the "reference".
    alpha, l1_ratio
        The mean loss is penalised by alpha * (l1_ratio * |b|_1 + (1 - l1_ratio) / 2 * |b|_2^2).
    standardize
        Whether the penalty acts on numeric columns scaled by their standard deviation.
    fit_intercept
        Whether there is an intercept. It is never penalised.
    solver
        "auto" is "normal", followed by a "qr" pass only if that is needed for accuracy.
        "lbfgs" and "gradient_descent" take a pass for each step.
    tol, max_iter
        For the iterative solvers: the error that may remain in a term's effect, relative to the
        target's standard deviation; and the most steps.
    random_state
        Seeds every random choice.
    cov_type
        Standard errors: "classical", which is what "auto" gives, or "HC0" or "HC1" for one pass
        more.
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


class LinearRegressionCV(Searching, _Linear):
    """`LinearRegression` with alpha chosen by cross-validation, still in one pass.

    Parameters
    ----------
    alphas
        The values to try, or how many. None is an automatic grid of 100.
    cv
        The number of folds, which are random whatever the order of the rows.

    The others are those of `LinearRegression`.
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
