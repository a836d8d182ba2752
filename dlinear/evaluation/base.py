"""What `evaluate` returns: metrics that can also be saved as a report."""

from abc import ABC, abstractmethod
from typing import Self

from dlinear.docstrings import documented
from dlinear.errors import OptionError
from dlinear.evaluation.metrics import Metrics, Outcomes
from dlinear.model.model import Coefficients
from dlinear.runtime.footprint import Footprint
from dlinear.runtime.output.file import REPORT_FILE, FileOutput
from dlinear.runtime.storage import Path, StorageOptions


class Reportable(ABC):
    """An evaluation of one model, or of a model for each group, that can write a report."""

    _footprint = Footprint()  # the data that was read, which a report must not replace

    @documented()
    def save_report(
        self,
        path: Path,
        *,
        training: Self | None = None,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
    ) -> None:
        """Write one HTML page from which to review the model.

        The page has what was fitted, the metrics with their plots, each feature's effect and the
        coefficients. For a model for each group, it has each group's metrics and first estimates.
        It loads nothing, runs no script, and holds no rows of the data.

        Parameters
        ----------
        path : str or path-like
            The file or fsspec URL to write.
        training : Evaluation or GroupEvaluation, default=None
            The same model's evaluation on its training rows, to show with this one.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": [1, 2, 3, 4, 5, 6], "y": [2, 3, 5, 6, 6, 9]})
        >>> train, test = rows[:4], rows[4:]
        >>> model = dl.LinearRegression(formula="y ~ x").fit(train)
        >>> model.evaluate(test).save_report("report.html", training=model.evaluate(train))
        """
        inputs = self._footprint
        if training is not None:
            if type(training) is not type(self) or training._estimates() != self._estimates():
                raise OptionError("`training` must be what this same model's evaluate() returned.")
            inputs |= training._footprint
        output = FileOutput(REPORT_FILE, path, overwrite, storage_options, inputs)
        output.write(self._report_page(training).encode())

    @abstractmethod
    def _estimates(self) -> list[Coefficients]:
        """The estimates of each model that was evaluated."""

    @abstractmethod
    def _report_page(self, training: Self | None) -> str: ...


class Evaluation(Metrics[Outcomes], Reportable):
    """The base of the evaluations of one model. Each kind of model has a subclass."""

    def _estimates(self) -> list[Coefficients]:
        return [self.model.estimates]

    def _report_page(self, training: Self | None) -> str:
        from dlinear.evaluation.report import report_page  # Matplotlib is slow to import

        return report_page(self, training)
