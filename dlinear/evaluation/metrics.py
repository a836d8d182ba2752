"""What every evaluation has: metrics for all rows and by segment, as text and as JSON."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd

from dlinear.evaluation.tallies import Tallies
from dlinear.evaluation.weights import weighting_note
from dlinear.model.model import Model
from dlinear.model.rendering import (
    Displayed,
    Section,
    Table,
    json_number,
    number,
    printable,
    rounded,
)
from dlinear.sources.levels import Level, in_order, level_name
from dlinear.stats.arrays import Floats
from dlinear.stats.summaries.merging import merged

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Outcomes = TypeVar("Outcomes")

DECILES = 10
_MOST_SEGMENTS_PRINTED = 60


class Chapter(NamedTuple):
    """A part of the report. Its caption says how to read the table and the figure."""

    title: str
    caption: str
    table: Table | None
    figure: "Figure | None" = None


class Metrics(Displayed, Generic[Outcomes]):
    """The metrics that follow from the tallies of one pass. `Outcomes` is the type of their sums.

    Attributes
    ----------
    model : Model
        The record of the model that was evaluated, with the fields of the model file.
    data : str or None
        The path and the filters of the rows that were evaluated, for the report.
    training_data : str or None
        The same for the rows that the model was fitted on. A loaded model does not know them.
    title : str
        The heading in print and in the report. It can be set.
    cautions : sequence of str
        Further warnings for the report, such as how the rows were chosen. It can be set.
    """

    data: str | None = None
    training_data: str | None = None
    title = "Evaluation"
    cautions: Sequence[str] = ()
    # The metrics that a printed table of segments shows, if the model has them.
    _headline: tuple[str, ...]

    def __init__(self, model: Model, tallies: Tallies) -> None:
        self.model, self._tallies = model, tallies
        self._outcomes: Outcomes = tallies.whole.summary

    @classmethod
    def _metrics_together(cls, evaluations: Sequence[Self]) -> dict[str, float]:
        """The metrics of all their rows, each scored by its own model. They must share bins."""
        total = merged(each._tallies for each in evaluations)
        assert total
        return cls(evaluations[0].model, total).metrics

    @property
    def metrics(self) -> dict[str, float]:
        """dict: The metrics by name. One that the data leaves undefined is NaN.

        They start with `n_rows`, and `n_skipped` for the rows that have a missing value, no
        exposure, or a level without an estimate. The others depend on the kind of model.

        Examples
        --------
        >>> evaluation.metrics["n_skipped"]
        0
        """
        return self._tallies.whole.counts | {
            name: float(value) for name, value in self._measures().items()
        }

    @property
    def segments(self) -> pd.DataFrame | None:
        """pandas.DataFrame or None: The metrics for each value of `by`; None if it was not given.

        The values are sorted, with null last. Each row is what those rows alone would give.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 3, 5, 6], "shop": list("abba")})
        >>> model = dl.LinearRegression(formula="y ~ x").fit(rows)
        >>> model.evaluate(rows, by="shop").segments.round(2)
              n_rows  n_skipped  rmse  mae    r2
        shop
        a          2          0   0.1  0.1  1.00
        b          2          0   0.3  0.3  0.91
        """
        return None if self._tallies.by is None else self._segments[list(self.metrics)]

    @property
    def weight(self) -> str | None:
        """str or None: The name of the weights that the metrics use, if any.

        Examples
        --------
        >>> evaluation.weight is None
        True
        """
        return self._tallies.weight

    @property
    def warnings(self) -> list[str]:
        """list of str: What makes the metrics misleading, such as a threshold that flags nothing.

        Examples
        --------
        >>> evaluation.warnings
        []
        """
        return []

    @property
    def notes(self) -> list[str]:
        """list of str: How to read the metrics: which weights they use, and the unit of any rates.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 3, 5, 6], "w": [1, 1, 2, 2]})
        >>> dl.LinearRegression(formula="y ~ x").fit(rows, sample_weight="w").evaluate(rows).notes
        ["Rows are weighted by 'w', as in training."]
        """
        unit = self._rate and f"Actual and predicted are rates: {printable(self._rate)}."
        return list(filter(None, [weighting_note(self.model, self.weight), unit]))

    @property
    def _rate(self) -> str | None:
        """The unit of `actual` and `predicted` if they are rates, and not means of the target."""
        return None

    @abstractmethod
    def plot(self) -> "Figure": ...

    def to_dict(self) -> dict[str, Any]:
        """Convert the evaluation to plain values for JSON, as the command line prints them.

        Returns
        -------
        dict
            Each metric, with None for NaN; `weight`, `warnings` and `notes`; and if there are
            segments, `by` and `segments`. A GLM adds `deciles`. A classifier adds `classes`,
            `confusion_matrix` and `per_class`, and for two classes `positive`, `threshold` and
            `gains`. A table has a list for each of its columns.

        Examples
        --------
        >>> evaluation.to_dict()["n_skipped"]
        0
        """
        content: dict[str, Any] = {name: json_number(x) for name, x in self.metrics.items()}
        content |= {"weight": self.weight, "warnings": self.warnings, "notes": self.notes}
        if (segments := self.segments) is not None:
            content |= {"by": self._tallies.by, "segments": {"value": self._levels}}
            content["segments"] |= json_columns(segments)
        return content

    def _section(self) -> Section:
        metrics = Table([], [[name, number(value)] for name, value in self.metrics.items()])
        tables, notes = [metrics, *self._tables()], self.notes
        if n_skipped := self._tallies.whole.n_skipped:
            other = ", no exposure" if self.model.terms.exposure else ""
            level = f"a level {self.model.unseen_cause}"
            notes.append(f"Rows skipped for a missing value{other} or {level}: {n_skipped:,}.")
        if segments := self._segment_table():
            tables.append(replace(segments, rows=segments.rows[:_MOST_SEGMENTS_PRINTED]))
            if (hidden := len(segments.rows) - _MOST_SEGMENTS_PRINTED) > 0:
                notes.append(f"{hidden:,} more segments are in .segments, the JSON and the report.")
        return Section(self.title, self.warnings, tables, notes)

    def _segment_table(self) -> Table | None:
        if self._tallies.by is None:
            return None
        counts = ["n_rows", "n_skipped"] if self._tallies.whole.n_skipped else ["n_rows"]
        table = self._segments.filter([*counts, "actual", "predicted", *self._headline])
        return as_table(table.set_axis(list(map(level_name, self._levels))), self._tallies.by)

    def _tables(self) -> list[Table]:
        """What is printed after the metrics."""
        return []

    @abstractmethod
    def _chapters(self) -> list[Chapter]:
        """What the report shows after the metrics and their plots."""

    @abstractmethod
    def _measures(self) -> dict[str, Any]: ...

    def _means(self) -> dict[str, float]:
        """The means of the `actual` and the `predicted` values, where there are such."""
        return {}

    @cached_property
    def _levels(self) -> list[Level]:
        met, order = self._tallies.segments, self._tallies.order
        return list(dict.fromkeys(x for x in (*order, *in_order(met)) if x in met))

    @cached_property
    def _segments(self) -> pd.DataFrame:
        rows = []
        for tally in map(self._tallies.segments.__getitem__, self._levels):
            if tally.n_rows:
                own = type(self)(self.model, replace(self._tallies, whole=tally))
                rows.append(own.metrics | own._means())
            else:
                rows.append(tally.counts)
        # Beside a null, pandas would turn integers into floats.
        dtype = object if None in self._levels else None
        return pd.DataFrame(rows, pd.Index(self._levels, dtype, name=self._tallies.by))


def as_table(frame: pd.DataFrame, corner: str) -> Table:
    rows = [[printable(name), *map(rounded, row)] for name, *row in frame.itertuples()]
    return Table([printable(corner), *(name.replace("_", " ") for name in frame.columns)], rows)


def json_columns(frame: pd.DataFrame) -> dict[str, list[float | None]]:
    return {name: list(map(json_number, column)) for name, column in frame.items()}


def calibration_table(sums: Floats) -> pd.DataFrame:
    """sums: (3, bins), the weight and the expected and observed totals, by prediction."""
    weight, expected, observed = pooled(sums, DECILES)
    return pd.DataFrame(
        {"predicted": expected / weight, "observed": observed / weight, "weight": weight}
    )


def pooled(sums: Floats, n_bins: int) -> Floats:
    """Add up neighbouring columns into bins of about equal weight. The first row is the weight."""
    sums = sums[:, sums[0] > 0]
    bins = ((np.cumsum(sums[0]) - sums[0] / 2) / sums[0].sum() * n_bins).astype(int)
    return np.add.reduceat(sums, np.flatnonzero(np.diff(bins, prepend=-1)), axis=1)
