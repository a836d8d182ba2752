"""The estimators' parameters. They are stored as given, and `fitting.options` checks them.

Each is described here once, and `docstrings.documented` copies that text to the estimators.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike


@dataclass(kw_only=True, eq=False, repr=False)
class CommonParameters:
    """The parameters of every estimator.

    Parameters
    ----------
    formula : str, default=None
        The terms to make from the raw columns, in place of `features`, such as
        ``"log(fare) ~ ns(distance, df=4) + C(hour(pickup)) * borough"``. Its left side, if it has
        one, takes the place of `y`. The fitted model is applied to raw columns.
    features : sequence of str, default=None
        The columns to use. None is every column but the target and those that have another role,
        such as the weights.
    exclude : str or sequence of str, default=()
        Columns to leave out of the default features, and out of a formula's ``.``.
    categorical : sequence of str, default=()
        Further columns to treat as categories. Text and dictionary columns always are. Without a
        penalty, the first level in sorted order is the reference. With one, every level has a term.
    missing : {"error", "drop", "fill", "indicate"}, default="error"
        What to do about a null or NaN. It can be changed after the fit, with `set_params`.

        - "error" raises a `DataError` that names the column.
        - "drop" skips the row and counts it. Its prediction is null.
        - "fill" uses the training mean of a number, and a level of its own for a category. Each
          expression of a formula, such as ``I(x^2)``, gets its own mean. A row without a target or
          a weight is still dropped.
        - "indicate" is "fill", and each number that has gaps in training also gets the term
          ``isnull(x)``. Only a fit adds those terms.
    unseen : {"auto", "null", "error", "reference"}, default="auto"
        What to predict for a level that was not met in training. It can be changed after the fit,
        with `set_params`.

        - "null" gives a null prediction.
        - "error" raises a `DataError`.
        - "reference" predicts as for the reference level. Under a penalty, where there is none, it
          adds nothing for the level.
        - "auto" adds nothing for a level of a random effect or of a feature that `alpha` shrinks,
          and is otherwise "null".
    l1_ratio : float, default=0.0
        The share of the penalty that is L1, from 0 (ridge) to 1 (the lasso). It needs a penalty,
        and the solvers "qr", "lbfgs" and "gradient_descent" allow only 0.
    penalty_factor : dict of str to float, default=None
        What `alpha` is multiplied by for some features, such as ``{"postcode": 1, "fuel": 0}``. The
        others have 1, and the factors are not rescaled. A raw column's name stands for each feature
        that is made of it alone. A feature with 0 is not penalised, and keeps its reference level.
    standardize : bool, default=True
        Whether the penalty acts on numeric columns divided by their standard deviation. Indicators
        stay 0 or 1. Coefficients are always reported in the data's own units.
    fit_intercept : bool, default=True
        Whether the model has an intercept, which is never penalised. A ``0`` in the formula
        removes it too.
    solver : {"auto", "newton", "lbfgs", "gradient_descent"}, default="auto"
        How the optimum is found. All of them reach the same one.

        - "newton" starts from a fit to a sample, and usually takes two or three passes.
        - "lbfgs" and "gradient_descent" use only gradients, and take a pass for each step.
        - "auto" is "newton". Past 4,000 levels it eliminates the column that has the most, or else
          uses "lbfgs".
    tol : float, default=1e-8
        The error that an iterative solver may leave in a term's effect on the linear predictor.
        For least squares it is relative to the target's standard deviation. It does not depend on
        the units of any column.
    max_iter : int, default=None
        The most steps that an iterative solver may take. None is 100 Newton steps, or 1,000
        gradient steps. A fit that needs more warns with `ConvergenceWarning`.
    random_state : int, default=0
        The seed of every random choice: samples, rebalancing and folds.
    cov_type : {"auto", "classical", "HC0", "HC1", "HC3"}, default="auto"
        The kind of standard errors. A penalised fit has none, and allows only "auto".

        - "classical" assumes that the model is right, its variance included.
        - "HC0" assumes only that the rows are independent, and may take one more pass.
        - "HC1" is "HC0" with the covariance scaled by n / (n - terms).
        - "HC3" is "HC0" with each residual divided by 1 - leverage, which suits few rows. It
          allows at most one absorbed effect.
        - "auto" is "classical" where that is valid. It is "HC0" after oversampling or reweighting
          the classes, and for a Poisson or binomial target that is not whole counts. With
          `cluster`, the errors are clustered.
    reuse : str or path-like, default=None
        A folder or URL in which to keep what a later fit can use. Least squares then reads only the
        files that are new or changed, and a likelihood starts from the last coefficients. The
        result is that of a fresh fit.
    cluster : str or sequence of str, default=()
        One or two columns within whose values the rows may be correlated. Either can be a
        combination, such as ``"state:year"``. The standard errors are then clustered, which may
        take one more pass and allows no penalty. Cross-validation instead keeps each cluster of the
        first column in one fold.
    absorb : str or sequence of str, default=()
        Columns, or combinations such as ``"state:year"``, that get a fixed effect for each level
        but no terms, so that they can have millions of levels. In a formula they follow ``|``.
        Only `LinearRegression`, and a Poisson or quasi-Poisson `GLM` with the log link, can absorb
        effects, and only without a penalty. The effects' values are in `effects_`.
    """

    formula: str | None = None
    features: Sequence[str] | None = None
    exclude: str | Sequence[str] = ()
    categorical: Sequence[str] = ()
    missing: str = "error"
    unseen: str = "auto"
    l1_ratio: float = 0.0
    penalty_factor: Mapping[str, float] | None = None
    standardize: bool = True
    fit_intercept: bool = True
    solver: str = "auto"
    tol: float = 1e-8
    max_iter: int | None = None
    random_state: int = 0
    cov_type: str = "auto"
    reuse: str | PathLike[str] | None = None
    cluster: str | Sequence[str] = ()
    absorb: str | Sequence[str] = ()


@dataclass(kw_only=True, eq=False, repr=False)
class GivenAlpha:
    """The parameter of an estimator that is given its penalty.

    Parameters
    ----------
    alpha : float, default=0.0
        The strength of the penalty, or 0 for none. The fit minimises the weighted mean loss plus
        ``alpha * (l1_ratio * |b|_1 + (1 - l1_ratio) / 2 * |b|_2^2)``, as scikit-learn's
        ``ElasticNet`` and glum do. A penalised fit has no standard errors.
    """

    alpha: float = 0.0


@dataclass(kw_only=True, eq=False, repr=False)
class SearchedAlpha:
    """The parameters of an estimator that chooses its penalty.

    Parameters
    ----------
    alphas : int, float or sequence of float, default=None
        The strengths of the penalty to try. An integer is the size of an automatic grid, and a
        float is a single strength. None is a grid of 100 for least squares, and of 20 otherwise,
        or where least squares has several columns of so many levels that it goes by gradients.
    cv : int, default=5
        The number of folds, from 2 to 1,000. They are random whatever the order of the rows, and
        stratified for a classifier. Held-out rows are never rebalanced.
    """

    alphas: int | float | Sequence[float] | None = None
    cv: int = 5


@dataclass(kw_only=True, eq=False, repr=False)
class LogisticParameters:
    """The parameters of a classifier.

    Parameters
    ----------
    positive : str, number or bool, default=None
        Of two classes, the one that the coefficients, the threshold and the metrics refer to. None
        is the last in sorted order.
    balance : {"undersample", "oversample", "weights"}, default=None
        How to even out the classes in training: by dropping rows of the larger ones, by repeating
        rows of the smaller ones, or by weighting. The intercept and the probabilities are corrected
        back to the real population.
    balance_ratio : float, default=1.0
        Under `balance`, the size that the smallest class is given, as a share of the largest. It
        is above 0, and at most 1.
    prevalence : float, default=None
        The true share of positives, if the data was resampled before it got here. The intercept
        and the probabilities are corrected to it. It needs two classes.
    threshold : float or {"auto", "prior", "f1", "youden"}, default="auto"
        The probability above which a row is predicted to be positive. It can be changed after the
        fit, through `threshold_`. More than two classes allow only "auto" and "prior".

        - "auto" is 0.5. With `balance` or `prevalence`, it is the point at which the rebalanced
          model would say 0.5.
        - "prior" is the share of positives in the population, which suits a rare class.
        - "f1" and "youden" maximise F1 or Youden's J on the training rows. That may take one
          more pass.
    """

    positive: str | float | bool | None = None
    balance: str | None = None
    balance_ratio: float = 1.0
    prevalence: float | None = None
    threshold: float | str = "auto"


@dataclass(kw_only=True, eq=False, repr=False)
class GlmParameters:
    """The parameters of a generalised linear model.

    Parameters
    ----------
    family : str, default="poisson"
        The distribution of the target. Below, m is a row's mean and phi is an estimated dispersion.

        - "poisson", for counts, has the variance m.
        - "quasipoisson" has phi * m: the same estimates, with errors that allow for overdispersion.
        - "negative_binomial", for counts whose spread grows faster, has m + m**2 / theta.
        - "gamma", for amounts above zero, has phi * m**2.
        - "tweedie", for amounts that are often exactly zero, has phi * m**power.
        - "binomial", for a proportion whose weight is the number of trials, has m * (1 - m).
        - "gaussian", for any number, has phi.
    link : {"log", "identity", "inverse", "logit", "probit", "cloglog"}, default=None
        The function from the mean to the linear predictor. None is "logit" for the binomial family,
        "identity" for the Gaussian one, and otherwise "log". Every family allows "log" and
        "identity". Gamma and Gaussian allow "inverse" too, and binomial the last three.
    power : float, default=None
        The exponent of the Tweedie family's variance, strictly between 1 and 2. None is 1.5.
    theta : float, default=None
        The shape of the negative binomial family. None estimates it by maximum likelihood, which
        takes several more passes.
    offset : str, default=None
        A column that is added to the linear predictor as it is. Predictions need it too.
    exposure : str, default=None
        A column, such as the time at risk, whose logarithm is added to the linear predictor.
        Predictions need it too. The link cannot be "identity" or "inverse".
    """

    family: str = "poisson"
    link: str | None = None
    power: float | None = None
    theta: float | None = None
    offset: str | None = None
    exposure: str | None = None
