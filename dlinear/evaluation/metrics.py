"""What every evaluation has: metrics for all rows and by segment, as text and as JSON."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd

from dlinear.evaluation.tallies import Segment, Tallies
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
from dlinear.sources.levels import in_order, level_name
from dlinear.stats.arrays import Floats
from dlinear.stats.influence import ClassInfluence, NumberInfluence
from dlinear.stats.intervals import Interval
from dlinear.stats.summaries.merging import merged

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Outcomes = TypeVar("Outcomes")

DECILES = 10
INTERVAL_COLUMNS = ["estimate", "std_error", "ci_low", "ci_high"]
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
    def _pooled(cls, evaluations: Sequence[Self], n_skipped: int) -> Self:
        """The evaluation of all their rows, each scored by its own model. They must share bins.

        n_skipped: in all, with any rows that none of them has counted.
        """
        # Each model's histograms are of its own variables and ranges, so they cannot be added up.
        tallies = (each._tallies for each in evaluations)
        total = merged(replace(each, histograms=each.histograms[:0]) for each in tallies)
        assert total
        whole = replace(total.whole, n_skipped=n_skipped)
        return cls(evaluations[0].model, replace(total, whole=whole))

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
        return self._tallies.whole.counts | self._values

    @cached_property
    def intervals(self) -> pd.DataFrame:
        """pandas.DataFrame: By metric, the `estimate`, its `std_error`, `ci_low` and `ci_high`.

        These are 95% intervals for what this same model would score on the population that the rows
        were drawn from, each independently. They are DeLong's for `roc_auc`, Wilson's for shares,
        and the mean's own for losses. There are none for `ks`, or for a GLM's `d2`, `gini` and
        rates. A classifier's weights are counts of rows, and any other model's are precisions.

        Examples
        --------
        >>> list(evaluation.intervals)
        ['estimate', 'std_error', 'ci_low', 'ci_high']
        """
        metrics, found = self.metrics, self._intervals()
        rows = {name: (value, *found[name]) for name, value in metrics.items() if name in found}
        table = pd.DataFrame.from_dict(rows, "index", float, INTERVAL_COLUMNS)
        return table.where(table["estimate"].notna(), axis=0).rename_axis("metric")

    @property
    def segments(self) -> pd.DataFrame | None:
        """pandas.DataFrame or None: The metrics for each value of `by`; None if it was not given.

        The values are sorted, with null last; a list of columns gives a MultiIndex. Each row is
        what those rows alone would give.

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
        return self._segments[list(self.metrics)] if self._tallies.by else None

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
            Each metric, with None for NaN; `intervals`, by metric; `weight`, `warnings` and
            `notes`; and if there are segments, `by` and `segments`. A GLM adds `deciles`. A
            classifier adds `classes`, `confusion_matrix` and `per_class`, and for two classes
            `positive`, `threshold` and `gains`. Those tables have a list for each of their columns.

        Examples
        --------
        >>> evaluation.to_dict()["n_skipped"]
        0
        """
        content: dict[str, Any] = {name: json_number(x) for name, x in self.metrics.items()}
        content["intervals"] = json_rows(self.intervals)
        content |= {"weight": self.weight, "warnings": self.warnings, "notes": self.notes}
        if (segments := self.segments) is not None:
            by, *values = (
                list(each) if len(each) > 1 else each[0]
                for each in (self._tallies.by, *self._levels)
            )
            content |= {"by": by, "segments": {"value": values} | json_columns(segments)}
        return content

    def _section(self) -> Section:
        tables = [self._metrics_table(), *self._tables()]
        notes = [self._intervals_note, *self.notes]
        if n_skipped := self._tallies.whole.n_skipped:
            other = ", no exposure" if self.model.terms.exposure else ""
            level = f"a level {self.model.unseen_cause}"
            notes.append(f"Rows skipped for a missing value{other} or {level}: {n_skipped:,}.")
        if segments := self._segment_table():
            tables.append(replace(segments, rows=segments.rows[:_MOST_SEGMENTS_PRINTED]))
            if (hidden := len(segments.rows) - _MOST_SEGMENTS_PRINTED) > 0:
                notes.append(f"{hidden:,} more segments are in .segments, the JSON and the report.")
        return Section(self.title, self.warnings, tables, notes)

    @property
    def _intervals_note(self) -> str:
        counts = ", and their weights to be counts" if self.weight and self.model.classes else ""
        return f"In brackets are 95% intervals, which take the rows to be independent{counts}."

    def _metrics_table(self) -> Table:
        printed = printed_metrics(self.metrics, self.intervals, number)
        return Table([], [[name, *cells] for name, cells in printed.items()])

    def _segment_table(self) -> Table | None:
        if not self._tallies.by:
            return None
        counts = ["n_rows", "n_skipped"] if self._tallies.whole.n_skipped else ["n_rows"]
        table = self._segments.filter([*counts, "actual", "predicted", *self._headline])
        names = [", ".join(map(level_name, segment)) for segment in self._levels]
        return as_table(table.set_axis(names), ", ".join(self._tallies.by))

    def _tables(self) -> list[Table]:
        """What is printed after the metrics."""
        return []

    @abstractmethod
    def _chapters(self) -> list[Chapter]:
        """What the report shows after the metrics and their plots."""

    @abstractmethod
    def _measures(self) -> dict[str, Any]: ...

    @property
    @abstractmethod
    def _influence(self) -> ClassInfluence | NumberInfluence: ...

    @abstractmethod
    def _intervals(self) -> dict[str, Interval]: ...

    def _means(self) -> dict[str, float]:
        """The means of the `actual` and the `predicted` values, where there are such."""
        return {}

    @cached_property
    def _values(self) -> dict[str, float]:
        return {name: float(value) for name, value in self._measures().items()}

    @cached_property
    def _levels(self) -> list[Segment]:
        met, ranks = self._tallies.segments, []
        for order, values in zip(self._tallies.order, zip(*met, strict=True), strict=True):
            levels = dict.fromkeys([*order, *in_order(set(values))])
            ranks.append({level: rank for rank, level in enumerate(levels)})
        return sorted(met, key=lambda segment: list(map(dict.__getitem__, ranks, segment)))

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
        keys = [
            pd.Index(values, object if None in values else None, name=name)
            for name, *values in zip(self._tallies.by, *self._levels, strict=True)
        ]
        return pd.DataFrame(rows, pd.MultiIndex.from_arrays(keys) if keys[1:] else keys[0])


def printed_metrics(
    metrics: Mapping[str, float], intervals: pd.DataFrame, written: Callable[[float], str] = rounded
) -> dict[str, tuple[str, str]]:
    """Each metric's value, and its interval if it has one."""
    ends = {name: bracketed(*row[2:]) for name, *row in intervals.itertuples()}
    return {name: (written(x), ends.get(name, "")) for name, x in metrics.items()}


def bracketed(low: float, high: float) -> str:
    """An interval, with enough digits to tell its ends apart. Empty if it is undefined."""
    if not np.isfinite([low, high]).all():
        return ""
    spare = np.log10(max(-low, high) / (high - low)) if low < high else 0.0
    digits = max(int(spare) + 2, 4)
    return f"[{rounded(low, digits)}, {rounded(high, digits)}]"


def as_table(frame: pd.DataFrame, corner: str) -> Table:
    rows = [[printable(name), *map(rounded, row)] for name, *row in frame.itertuples()]
    return Table([printable(corner), *(name.replace("_", " ") for name in frame.columns)], rows)


def json_columns(frame: pd.DataFrame) -> dict[str, list[float | None]]:
    return {name: list(map(json_number, column)) for name, column in frame.items()}


def json_rows(frame: pd.DataFrame) -> dict[str, dict[str, float | None]]:
    rows = frame.to_dict("index").items()
    return {name: {key: json_number(value) for key, value in row.items()} for name, row in rows}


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
