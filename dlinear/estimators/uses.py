"""What is done with a fitted model besides predicting: inference, and use outside dlinear."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from dlinear.errors import OptionError
from dlinear.evaluation.weights import tell_weighting, weights_for
from dlinear.results.combinations import lacks_error, stored_covariance
from dlinear.results.comparison import Comparison
from dlinear.results.hypotheses import Hypotheses, WaldTest
from dlinear.results.model import Model
from dlinear.results.summary import Summary
from dlinear.sources.source import Source

if TYPE_CHECKING:
    from dlinear.scoring.one_row import RowScorer

# Kept outside the estimators, so that predicting changes neither attributes nor pickles.
_row_scorers: "WeakKeyDictionary[Uses, tuple[object, tuple, RowScorer]]" = WeakKeyDictionary()


class Uses:
    """Methods of every estimator. They need only the model, so they work on a loaded one."""

    def _model(self) -> Model:
        raise NotImplementedError

    def _open(self, X: Any, keep: Sequence[str] = ()) -> Source:
        raise NotImplementedError

    def cov_params(self) -> pd.DataFrame:
        """The covariance matrix of the estimates, named like the summary's table.

        A term that has no standard error has NaN in its row and column.

        Examples
        --------
        >>> model.cov_params().loc["distance", "hour"]
        """
        model = self._model()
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
        hypothesis
            Equations in the terms, separated by commas. A name by itself is tested against zero,
            and a feature's name stands for all its terms.

        Returns
        -------
        A result with `statistic`, `p_value` and `df`.

        Examples
        --------
        >>> model.wald_test("carrier").p_value
        >>> model.wald_test("carrier[DL] = carrier[UA], 60 * distance = 1")
        """
        if not isinstance(hypothesis, str):
            raise OptionError("The hypothesis must be text, such as 'a = b, c = 0'.")
        return Hypotheses(self._model()).test(hypothesis)

    def margins(
        self, X: Any, columns: Sequence[str] | None = None, sample_weight: str | None = None
    ) -> pd.DataFrame:
        """Average marginal effects of the raw columns on the prediction, from one pass.

        A number's effect is the mean slope, through every term that it enters. A level's is the
        mean change when all rows move to it from the baseline.

        Parameters
        ----------
        X
            The rows to average over.
        columns
            The raw columns whose effects are wanted. None is all.
        sample_weight
            The name of a column of weights for the average. None takes the model's own, if `X` has
            it, and says so on standard error. "" weights all rows alike.

        Returns
        -------
        A DataFrame with the columns of the summary's table.

        Examples
        --------
        >>> model.margins("flights/", columns=["distance", "carrier"])
        """
        from dlinear.results.margins import margins

        if not isinstance(sample_weight, str | None):
            raise OptionError("`sample_weight` must be the name of a column here.")
        chosen = None if columns is None else as_list(columns)
        model, source = self._model(), self._open(X)
        weight = weights_for(model, source.schema, sample_weight)
        if sample_weight is None:
            tell_weighting(model, weight)
        return margins(model, source, chosen, weight)

    def explain(self, X: Any, keep: Sequence[str] = ()) -> Any:
        """Each feature's part of the linear predictor, measured from its mean in training.

        Parameters
        ----------
        X
            The rows to explain.
        keep
            Columns to copy to the output.

        Returns
        -------
        A Dask DataFrame with `baseline`, a column for each feature, and `offset` if there is one.
        They sum to the linear predictor.

        Examples
        --------
        >>> model.explain("new/", keep=["id"]).compute().set_index("id").idxmax(axis=1)
        """
        from dlinear.results.outputs import explaining
        from dlinear.scoring.prediction import predict_frame

        return predict_frame(self._open(X, keep), explaining(self._model()), as_list(keep))

    def predict_one(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Score one row quickly, as a service would.

        Parameters
        ----------
        row
            The raw value of each column. None or NaN is a missing one.

        Returns
        -------
        A dict with the columns of `predict_frame`: `prediction`, and a classifier's probabilities.
        They are None where `predict_frame` has a null.

        Examples
        --------
        >>> model.predict_one({"distance": 1400, "carrier": "UA"})
        """
        fitted = getattr(self, "model_", None)
        rules = tuple([getattr(self, name, None) for name in ("missing", "unseen", "threshold")])
        kept = _row_scorers.get(self)
        if kept is None or kept[0] is not fitted or kept[1] != rules:
            from dlinear.scoring.one_row import RowScorer

            model = self._model()
            kept = _row_scorers[self] = fitted, rules, RowScorer(model.scorer(), model.column_types)
        return kept[2](row)

    def to_sql(
        self, table: str | Sequence[str], dialect: str = "duckdb", keep: Sequence[str] = ()
    ) -> str:
        """One SELECT that gives the columns of `predict_frame` from a table of the raw columns.

        Where Python would raise for a row, the query gives null.

        Parameters
        ----------
        table
            A name such as "trips" or "sales.trips", or a list of its parts. Each part is quoted.
        dialect
            "duckdb", "postgres", "spark", "bigquery" or "snowflake".
        keep
            Columns to copy to the output.

        Examples
        --------
        >>> duckdb.sql(model.to_sql("trips", keep=["id"]))
        """
        from dlinear.sql.query import to_sql

        model = self._model()
        return to_sql(model.scorer(), model.column_types, table, dialect, as_list(keep))


def compare(*models: Uses, names: Sequence[str] | None = None) -> Comparison:
    """Put fitted models side by side.

    Parameters
    ----------
    *models
        Fitted or loaded estimators, of any kinds.
    names
        A heading for each. None numbers them.

    Returns
    -------
    A comparison that prints as text and shows as HTML. Its `table` is a DataFrame.

    Examples
    --------
    >>> print(dl.compare(plain, adjusted, names=["plain", "adjusted"]))
    """
    if not models or not all(isinstance(model, Uses) for model in models):
        raise OptionError("Give fitted estimators, as in compare(a, b). Open a file with load.")
    headings = [f"({k + 1})" for k in range(len(models))] if names is None else map(str, names)
    if len(named := list(dict.fromkeys(headings))) != len(models):
        raise OptionError("`names` must have a different name for each model.")
    return Comparison({name: model._model() for name, model in zip(named, models, strict=True)})


def as_list(columns: Sequence[str]) -> list[str]:
    return [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))
