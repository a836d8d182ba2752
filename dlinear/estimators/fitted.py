"""What every method of a fitted estimator rests on: its model, and how it opens a table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from dlinear.errors import DataError, OptionError
from dlinear.estimators.parameters import CommonParameters
from dlinear.estimators.predictor import TablePredictor, as_list
from dlinear.evaluation.weights import weights_for
from dlinear.fitting.options import Options
from dlinear.model.combinations import with_interval
from dlinear.model.model import Model
from dlinear.model.scoring.scorer import Scorer
from dlinear.sources.inputs import Inputs, open_inputs, open_source
from dlinear.sources.matrices import as_one_column, by_column, width_of
from dlinear.sources.source import Source

if TYPE_CHECKING:
    from dlinear.model.scoring.one_row import RowScorer

# For each estimator, its scorer for `predict_one`, with the model and the rules that it was made
# from. They are kept here so that predicting changes neither the attributes nor the pickles.
_row_scorers: WeakKeyDictionary[object, tuple[object, tuple, "RowScorer"]] = WeakKeyDictionary()


class FittedModel(TablePredictor, CommonParameters, BaseEstimator):
    """A fitted estimator, which scores tables and single rows, and exports itself as SQL.

    Attributes
    ----------
    model_ : Model
        The immutable record of the fit, with the fields of the model file.
    """

    model_: Model

    def predict_one(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Score a single row, quickly enough for a service.

        The first call prepares the model, and later ones take a fraction of a millisecond. Threads
        may share a model.

        Parameters
        ----------
        row : mapping of str to value
            The raw value of each column that the model needs. None or NaN is a missing value, and
            other keys are ignored. Give dates as ``date``, ``datetime`` or ISO 8601 text.

        Returns
        -------
        dict
            The columns of `predict_frame`: `prediction`, and a classifier's probabilities. They are
            None where `predict_frame` has a null.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": [1, 2, 3, 4, 5, 6], "late": [0, 0, 1, 0, 1, 1]})
        >>> dl.LogisticRegression().fit(rows, "late").predict_one({"x": 5})
        {'prediction': 1, 'probability': 0.86...}
        """
        fitted = getattr(self, "model_", None)
        rules = tuple([getattr(self, name, None) for name in ("missing", "unseen", "threshold")])
        made_for, made_with, scorer = _row_scorers.get(self, (None, None, None))
        if scorer is None or made_for is not fitted or made_with != rules:
            from dlinear.model.scoring.one_row import RowScorer

            model = self._model()
            scorer = RowScorer(model.scorer(), model.column_types)
            _row_scorers[self] = fitted, rules, scorer
        return scorer(row)

    def to_sql(
        self, table: str | Sequence[str], dialect: str = "duckdb", keep: Sequence[str] = ()
    ) -> str:
        """Export the model as one SQL query over a table of the raw columns.

        Parameters
        ----------
        table : str or sequence of str
            A name such as ``"trips"`` or ``"sales.trips"``, or a list of its parts. Each part is
            quoted. Its columns must have the types that they had in training.
        dialect : {"duckdb", "postgres", "spark", "bigquery", "snowflake"}, default="duckdb"
            The engine that will run the query.
        keep : sequence of str, default=()
            Columns of `table` to copy to the output, such as an id.

        Returns
        -------
        str
            A SELECT that gives the columns of `predict_frame`. Where Python would raise an error
            for a row, it gives null.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 3, 5, 6]})
        >>> print(dl.LinearRegression().fit(rows, "y").to_sql("sales.trips", "postgres"))
        SELECT ... FROM "sales"."trips"...
        """
        from dlinear.model.sql.query import to_sql

        return to_sql(self._model(), table, dialect, as_list(keep))

    @property
    def _fitted(self) -> Model:
        check_is_fitted(self, "model_")
        return self.model_

    def _model(self) -> Model:
        """The fitted model, with the current values of the parameters that need no refit."""
        fitted, options = self._fitted, Options.of({"missing": self.missing, "unseen": self.unseen})
        is_new = options.missing == "indicate" and fitted.parameters.get("missing") != "indicate"
        if is_new and (fitted.fit.n_filled or fitted.fit.n_dropped):
            raise OptionError(
                'missing="indicate" adds terms, which only a fit can do. Fit the model again, or '
                'set missing="fill".'
            )
        return fitted.model_copy(update={"missing": options.missing, "unseen": options.unseen})

    def _scorer(self, interval: str | None, level: float, top: int | None) -> Scorer:
        return with_interval(self._model(), interval, level).with_top(top)

    def _open(self, X: Any, keep: Sequence[str] = ()) -> Source:
        terms, parameters = self._fitted.terms, self._fitted.parameters
        features, source = list(terms.columns), open_source(X, terms.columns)
        source = as_one_column(source) if terms.matrix else by_column(source, features)
        width, expected = width_of(source), terms.matrix.size if terms.matrix else len(features)
        # An array may have further columns if the fit chose its own by their names, x0, x1, ...
        chosen = any(parameters.get(name) for name in ("features", "exclude", "formula", "cluster"))
        picks_by_number = chosen and source.schema.types.keys() >= set(features)
        if width not in (None, expected) and not picks_by_number:
            raise DataError(
                f"X has {width} features, but {type(self).__name__} is expecting {expected} "
                "features as input. Give the columns that it was fitted on, in that order."
            )
        source = source.with_vectors(terms.shapes | dict(source.schema.vectors))
        effects = self._fitted.effects
        coded = terms.coded_columns | (effects.terms.coded_columns if effects else {})
        text = [name for name, variable in coded.items() if _has_text(variable.own_levels)]
        return source.as_written(kept=set(as_list(keep)).difference(features), text=text)

    def _measured(
        self, source: Source, y: Any, sample_weight: Any, others: Sequence[str]
    ) -> Inputs:
        """The data to evaluate on. others: the columns to read besides this model's own."""
        terms, weights = self._fitted.terms, weights_for(self._fitted, source.schema, sample_weight)
        inputs = open_inputs(source, y, weights, [*terms.all_columns, *others], terms.target)
        if _has_text(getattr(self, "classes_", ())):
            return replace(inputs, source=inputs.source.as_written(text=[inputs.target]))
        return inputs


def _has_text(levels: Iterable[object]) -> bool:
    return any(isinstance(level, str) for level in levels)
