"""Predicting for a whole table, which one model and a model for each group do alike."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dlinear.docstrings import documented
from dlinear.model.combinations import DEFAULT_LEVEL
from dlinear.model.scoring.prediction import predict_frame, write_predictions
from dlinear.model.scoring.scorer import TableScorer
from dlinear.runtime.footprint import Footprint
from dlinear.runtime.output.folder import FolderKind, FolderOutput
from dlinear.runtime.storage import Path, StorageOptions
from dlinear.sources.source import Source

if TYPE_CHECKING:
    import dask.dataframe as dd


class TablePredictor(ABC):
    """The base of the estimators, and of the models that `fit_by` returns."""

    _trained_on = Footprint()  # the training data, which no output may replace

    @documented()
    def predict_frame(
        self,
        X: Any,
        keep: Sequence[str] = (),
        *,
        interval: str | None = None,
        level: float = DEFAULT_LEVEL,
        top: int | None = None,
    ) -> "dd.DataFrame":
        """Predict lazily, with probabilities, intervals and any columns to keep.

        Parameters
        ----------
        interval : {"confidence", "prediction"}, default=None
            Add the bounds `lower` and `upper`. "confidence" bounds the mean, or the probability of
            the positive class. "prediction" bounds the row's own target, in a linear model. Both
            need standard errors, at most two classes, and no absorbed effects.
        level : float, default=0.95
            The coverage of the interval, between 0 and 1.
        top : int, default=None
            Give so many of the likeliest classes, as `prediction_1`, `probability_1` and so on, in
            place of a column for each class. None is 5 for a model of over 100 classes.

        Returns
        -------
        dask.dataframe.DataFrame
            A row for each row of `X`, with the kept columns and `prediction`. Two classes add
            `probability`, that of the positive one, and more add `probability[CLASS]` for each.
            They are null where a row cannot be scored.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 3, 5, 6]})
        >>> model = dl.LinearRegression().fit(rows, "y")
        >>> model.predict_frame(rows, keep=["y"], interval="prediction").compute().round(2)
           y  prediction  lower  upper
        0  2         1.9   0.13   3.67
        1  3         3.3   1.75   4.85
        2  5         4.7   3.15   6.25
        3  6         6.1   4.33   7.87
        """
        scorer = self._scorer(interval, level, top)
        return predict_frame(self._open(X, keep), scorer, as_list(keep))

    @documented(predict_frame)
    def predict_to_parquet(
        self,
        X: Any,
        path: Path,
        keep: Sequence[str] = (),
        *,
        interval: str | None = None,
        level: float = DEFAULT_LEVEL,
        top: int | None = None,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
    ) -> int:
        """Stream the columns of `predict_frame` to a folder of Parquet files.

        The folder appears only once it is complete. Null predictions and unseen levels are counted
        in one `PredictionWarning`.

        Parameters
        ----------
        path : str or path-like
            The folder or fsspec URL to write.

        Returns
        -------
        int
            The number of rows written.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 3, 5, 6]})
        >>> dl.LinearRegression().fit(rows, "y").predict_to_parquet(rows, "scored", keep=["x"])
        4
        >>> pd.read_parquet("scored").round(2)
           x  prediction
        0  1         1.9
        1  2         3.3
        2  3         4.7
        3  4         6.1
        """
        scorer, source = self._scorer(interval, level, top), self._open(X, keep)
        inputs = source.footprint | self._trained_on
        output = FolderOutput(FolderKind.SCORES, path, overwrite, storage_options, inputs)
        return write_predictions(source, scorer, as_list(keep), output)

    @abstractmethod
    def _scorer(self, interval: str | None, level: float, top: int | None) -> TableScorer: ...

    @abstractmethod
    def _open(self, X: Any, keep: Sequence[str] = ()) -> Source:
        """`X` as a source, with its levels read as they were in training."""


def as_list(columns: Sequence[str]) -> list[str]:
    """One name or several, as a list without repeats."""
    return [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))
