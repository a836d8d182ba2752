"""The methods of an estimator that check it against rows: residuals, influence and drift."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from dlinear.docstrings import documented
from dlinear.errors import DataError
from dlinear.estimators.fitted import FittedModel
from dlinear.estimators.predictor import TablePredictor, as_list
from dlinear.evaluation.drift.comparing import Drift, drift
from dlinear.model.diagnostics import with_residuals
from dlinear.model.scoring.prediction import predict_frame, write_predictions
from dlinear.model.scoring.scorer import Scorer
from dlinear.runtime.output.folder import FolderKind, FolderOutput
from dlinear.runtime.storage import Path, StorageOptions
from dlinear.sources.aligned import AlignedTable
from dlinear.sources.source import Source

if TYPE_CHECKING:
    import dask.dataframe as dd


class DiagnosedModel(FittedModel):
    """A fitted model that gives residuals, leverages and Cook's distances, and measures drift."""

    @documented()
    def residuals(
        self, X: Any, y: Any = None, keep: Sequence[str] = (), *, sample_weight: Any = None
    ) -> "dd.DataFrame":
        """Give each row's residual, leverage and Cook's distance, lazily.

        They are those of R's `residuals`, `rstandard`, `hatvalues` and `cooks.distance`, for the
        rows that the model was fitted on. `cov_type` and `cluster` do not change them.

        Parameters
        ----------
        y : str or array-like of shape (n_rows,), default=None
            The name of the target's column, or its values. None takes the formula's left side, or
            else the column that is named like the target in training.
        sample_weight : str or array-like of shape (n_rows,), default=None
            For a model that was fitted with weights, their column or their values. None takes the
            column that it was fitted with.

        Returns
        -------
        dask.dataframe.DataFrame
            The kept columns, `prediction`, `residual`, `standardized`, `leverage` and
            `cooks_distance`. For two classes, `prediction` is the probability of the positive one.
            The residual of a classifier or a GLM is the deviance residual. A row that a fit would
            leave out is null. A model that is penalised, is rebalanced, absorbs effects or has no
            standard errors gives only the first two, and says why on standard error.

        Raises
        ------
        ValueError
            If the model has more than two classes.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 3, 5, 6]})
        >>> dl.LinearRegression().fit(rows, "y").residuals(rows).compute().round(2)
           prediction  residual  standardized  leverage  cooks_distance
        0         1.9       0.1          0.58       0.7            0.39
        1         3.3      -0.3         -1.13       0.3            0.28
        2         4.7       0.3          1.13       0.3            0.28
        3         6.1      -0.1         -0.58       0.7            0.39
        """
        source, scorer = self._diagnosed(X, y, keep, sample_weight)
        source = source.as_frame() if isinstance(source, AlignedTable) else source
        return predict_frame(source, scorer, as_list(keep))

    @documented(TablePredictor.predict_to_parquet, residuals)
    def residuals_to_parquet(
        self,
        X: Any,
        path: Path,
        y: Any = None,
        keep: Sequence[str] = (),
        *,
        sample_weight: Any = None,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
    ) -> int:
        """Stream the columns of `residuals` to a folder of Parquet files.

        Returns
        -------
        int
            The number of rows written.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 3, 5, 6]})
        >>> dl.LinearRegression().fit(rows, "y").residuals_to_parquet(rows, "residuals")
        4
        """
        source, scorer = self._diagnosed(X, y, keep, sample_weight)
        inputs = source.footprint | self._trained_on
        output = FolderOutput(FolderKind.SCORES, path, overwrite, storage_options, inputs)
        return write_predictions(source, scorer, as_list(keep), output)

    def _diagnosed(
        self, X: Any, y: Any, keep: Sequence[str], sample_weight: Any
    ) -> tuple[Source, Scorer]:
        model = self._model()
        # The target and the weights must stay numbers, also where they are kept.
        own = [name for name in (y, sample_weight) if isinstance(name, str)]
        numbers = {*own, *model.terms.all_columns, model.target, model.weight}
        source = self._open(X, [name for name in as_list(keep) if name not in numbers])
        if y is None and not model.terms.response and model.target in source.schema.types:
            y = model.target
        inputs = self._measured(source, y, sample_weight, as_list(keep))
        if model.weight is not None and inputs.weight is None:
            raise DataError(
                f"The model was fitted with the weights {model.weight!r}, which its residuals need "
                "too. Give them as `sample_weight`."
            )
        return inputs.source, with_residuals(model, inputs.target, inputs.weight)

    @documented()
    def drift(self, X: Any, reference: Any, by: str | None = None) -> pd.DataFrame:
        """Measure how far the rows of `X` are from those of a reference. It needs no target.

        It makes one pass over each, and counts every row once, whatever its weight. A row that
        `predict` would refuse counts as having a missing prediction.

        Parameters
        ----------
        reference : path, source, DataFrame or array
            The rows to compare with, such as the training rows, in any form that `X` can have.
        by : str, default=None
            A column of `X`, or an expression such as ``"month(t)"``. Each of its values' rows are
            compared with the whole reference.

        Returns
        -------
        pandas.DataFrame
            A row for each raw column and one named `prediction`, with `by` for each segment. `psi`
            is the population stability index over the reference's deciles or levels, with missing
            values as a bin. Above 0.25 is usually read as a large shift. `missing`, `unseen` and
            `out_of_range` are the shares of the rows that have no value, a level that the reference
            lacks, and a number outside its range. A classifier's prediction is its probability.

        Examples
        --------
        >>> loans = pd.DataFrame({"income": range(1000, 9000, 10), "bad": [0, 0, 0, 1] * 200})
        >>> model = dl.LogisticRegression().fit(loans, "bad")
        >>> model.drift(loans.assign(income=loans["income"] / 1000), reference=loans).round(1)
                    psi  missing  unseen  out_of_range
        column
        income      8.3      0.0     0.0           1.0
        prediction  8.3      0.0     0.0           1.0
        """
        return self._drift(X, reference, by).table

    def _drift(self, X: Any, reference: Any, by: str | None) -> Drift:
        return drift(self._model(), self._open(X), self._open(reference), by)
