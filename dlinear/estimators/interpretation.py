"""The methods of an estimator that interpret its coefficients: tests, effects and explanations."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dlinear.docstrings import documented
from dlinear.errors import OptionError
from dlinear.estimators.fitted import FittedModel
from dlinear.estimators.predictor import as_list
from dlinear.evaluation.weights import log_weighting, weights_for
from dlinear.model.combinations import DEFAULT_LEVEL, lacks_error, stored_covariance
from dlinear.model.hypotheses import Hypotheses, WaldTest
from dlinear.model.scoring.prediction import predict_frame
from dlinear.model.summary import Summary

if TYPE_CHECKING:
    import dask.dataframe as dd
    from matplotlib.figure import Figure


class InterpretedModel(FittedModel):
    """A fitted model that gives its summary, tests, marginal effects, curves and contributions."""

    def summary(self, level: float = DEFAULT_LEVEL) -> Summary:
        """Summarise the estimates, their uncertainty and how the fit went.

        Parameters
        ----------
        level : float, default=0.95
            The coverage of the intervals, between 0 and 1.

        Returns
        -------
        Summary
            It prints as text and shows as HTML. Its `table` is a DataFrame.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 3, 5, 6]})
        >>> dl.LinearRegression().fit(rows, "y").summary().table.round(3)
                   estimate  std_error  statistic  p_value  ci_low  ci_high
        term
        Intercept       0.5      0.387      1.291    0.326  -1.166    2.166
        x               1.4      0.141      9.899    0.010   0.792    2.008
        """
        return Summary(self._model(), level)

    def cov_params(self) -> pd.DataFrame:
        """Give the covariance matrix of the estimates.

        Returns
        -------
        pandas.DataFrame
            Its rows and columns are named like the rows of the summary's table. A term that has no
            standard error has NaN in its row and column. Past 4,000 levels, the category that has
            the most is left out.

        Raises
        ------
        ValueError
            If the model has no standard errors, as under a penalty.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 3, 5, 6]})
        >>> dl.LinearRegression().fit(rows, "y").cov_params()
        term       Intercept     x
        term
        Intercept       0.15 -0.05
        x              -0.05  0.02
        """
        model = self._model().covered()
        covariance, lacks = stored_covariance(model), lacks_error(model)
        matrix = covariance.matrix()
        matrix[lacks] = matrix[:, lacks] = np.nan
        is_listed = (np.arange(len(matrix)) % len(covariance.centre) > 0) | model.fit_intercept
        index = Summary(model).table.index
        return pd.DataFrame(matrix[np.ix_(is_listed, is_listed)], index, index)

    def wald_test(self, hypothesis: str) -> WaldTest:
        """Test linear restrictions on the estimates, all together.

        Parameters
        ----------
        hypothesis : str
            Linear equations in the terms, separated by commas. Write terms as the summary does. A
            name by itself is tested against zero, and a feature's name stands for all its terms.

        Returns
        -------
        WaldTest
            It has the `statistic`, its `p_value` and the degrees of freedom.

        Raises
        ------
        ValueError
            If the hypothesis is not linear, or names a term that has no standard error.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": range(6), "shop": list("abcabc"), "y": [1, 4, 9, 5, 7, 11]})
        >>> model = dl.LinearRegression().fit(rows, "y")
        >>> print(model.wald_test("shop"))
        F(2, 2) = 20.619, p-value 0.0463
        >>> print(model.wald_test("2 * shop[b] = shop[c], x = 1"))
        F(2, 2) = 1.33333, p-value 0.429
        """
        if not isinstance(hypothesis, str):
            raise OptionError("The hypothesis must be text, such as 'a = b, c = 0'.")
        return Hypotheses(self._model()).test(hypothesis)

    @documented()
    def margins(
        self, X: Any, columns: Sequence[str] | None = None, sample_weight: str | None = None
    ) -> pd.DataFrame:
        """Compute the average marginal effect of each raw column on the prediction, in one pass.

        A number's effect is the mean slope, through every transform and interaction that it enters.
        A level's is the mean change when all rows move to it from the baseline. For a classifier,
        the effects are on the probability. They are averaged over the rows of `X`.

        Parameters
        ----------
        columns : sequence of str, default=None
            The raw columns whose effects are wanted, each with at most 500 levels. None is all but
            the absorbed ones.
        sample_weight : str, default=None
            The name of a column of weights for the average. None takes the column that the model
            was fitted with, if `X` has it, and says so on standard error. ``""`` weights all rows
            alike.

        Returns
        -------
        pandas.DataFrame
            A row for each effect, and with more than two classes for each class. The columns are
            those of the summary's table, with standard errors by the delta method.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": [1, 2, 3, 4, 5, 6], "late": [0, 0, 1, 0, 1, 1]})
        >>> dl.LogisticRegression().fit(rows, "late").margins(rows).round(3)
              estimate  std_error  statistic  p_value  ci_low  ci_high
        term
        x        0.159      0.022      7.142      0.0   0.115    0.202
        """
        from dlinear.model.margins import margins

        if not isinstance(sample_weight, str | None):
            raise OptionError("`sample_weight` must be the name of a column here.")
        chosen = None if columns is None else as_list(columns)
        model, source = self._model(), self._open(X)
        weight = weights_for(model, source.schema, sample_weight)
        if sample_weight is None:
            log_weighting(model, weight)
        return margins(model, source, chosen, weight)

    def curve(self, column: str, at: Any = None) -> pd.DataFrame:
        """Give a raw column's effect on the linear predictor, in the column's own units.

        It is summed over all the features that use the column. A number's effect is measured from
        its training mean. A level's is measured from the reference level, or from zero if there is
        none, as under a penalty. In an interaction, the other variables are held at their training
        mean or their baseline level. It reads no data.

        Parameters
        ----------
        column : str
            A raw column that some feature uses: ``"age"``, and not ``"ns(age, df=4)"``.
        at : array-like, default=None
            Raw values of the column. None is its levels, or a grid over its training range. A
            column that enters only through bins, or one part of a date, is then given by those.

        Returns
        -------
        pandas.DataFrame
            `effect`, `std_error`, and the 95% interval `ci_low`, `ci_high`, which are NaN without
            standard errors. Under a log or logit link, `ratio` is the exponential of the effect.
            The index is the column's values, after the class if there are more than two.
            ``attrs["base"]`` is the value at which the effect is zero, or None. For a column that
            enters only as ``log(x)``, it is the geometric mean, and likewise for other transforms.

        Raises
        ------
        ValueError
            If `at` is None and the column's range does not follow from what the model stores, as
            for ``abs(x)`` alone.

        Examples
        --------
        >>> rows = pd.DataFrame({"age": [20, 30, 40, 50, 60], "cost": [9, 5, 4, 4, 8]})
        >>> model = dl.LinearRegression(formula="cost ~ age + I(age ** 2)").fit(rows)
        >>> model.curve("age", at=[20, 40, 60]).round(2)
             effect  std_error  ci_low  ci_high
        age
        20     5.46       0.59     2.9     8.01
        40     0.00       0.00     0.0     0.00
        60     4.26       0.59     1.7     6.81
        """
        from dlinear.model.curves import Curves

        return Curves(self._model()).of_column(column, at)

    def plot_curves(self) -> "Figure":
        """Plot each column's `curve`, with its 95% interval.

        It draws the first 36, and of a column's levels the 25 with the most rows. A variable that
        no column's curve can show, such as ``abs(x)`` or ``isnull(x)``, is drawn in its own units.

        Returns
        -------
        matplotlib.figure.Figure
            A figure that a notebook shows, and that `savefig` writes to a file.

        Raises
        ------
        ValueError
            If there is nothing to draw, as for a model without features.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": range(6), "shop": list("abcabc"), "y": [1, 4, 9, 5, 7, 11]})
        >>> figure = dl.LinearRegression().fit(rows, "y").plot_curves()
        """
        from dlinear.model.plots import plot_effects

        return plot_effects(self._model())

    @documented()
    def explain(self, X: Any, keep: Sequence[str] = ()) -> "dd.DataFrame":
        """Split each row's linear predictor into the contributions of the features.

        A contribution is measured from its mean in training. The linear predictor is the prediction
        of a linear model, and the log odds of a logistic one.

        Returns
        -------
        dask.dataframe.DataFrame
            The kept columns, and then those that sum to the linear predictor: `baseline`, one for
            each feature, and `offset` if the model has an offset or an exposure. With more than two
            classes, each class has its own, named like ``"late: baseline"``.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": range(6), "shop": list("abcabc"), "y": [1, 4, 9, 5, 7, 11]})
        >>> dl.LinearRegression().fit(rows, "y").explain(rows[:3], keep=["y"]).compute().round(2)
           y  baseline    x  shop
        0  1      6.17 -2.5 -2.17
        1  4      6.17 -1.5 -0.67
        2  9      6.17 -0.5  2.83
        """
        return predict_frame(self._open(X, keep), self._model().explainer(), as_list(keep))
