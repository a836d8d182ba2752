"""What every estimator does: fitting, predicting, evaluating and saving."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils import Tags

from dlinear.docstrings import documented
from dlinear.errors import ConvergenceWarning, FitWarning, OptionError, warn
from dlinear.estimators.callers import is_selecting_features, refuse_folds_of_dask_frames
from dlinear.estimators.diagnosed import DiagnosedModel
from dlinear.estimators.interpretation import InterpretedModel
from dlinear.estimators.parameters import SearchedAlpha
from dlinear.evaluation.base import Evaluation
from dlinear.evaluation.measuring import evaluate
from dlinear.evaluation.segmenting import By, segments_of
from dlinear.evaluation.weights import log_weighting
from dlinear.expressions.tree import columns_of
from dlinear.fitting.fit import fit
from dlinear.fitting.learning import learn_expressions
from dlinear.fitting.options import Options
from dlinear.fitting.refit import refit
from dlinear.model.model_file import write_model
from dlinear.model.scoring.prediction import predict
from dlinear.model.scoring.scorer import Output
from dlinear.runtime.output.file import MODEL_FILE, FileOutput
from dlinear.runtime.storage import Path, StorageOptions
from dlinear.sources.inputs import Inputs, open_inputs, open_source
from dlinear.sources.matrices import by_column, by_its_chunks
from dlinear.sources.peeking import with_shapes_found
from dlinear.sources.source import Source

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Estimator(InterpretedModel, DiagnosedModel):
    """The base of the estimators. A subclass names the `Options` that check its parameters."""

    _options_type: ClassVar[type[Options]]
    _training_data: str | None = None  # for a report, since the model's file holds no paths

    @documented()
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model, reading the data as few times as possible.

        The work runs on the current ``distributed.Client``, or else on all the cores of this
        machine. Data in pandas or NumPy is always fitted in this process.

        Parameters
        ----------
        sample_weight : str or array-like of shape (n_rows,), default=None
            The name of a column of weights, or its values. They mean what they do in R. In a
            logistic model they are counts of repeated rows, and in the others a row's variance is
            divided by its weight.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        DataError
            If the data cannot give a right answer. The message names the cause and the remedy.
        ValueError
            If a parameter is not valid, or cannot be honoured together with another.

        Warns
        -----
        FitWarning
            If some terms are constant, dependent or separated.
        ConvergenceWarning
            If the solver stops short of the optimum.

        Examples
        --------
        >>> pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 3, 5, 6]}).to_parquet("rows.parquet")
        >>> dl.LinearRegression().fit("rows.parquet", "y").coef_
        array([1.4])
        """
        options, inputs = self._checked_options(), self._inputs(X, y, sample_weight)
        self.model_ = refit(inputs, options) if options.reuse else fit(inputs, options).model
        self._trained_on = inputs.source.footprint
        self._training_data = inputs.source.description
        outcome = self.model_.fit
        for position, message in enumerate(outcome.warnings):
            is_failure = position == 0 and not outcome.converged
            warn(message, ConvergenceWarning if is_failure else FitWarning)
        return self

    def _checked_options(self) -> Options:
        """The parameters, or an error that names the one that is wrong."""
        return self._options_type.of(self.get_params())

    def _with_levels_as_written(self, source: Source, target: str) -> Source:
        """The source, with its categories and labels as text where numbers would merge them."""
        options = self._checked_options()
        labels = [target] if options.classifies else []
        categorical = [
            *options.categorical,
            *(name for name in options.id_columns if name in source.schema.types),
            *(options.outline.terms.coded_columns if options.outline else ()),
        ]
        return source.as_written([*categorical, *source.schema.dictionaries - {target}, *labels])

    @documented()
    def predict(self, X: Any) -> Any:
        """Predict the mean of the target for each row, or for a classifier its class.

        Returns
        -------
        ndarray of shape (n_rows,), or a Dask collection
            A NumPy array if `X` is in memory. Otherwise it is lazy: a Dask array for a Dask array,
            and else a Dask Series. A row that cannot be scored has NaN, or None among labels that
            are not floats.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 3, 5, 6]})
        >>> dl.LinearRegression().fit(rows, "y").predict(pd.DataFrame({"x": [5, 10]}))
        array([ 7.5, 14.5])
        """
        return self._predict(X, "prediction")

    @documented()
    def evaluate(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, by: By = None
    ) -> Evaluation[Any]:
        """Measure the model on some rows, in one pass and in constant memory.

        Parameters
        ----------
        sample_weight : str or array-like of shape (n_rows,), default=None
            The name of a column of weights, or its values. None takes the column that the model
            was fitted with, if `X` has it, and ``""`` weights all rows alike.
        by : str or sequence of str, default=None
            A column of `X`, an expression such as ``"month(pickup)"``, or a list of those. The
            result's `segments` then has the metrics for each of up to 2,000 combinations of their
            values. ``"qcut(income, 5)"`` takes one more pass, for the quantiles of these rows.

        Returns
        -------
        RegressionEvaluation, GlmEvaluation, BinaryEvaluation or ClassEvaluation
            The metrics, curves and plots that suit the model, and its report.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 3, 5, 6]})
        >>> evaluation = dl.LinearRegression().fit(rows, "y").evaluate(rows, "y")
        >>> round(evaluation.metrics["rmse"], 3)
        0.224
        """
        source = self._open(X)
        segments = segments_of(by, source.schema)
        segmenting = columns_of(each.expression for each in segments)
        inputs = self._measured(source, y, sample_weight, segmenting)
        segments = learn_expressions(segments, inputs.source, inputs.weight)
        evaluation = evaluate(self._model(), inputs, segments)
        evaluation.training_data = self._training_data
        evaluation._footprint = inputs.source.footprint | self._trained_on
        return evaluation

    @documented()
    def save(
        self, path: Path, *, overwrite: bool = False, storage_options: StorageOptions = None
    ) -> None:
        """Write the fitted model as JSON, which `load` opens.

        The file holds column names, levels and means, but no rows, paths of data or credentials.
        A loaded model predicts exactly as this one does.

        Parameters
        ----------
        path : str or path-like
            The file or fsspec URL to write.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 3, 5, 6]})
        >>> dl.LinearRegression().fit(rows, "y").save("model.json")
        """
        output = FileOutput(MODEL_FILE, path, overwrite, storage_options, self._trained_on)
        write_model(self._model(), output)

    @property
    def terms_(self) -> list[str]:
        """list of str: The name of each term in `coef_`, such as "distance" or "carrier[AA]"."""
        return self._fitted.terms.names()[1:]

    @property
    def feature_names_in_(self) -> np.ndarray:
        """ndarray of shape (n_features,): The raw columns that a prediction needs."""
        terms = self._fitted.terms
        return np.array(terms.matrix.part_names() if terms.matrix else terms.columns, dtype=object)

    @property
    def feature_importances_(self) -> np.ndarray:
        """ndarray of shape (n_features,): The size of each raw column's largest coefficient.

        With more than two classes, a term's sizes are added up. scikit-learn's `SelectFromModel`
        goes by this where a column has several terms.
        """
        terms, sizes = self._fitted.terms, np.abs(self._fitted.coefficients).sum(axis=1)
        if terms.matrix:
            return sizes[1:]
        largest = dict.fromkeys(terms.columns, 0.0)
        for feature, run in zip(terms.features, terms.placement().features, strict=True):
            for name in columns_of(terms.named[each].expression for each in feature.variables):
                largest[name] = max(largest[name], sizes[run].max(initial=0.0))
        return np.array(list(largest.values()))

    @property
    def _slopes(self) -> np.ndarray:
        """(terms, predictors), for `coef_`."""
        terms = self._fitted.terms
        if is_selecting_features() and not terms.matrix and self.terms_ != list(terms.columns):
            raise AttributeError("`coef_` is by term. `feature_importances_` is by column.")
        return self._fitted.coefficients[1:]

    @property
    def n_features_in_(self) -> int:
        """int: The number of raw columns that a prediction needs."""
        terms = self._fitted.terms
        return terms.matrix.size if terms.matrix else len(terms.columns)

    @property
    def n_rows_(self) -> int:
        """int: The number of rows that the fit used."""
        return self._fitted.fit.n_rows

    @property
    def n_dropped_(self) -> int:
        """int: The number of rows that the fit left out, such as those with a missing value."""
        return self._fitted.fit.n_dropped

    @property
    def n_passes_(self) -> int:
        """int: The number of times that the fit read all the data."""
        return self._fitted.fit.n_passes

    @property
    def n_iter_(self) -> int:
        """int: The number of steps that the solver took."""
        return self._fitted.fit.n_iterations

    @property
    def converged_(self) -> bool:
        """bool: Whether the fit reached the optimum. If not, it has no standard errors."""
        return self._fitted.fit.converged

    def _score(self, metric: str, X: Any, y: Any, sample_weight: Any) -> float:
        evaluation = self.evaluate(X, y, sample_weight)
        # Say nothing if no weights were found: scikit-learn's searches call this many times, on
        # arrays that cannot have the column.
        if sample_weight is None and evaluation.weight is not None:
            log_weighting(evaluation.model, evaluation.weight)
        metrics = evaluation.metrics
        if n_skipped := metrics["n_skipped"]:
            warn(
                f"The score leaves out {n_skipped:,} of {metrics['n_rows'] + n_skipped:,} rows, "
                f"for a missing value or a level {evaluation.model.unseen_cause}."
            )
        return metrics[metric]

    def _predict(self, X: Any, output: Output) -> Any:
        scorer = self._model().scorer()
        return predict(self._open(X), scorer, output)

    def _inputs(self, X: Any, y: Any, sample_weight: Any) -> Inputs:
        """The data to fit on."""
        options = self._checked_options()
        others = [*filter(None, options.offsets), *options.id_columns]
        if outline := options.outline:
            named = None if outline.takes_others else [*outline.terms.all_columns, *others]
            source, response = open_source(X), outline.terms.target
        else:
            named = None if options.features is None else [*options.features, *others]
            source, response = open_source(X, options.features), None
        if options.names_columns:
            source = by_column(source, options.features)
        elif not isinstance(X, Source):
            source = by_its_chunks(source)
        unused = set(options.exclude).difference(
            others, outline.terms.all_columns if outline else ()
        )
        inputs = open_inputs(source, y, sample_weight, named, response, unused)
        source = self._with_levels_as_written(inputs.source, inputs.target)
        used = named or [name for name in source.schema.types if name not in unused]
        categories = {
            *(options.categorical or ()),
            *(outline.terms.coded_columns if outline else ()),
        }
        return replace(inputs, source=with_shapes_found(source, used, categories))

    def __sklearn_clone__(self) -> Self:
        refuse_folds_of_dask_frames()
        return super().__sklearn_clone__()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "error"
        tags.input_tags.sparse = True
        return tags


