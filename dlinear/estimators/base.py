"""What every estimator does with a fitted model."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

from dlinear.errors import ConvergenceWarning, DataError, FitWarning, OptionError
from dlinear.estimators.parameters import Common, SearchedAlpha
from dlinear.estimators.uses import Uses, as_list
from dlinear.evaluation.base import Evaluation
from dlinear.evaluation.measuring import evaluate, segment_expression
from dlinear.evaluation.weights import tell_weighting, weights_for
from dlinear.expressions.tree import columns_of
from dlinear.fitting.fit import fit
from dlinear.fitting.options import Options
from dlinear.fitting.refit import refit
from dlinear.results.combinations import DEFAULT_LEVEL
from dlinear.results.model import Model
from dlinear.results.model_file import write_model
from dlinear.results.outputs import with_interval
from dlinear.results.summary import Summary
from dlinear.runtime.footprint import Footprint
from dlinear.runtime.output.file import MODEL_FILE, FileOutput
from dlinear.runtime.output.folder import FolderOutput
from dlinear.runtime.storage import Path, StorageOptions
from dlinear.scoring.scorer import Output
from dlinear.sources.inputs import Inputs, open_inputs, open_source
from dlinear.sources.matrices import MatrixTable
from dlinear.sources.source import Source

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Estimator(Uses, Common, BaseEstimator):
    """`X` is a path, a source, a DataFrame or an array, lazy or in memory. `y` and
    `sample_weight` are column names, or arrays or series aligned with `X`. A formula's left side
    takes the place of `y`.
    """

    options_type: ClassVar[type[Options]]
    model_: Model
    _trained_on = Footprint()  # no output may touch it
    _training_data: str | None = None  # for a report, since the model's file holds no paths

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model, on the current Dask client if there is one."""
        options, inputs = self.checked_options(), self._inputs(X, y, sample_weight)
        self.model_ = refit(inputs, options) if options.reuse else fit(inputs, options).model
        self._trained_on = inputs.source.footprint
        self._training_data = inputs.source.description
        outcome = self.model_.fit
        for position, message in enumerate(outcome.warnings):
            is_failure = position == 0 and not outcome.converged
            warnings.warn(message, ConvergenceWarning if is_failure else FitWarning, stacklevel=2)
        return self

    def checked_options(self) -> Options:
        """The parameters, or an error that names the one that is wrong."""
        return self.options_type.of(self.get_params())

    def with_levels_as_written(self, source: Source, target: str) -> Source:
        """The source, with its categories and labels as text where numbers would merge them."""
        labels = [target] if is_classifier(self) else []
        options = self.checked_options()
        categorical = [
            *options.categorical,
            *(name for name in options.group_columns if name in source.schema.types),
            *(options.outline.terms.coded_columns if options.outline else ()),
        ]
        return source.as_written([*categorical, *source.schema.dictionaries - {target}, *labels])

    def summary(self) -> Summary:
        """The estimates with their uncertainty. Its `table` is a DataFrame."""
        return Summary(self._model())

    def predict(self, X: Any) -> Any:
        """A prediction for each row: lazy for lazy input, and otherwise a NumPy array."""
        return self._predict(X, "prediction")

    def predict_frame(
        self,
        X: Any,
        keep: Sequence[str] = (),
        *,
        interval: str | None = None,
        level: float = DEFAULT_LEVEL,
    ) -> Any:
        """A Dask DataFrame of the kept columns, `prediction` and a classifier's probabilities.

        Two classes give `probability`, that of the positive one. More give `probability[CLASS]`
        for each.

        An `interval` adds `lower` and `upper`, at this `level`. It is "confidence", for the mean or
        the probability; or in a linear model "prediction", for the row's own target.
        """
        from dlinear.scoring.prediction import predict_frame  # dask.dataframe is slow to import

        scorer = with_interval(self._model(), interval, level)
        return predict_frame(self._open(X, keep), scorer, as_list(keep))

    def predict_to_parquet(
        self,
        X: Any,
        path: Path,
        keep: Sequence[str] = (),
        *,
        interval: str | None = None,
        level: float = DEFAULT_LEVEL,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
    ) -> int:
        """Stream what `predict_frame` holds to a folder, which appears only once it is whole.

        Returns the number of rows.
        """
        from dlinear.scoring.scored_files import write_predictions

        scorer, source = with_interval(self._model(), interval, level), self._open(X, keep)
        inputs = source.footprint | self._trained_on
        output = FolderOutput(path, overwrite, storage_options, inputs)
        return write_predictions(source, scorer, as_list(keep), output)

    def evaluate(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, by: str | None = None
    ) -> Evaluation[Any]:
        """Metrics, curves and plots, from one pass.

        Parameters
        ----------
        X, y
            As in `fit`.
        sample_weight
            As in `fit`. None takes the model's own weight column, if `X` has it. "" weights all
            rows alike. The result's `weight` says which was used.
        by
            A column of `X`, or an expression such as "month(pickup)". The result's `segments`
            then has the metrics for each of its values.

        Examples
        --------
        >>> model.evaluate("test/", "late", by="origin").segments
        """
        source = self._open(X)
        segmenting = [] if by is None else columns_of([segment_expression(by, source.schema)])
        inputs = self._measured(source, y, sample_weight, segmenting)
        evaluation = evaluate(self._model(), inputs, by)
        evaluation.training_data = self._training_data
        evaluation.footprint = inputs.source.footprint | self._trained_on
        return evaluation

    def save(
        self, path: Path, *, overwrite: bool = False, storage_options: StorageOptions = None
    ) -> None:
        """Write the model as JSON, for `dlinear.load`."""
        output = FileOutput(MODEL_FILE, path, overwrite, storage_options, self._trained_on)
        write_model(self._model(), output)

    @property
    def terms_(self) -> list[str]:
        """The names of the entries of `coef_`."""
        return self._fitted.terms.names()[1:]

    @property
    def feature_names_in_(self) -> np.ndarray:
        return np.array(self._fitted.terms.columns, dtype=object)

    @property
    def n_features_in_(self) -> int:
        return len(self._fitted.terms.columns)

    @property
    def n_rows_(self) -> int:
        return self._fitted.fit.n_rows

    @property
    def n_dropped_(self) -> int:
        return self._fitted.fit.n_dropped

    @property
    def n_passes_(self) -> int:
        return self._fitted.fit.n_passes

    @property
    def n_iter_(self) -> int:
        return self._fitted.fit.n_iterations

    @property
    def converged_(self) -> bool:
        return self._fitted.fit.converged

    @property
    def _fitted(self) -> Model:
        check_is_fitted(self, "model_")
        return self.model_

    def _model(self) -> Model:
        """The fitted model, under today's values of the parameters that need no refit."""
        fitted, options = self._fitted, Options.of({"missing": self.missing, "unseen": self.unseen})
        return fitted.model_copy(update={"missing": options.missing, "unseen": options.unseen})

    def _score(self, metric: str, X: Any, y: Any, sample_weight: Any) -> float:
        evaluation = self.evaluate(X, y, sample_weight)
        # On arrays, which have no weight column, scikit-learn's searches call this many times.
        if sample_weight is None and evaluation.weight is not None:
            tell_weighting(evaluation.model, evaluation.weight)
        metrics = evaluation.metrics
        if n_skipped := metrics["n_skipped"]:
            warnings.warn(
                f"The score leaves out {n_skipped:,} of {metrics['n_rows'] + n_skipped:,} rows, "
                f"for a missing value or a level {evaluation.model.unseen_cause}.",
                stacklevel=3,
            )
        return metrics[metric]

    def _predict(self, X: Any, output: Output) -> Any:
        from dlinear.scoring.prediction import predict

        scorer = self._model().scorer()
        return predict(self._open(X), scorer, output)

    def _inputs(self, X: Any, y: Any, sample_weight: Any) -> Inputs:
        """To fit on."""
        options = self.checked_options()
        others = [*filter(None, options.offsets), *options.group_columns]
        if outline := options.outline:
            named = None if outline.takes_others else [*outline.terms.all_columns, *others]
            inputs = open_inputs(open_source(X), y, sample_weight, named, outline.terms.target)
        else:
            named = None if options.features is None else [*options.features, *others]
            inputs = open_inputs(open_source(X, options.features), y, sample_weight, named)
        return replace(inputs, source=self.with_levels_as_written(inputs.source, inputs.target))

    def _measured(
        self, source: Source, y: Any, sample_weight: Any, others: Sequence[str]
    ) -> Inputs:
        """To evaluate on. others: the columns that are read besides this model's own."""
        terms, weights = self._fitted.terms, weights_for(self._fitted, source.schema, sample_weight)
        inputs = open_inputs(source, y, weights, [*terms.all_columns, *others], terms.target)
        if _has_text(getattr(self, "classes_", ())):
            return replace(inputs, source=inputs.source.as_written(text=[inputs.target]))
        return inputs

    def _open(self, X: Any, keep: Sequence[str] = ()) -> Source:
        features = list(self.feature_names_in_)
        source, parameters = open_source(X, features), self._fitted.parameters
        width = len(source.schema.types)
        chosen = any(parameters.get(name) for name in ("features", "formula", "cluster"))
        picks_by_number = chosen and source.schema.types.keys() >= set(features)
        if isinstance(source, MatrixTable) and width != len(features) and not picks_by_number:
            raise DataError(
                f"X has {width} features, but {type(self).__name__} is expecting {len(features)} "
                "features as input. Give the columns that it was fitted on, in that order."
            )
        effects = self._fitted.effects
        coded = self._fitted.terms.coded_columns | (effects.terms.coded_columns if effects else {})
        text = [name for name, variable in coded.items() if _has_text(variable.own_levels)]
        return source.as_written(kept=set(as_list(keep)).difference(features), text=text)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "error"
        return tags


class Searching(SearchedAlpha, Estimator):
    """An estimator that chooses its own alpha by cross-validation."""

    @property
    def alpha_(self) -> float:
        return self._fitted.fit.alpha

    @property
    def path_(self) -> pd.DataFrame:
        """A row for each alpha, falling: `alpha`, `mean_loss`, `std_error` and `n_nonzero`."""
        assert self._fitted.search
        return pd.DataFrame(self._fitted.search.model_dump(exclude={"effects"}))

    def plot_path(self) -> "Figure":
        """The coefficients and the held-out loss, against alpha."""
        from dlinear.results.plots import plot_search

        assert self._fitted.search
        return plot_search(self._fitted.search, self.alpha_)

    def checked_options(self) -> Options:
        if self.cv is None:
            raise OptionError("cv=None is not valid: it must be a number of folds, such as 5.")
        return super().checked_options()


def _has_text(levels: Iterable[object]) -> bool:
    return any(isinstance(level, str) for level in levels)
