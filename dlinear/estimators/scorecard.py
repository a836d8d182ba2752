"""A logistic model as a scorecard, which gives rows whole points and reasons."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from numbers import Integral
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import pandas as pd

from dlinear.docstrings import documented
from dlinear.errors import OptionError
from dlinear.estimators.fitted import FittedModel
from dlinear.estimators.predictor import TablePredictor, as_list
from dlinear.model.rendering import Displayed, Section, Table, number, printable
from dlinear.model.scorecard import Line, Scale, scorecard
from dlinear.model.scoring.points import Points
from dlinear.model.scoring.scorer import Scorer
from dlinear.runtime.storage import Path, StorageOptions
from dlinear.sources.levels import level_name
from dlinear.sources.source import Source

if TYPE_CHECKING:
    import dask.dataframe as dd

_MOST_BINS_SHOWN = 100  # for each feature


@documented()
class Scorecard(Displayed):
    """Whole points for each bin, as a logistic model's `scorecard` returns them.

    A row's points are the sum of its bins' points, and more points mean that the positive class is
    less likely. It prints as text, and shows as HTML in a notebook. It keeps the model as that was
    when it was made, with its `missing` and `unseen` rules.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> loans = pd.DataFrame({
    ...     "age": [25] * 8 + [50] * 14,
    ...     "home": ["rent"] * 3 + ["own"] * 5 + ["rent"] * 5 + ["own"] * 9,
    ...     "bad": [1, 0, 0] + [1, 0, 0, 0, 0] * 2 + [1] + [0] * 8,
    ... })
    >>> model = dl.LogisticRegression(formula="bad ~ cut(age, [30]) + home").fit(loans)
    >>> card = model.scorecard(points=600, odds=4, pdo=20)
    >>> card
    Scorecard of bad
    ...
    """

    def __init__(self, estimator: FittedModel, scale: Scale) -> None:
        self._estimator, self._model, self._scale = copy(estimator), estimator._model(), scale
        self._features, self._lines = scorecard(self._model, scale)

    @property
    def table(self) -> pd.DataFrame:
        """pandas.DataFrame: The `feature`, `bin`, training `rows` and `points` of every bin.

        A feature is named by its raw column if no other is made of that column alone. The bin
        ``<unseen>`` is there if the model scores new levels. `rows` is null for a boolean or a test
        that was fitted with weights or `balance`, unless it was written as ``C(x)``.

        Examples
        --------
        >>> card.table
          feature         bin  rows  points
        0     age  (-inf, 30]     8     300
        1     age   (30, inf)    14     320
        2    home         own    14     300
        3    home        rent     8     280
        """
        return pd.DataFrame(self._lines).astype({"rows": "Int64"})

    @documented()
    def predict_frame(self, X: Any, keep: Sequence[str] = (), reasons: int = 3) -> "dd.DataFrame":
        """Give each row its points, and the features that cost it the most, lazily.

        Parameters
        ----------
        reasons : int, default=3
            How many features to name. A feature costs its best bin's points less the row's. Ties go
            by the model's order of features, and one that costs nothing is not named.

        Returns
        -------
        dask.dataframe.DataFrame
            A row for each row of `X`, with the kept columns, `points`, `reason_1` and so on. They
            are null where a row cannot be scored, and a reason is null where there are no more.

        Examples
        --------
        >>> card.predict_frame(loans[2:4], keep=["home"], reasons=1).compute()
           home  points reason_1
        2  rent     580      age
        3   own     600      age
        """
        return self._predictor(reasons).predict_frame(X, keep)

    @documented(TablePredictor.predict_to_parquet, predict_frame)
    def predict_to_parquet(
        self,
        X: Any,
        path: Path,
        keep: Sequence[str] = (),
        reasons: int = 3,
        *,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
    ) -> int:
        """Stream the columns of `predict_frame` to a folder of Parquet files.

        Returns
        -------
        int
            The number of rows written.

        Examples
        --------
        >>> card.predict_to_parquet(loans, "scored", keep=["age"])
        22
        """
        return self._predictor(reasons).predict_to_parquet(
            X, path, keep, overwrite=overwrite, storage_options=storage_options
        )

    @documented(predict_frame, FittedModel.to_sql)
    def to_sql(
        self,
        table: str | Sequence[str],
        dialect: str = "duckdb",
        keep: Sequence[str] = (),
        reasons: int = 3,
    ) -> str:
        """Export the scorecard as one SQL query over a table of the raw columns.

        Returns
        -------
        str
            A SELECT that gives exactly the columns of `predict_frame`. Where Python would raise an
            error for a row, it gives null.

        Examples
        --------
        >>> print(card.to_sql("bank.loans", "postgres"))
        SELECT ... AS "points", ... FROM "bank"."loans"...
        """
        from dlinear.model.sql.points import point_columns
        from dlinear.model.sql.query import to_sql

        columns = partial(point_columns, self._points(reasons))
        return to_sql(self._model, table, dialect, as_list(keep), columns)

    def to_dict(self) -> dict[str, Any]:
        """Give the scorecard as plain values, which `json.dumps` accepts.

        Returns
        -------
        dict
            The scale as `points`, `odds` and `pdo`, the `positive` class, the rows of `table`, and
            the fit's `warnings`.

        Examples
        --------
        >>> card.to_dict()["table"][0]
        {'feature': 'age', 'bin': '(-inf, 30]', 'rows': 8, 'points': 300}
        """
        return {
            **{name: float(value) for name, value in vars(self._scale).items()},
            "positive": self._positive,
            "table": [line._asdict() for line in self._lines],
            "warnings": list(self._model.fit.warnings),
        }

    @property
    def _positive(self) -> Any:
        classes = self._model.classes
        assert classes
        assert classes.positive is not None
        return classes.labels[classes.positive]

    def _points(self, reasons: int) -> Points:
        if isinstance(reasons, bool) or not isinstance(reasons, Integral) or reasons < 0:
            raise OptionError(f"`reasons` must be a whole number, 0 or more, not {reasons!r}.")
        return Points(self._features, int(reasons))

    def _predictor(self, reasons: int) -> TablePredictor:
        scorer = replace(self._model.scorer(), outputs=self._points(reasons))
        return _WithScorer(self._estimator, scorer)

    def _section(self) -> Section:
        by_feature = groupby(self._lines, attrgetter("feature"))
        shown = [line for _, own in by_feature for line in islice(own, _MOST_BINS_SHOWN)]
        points, odds, pdo = (number(float(value)) for value in vars(self._scale).values())
        notes = [
            f"Odds of {odds} to 1 against {printable(level_name(self._positive))} score {points} "
            f"points, and {pdo} more points double them."
        ]
        if n_hidden := len(self._lines) - len(shown):
            notes.append(f"{n_hidden:,} more bins are in `table`.")
        rows = [
            [printable(feature), printable(label), number(n_rows, undefined=""), str(own)]
            for feature, label, n_rows, own in shown
        ]
        title = f"Scorecard of {printable(self._model.target)}"
        warnings = list(map(printable, self._model.fit.warnings))
        return Section(title, warnings, [Table(Line._fields, rows)], notes)


class _WithScorer(TablePredictor):
    """Reads tables as an estimator does, and scores them in another way."""

    def __init__(self, estimator: TablePredictor, scorer: Scorer) -> None:
        self._estimator, self._own, self._trained_on = estimator, scorer, estimator._trained_on

    def _scorer(self, interval: str | None, level: float, top: int | None) -> Scorer:
        return self._own

    def _open(self, X: Any, keep: Sequence[str] = ()) -> Source:
        return self._estimator._open(X, keep)
