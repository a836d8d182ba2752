"""What every evaluation has: metrics, for all rows and by segment, as text, JSON and a report."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self

import numpy as np
import pandas as pd

from dlinear.errors import OptionError
from dlinear.evaluation.tallies import Tallies
from dlinear.evaluation.weights import weighting_note
from dlinear.results.model import Model
from dlinear.results.rendering import Section, Table, json_number, number, printable, rounded
from dlinear.runtime.execution import S, merged
from dlinear.runtime.footprint import Footprint
from dlinear.runtime.output.file import REPORT_FILE, FileOutput
from dlinear.runtime.storage import Path, StorageOptions
from dlinear.sources.levels import Level, in_order, level_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_SEGMENTS_PRINTED = 60


class Chapter(NamedTuple):
    """A part of the report. caption: how to read it."""

    title: str
    caption: str
    table: Table | None
    figure: "Figure | None" = None


class Evaluation(ABC, Generic[S]):
    """How a model does on some rows. It prints as text, and shows as HTML in a notebook."""

    footprint = Footprint()  # the data, which a report must not touch
    title = "Evaluation"
    # Which rows were measured, and which the model was fitted on, if that is known.
    data: str | None = None
    training_data: str | None = None
    # What a reviewer must know about how the rows were chosen.
    cautions: Sequence[str] = ()
    # The columns that a table of segments has room for. Those that it lacks are left out.
    headline: tuple[str, ...]

    def __init__(self, model: Model, tallies: Tallies) -> None:
        self.model, self.tallies = model, tallies
        self._summary: S = tallies.whole.summary

    @classmethod
    def metrics_together(cls, evaluations: Sequence[Self]) -> dict[str, float]:
        """Of all their rows, each scored by its own model. They must have the same bins."""
        total = merged(each.tallies for each in evaluations)
        assert total
        return cls(evaluations[0].model, total).metrics

    @property
    def metrics(self) -> dict[str, float]:
        """A metric that the data leaves undefined is NaN."""
        return self.tallies.whole.counts | {
            name: float(value) for name, value in self._measures().items()
        }

    @property
    def segments(self) -> pd.DataFrame | None:
        """The metrics for each value of `by`, in sorted order with nulls last. None without it."""
        return None if self.tallies.by is None else self._segments[list(self.metrics)]

    @property
    def weight(self) -> str | None:
        """The name of the weights that the figures use, or None."""
        return self.tallies.weight

    @property
    def warnings(self) -> list[str]:
        return []

    @property
    def notes(self) -> list[str]:
        """How to read the figures."""
        return list(filter(None, [weighting_note(self.model, self.weight)]))

    @abstractmethod
    def plot(self) -> "Figure": ...

    def save_report(
        self,
        path: Path,
        *,
        training: Self | None = None,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
    ) -> None:
        """Write one self-contained HTML page, from which to review the model.

        Parameters
        ----------
        path
            A file or fsspec URL.
        training
            The same model's evaluation on its training rows, to show beside this one.
        overwrite
            Whether to replace an earlier report.
        storage_options
            Passed to fsspec.

        Examples
        --------
        >>> held_out = model.evaluate("test/", "late", by="origin")
        >>> held_out.save_report("late.html", training=model.evaluate("train/", "late"))
        """
        from dlinear.evaluation.report import report_page

        inputs = self.footprint
        if training is not None:
            if type(training) is not type(self) or training.model.estimates != self.model.estimates:
                raise OptionError("`training` must be what this same model's evaluate() returned.")
            inputs |= training.footprint
        output = FileOutput(REPORT_FILE, path, overwrite, storage_options, inputs)
        output.write(report_page(self, training).encode())

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON, in which undefined is null."""
        content: dict[str, Any] = {name: json_number(x) for name, x in self.metrics.items()}
        content |= {"weight": self.weight, "warnings": self.warnings, "notes": self.notes}
        if (segments := self.segments) is not None:
            content |= {"by": self.tallies.by, "segments": {"value": self._levels}}
            content["segments"] |= json_columns(segments)
        return content

    def section(self) -> Section:
        metrics = Table([], [[name, number(value)] for name, value in self.metrics.items()])
        tables, notes = [metrics, *self.tables()], self.notes
        if n_skipped := self.tallies.whole.n_skipped:
            other = ", no exposure" if self.model.terms.exposure else ""
            level = f"a level {self.model.unseen_cause}"
            notes.append(f"Rows skipped for a missing value{other} or {level}: {n_skipped:,}.")
        if segments := self.segment_table():
            tables.append(replace(segments, rows=segments.rows[:_MOST_SEGMENTS_PRINTED]))
            if (hidden := len(segments.rows) - _MOST_SEGMENTS_PRINTED) > 0:
                notes.append(f"{hidden:,} more segments are in .segments, the JSON and the report.")
        return Section(self.title, self.warnings, tables, notes)

    def segment_table(self) -> Table | None:
        if self.tallies.by is None:
            return None
        counts = ["n_rows", "n_skipped"] if self.tallies.whole.n_skipped else ["n_rows"]
        table = self._segments.filter([*counts, "actual", "predicted", *self.headline])
        return as_table(table.set_axis(list(map(level_name, self._levels))), self.tallies.by)

    def tables(self) -> list[Table]:
        """What is printed after the metrics."""
        return []

    @abstractmethod
    def chapters(self) -> list[Chapter]:
        """What the report shows after the metrics and their plots."""

    def __repr__(self) -> str:
        return str(self.section())

    def _repr_html_(self) -> str:
        return self.section().to_html()

    @abstractmethod
    def _measures(self) -> dict[str, Any]: ...

    def _means(self) -> dict[str, float]:
        """The means of the `actual` and the `predicted` values, where there are such."""
        return {}

    @cached_property
    def _levels(self) -> list[Level]:
        met, order = self.tallies.segments, self.tallies.order
        return list(dict.fromkeys(x for x in (*order, *in_order(met)) if x in met))

    @cached_property
    def _segments(self) -> pd.DataFrame:
        rows = []
        for tally in map(self.tallies.segments.__getitem__, self._levels):
            if tally.n_rows:
                own = type(self)(self.model, replace(self.tallies, whole=tally))
                rows.append(own.metrics | own._means())
            else:
                rows.append(tally.counts)
        # Beside a null, pandas would turn integers into floats.
        dtype = object if None in self._levels else None
        return pd.DataFrame(rows, pd.Index(self._levels, dtype, name=self.tallies.by))


def as_table(frame: pd.DataFrame, corner: str) -> Table:
    rows = [[printable(name), *map(rounded, row)] for name, *row in frame.itertuples()]
    return Table([printable(corner), *(name.replace("_", " ") for name in frame.columns)], rows)


def json_columns(frame: pd.DataFrame) -> dict[str, list[float | None]]:
    return {name: list(map(json_number, column)) for name, column in frame.items()}


def pooled(sums: np.ndarray, n_groups: int) -> np.ndarray:
    """Join neighbouring columns into groups of about equal weight, which is the first row."""
    sums = sums[:, sums[0] > 0]
    group = ((np.cumsum(sums[0]) - sums[0] / 2) / sums[0].sum() * n_groups).astype(int)
    return np.add.reduceat(sums, np.flatnonzero(np.diff(group, prepend=-1)), axis=1)