class Searching(SearchedAlpha, Estimator):
    """An estimator that chooses its own alpha by cross-validation."""

    @property
    def alpha_(self) -> float:
        """float: The alpha with the least held-out loss, at which the model is fitted."""
        return self._fitted.fit.alpha

    @property
    def path_(self) -> pd.DataFrame:
        """pandas.DataFrame: A row for each `alpha` that was tried, from the largest down.

        `mean_loss` is the held-out loss, averaged over the folds, and `std_error` is that mean's.
        `n_nonzero` counts the coefficients that are not zero in the fit to all rows.
        """
        assert self._fitted.search
        return pd.DataFrame(self._fitted.search.model_dump(exclude={"effects"}))

    def plot_path(self) -> "Figure":
        """Plot the coefficients and the held-out loss against alpha.

        Returns
        -------
        matplotlib.figure.Figure
            A figure that a notebook shows, and that `savefig` writes to a file.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 3, 5, 6]})
        >>> figure = dl.LinearRegressionCV(cv=2).fit(rows, "y").plot_path()
        """
        from dlinear.model.plots import plot_search

        assert self._fitted.search
        return plot_search(self._fitted.search, self.alpha_)

    def _checked_options(self) -> Options:
        if self.cv is None:
            raise OptionError("cv=None is not valid: it must be a number of folds, such as 5.")
        return super()._checked_options()
