"""The summary and the evaluation of a model for each group."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import pandas as pd

from dlinear.docstrings import documented
from dlinear.estimators.by_group.file import Groups, read_model_or_groups
from dlinear.evaluation.base import Evaluation, Reportable
from dlinear.evaluation.metrics import json_columns, json_rows
from dlinear.model.combinations import DEFAULT_LEVEL
from dlinear.model.model import Coefficients, Model
from dlinear.model.rendering import (
    Displayed,
    Section,
    Table,
    json_number,
    number,
    printable,
    render,
)
from dlinear.model.summary import Summary
from dlinear.runtime.storage import Path, StorageOptions
from dlinear.sources.groups import Key
from dlinear.sources.levels import Level, level_name

_MOST_GROUPS_SHOWN, _MOST_TERMS_SHOWN, _MOST_REASONS_SHOWN = 50, 6, 10
_OTHER_CLASSES = "The groups have different classes, so there are no metrics for all rows together."


@documented()
class GroupSummary(Displayed):
    """The estimates of all the groups, as `GroupModels.summary` returns them.

    It prints as text, and shows as HTML in a notebook, with the first 50 groups and 6 terms.

    Attributes
    ----------
    by : tuple of str
        The columns whose values make the groups.
    target : str
        The name of the target.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> trips = pd.DataFrame({
    ...     "city": ["Oslo", "Oslo", "Oslo", "Rome", "Rome", "Rome"],
    ...     "distance": [1, 2, 3, 1, 2, 3],
    ...     "fare": [9, 14, 17, 5, 6, 9],
    ... })
    >>> models = dl.fit_by(dl.LinearRegression(formula="fare ~ distance"), trips, by="city")
    >>> summary = models.summary()
    >>> summary.target
    'fare'
    """

    def __init__(self, groups: Groups, level: float = DEFAULT_LEVEL) -> None:
        self.by, self._failed = groups.by, groups.failed
        self._summaries = {key: Summary(model, level) for key, model in groups.models.items()}
        self.target = next(iter(groups.models.values())).target

    @cached_property
    def table(self) -> pd.DataFrame:
        """pandas.DataFrame: The `Summary.table` of every group, indexed by key and term.

        Examples
        --------
        >>> summary.table.loc["Oslo"].round(2)
                   estimate  std_error  statistic  p_value  ci_low  ci_high
        term
        Intercept      5.33       1.25       4.28     0.15  -10.51    21.18
        distance       4.00       0.58       6.93     0.09   -3.34    11.34
        """
        tables = [summary.table for summary in self._summaries.values()]
        if len({table.index.nlevels for table in tables}) > 1:
            # Where only some groups have more than two classes, the others' rows name theirs too.
            tables = list(map(_by_class, tables, self._summaries.values()))
        whole = pd.concat(tables)
        keys = pd.DataFrame(list(self._summaries), columns=self.by)
        keys = keys.loc[keys.index.repeat(list(map(len, tables)))]
        own = (whole.index.get_level_values(level) for level in range(whole.index.nlevels))
        return whole.set_axis(pd.MultiIndex.from_arrays([*(keys[n] for n in self.by), *own]))

    @property
    def warnings(self) -> list[str]:
        """list of str: Why groups have no model, and the warnings of the others; ten of each.

        Examples
        --------
        >>> summary.warnings
        []
        """
        warned = {key: s.model.fit.warnings for key, s in self._summaries.items()}
        return [
            *_listed("has no model", self._failed),
            *_listed("has a warning", {k: " ".join(each) for k, each in warned.items() if each}),
        ]

    def to_dict(self) -> dict[str, Any]:
        """Convert the summary to plain values for JSON.

        Returns
        -------
        dict
            `by`; `groups`, with each one's `key` and its `Summary.to_dict`; and `failed`, with the
            `key` and the `reason` of each group that has no model.

        Examples
        --------
        >>> [group["key"] for group in summary.to_dict()["groups"]]
        [['Oslo'], ['Rome']]
        """
        return {
            "by": list(self.by),
            "groups": [{"key": list(k), **s.to_dict()} for k, s in self._summaries.items()],
            "failed": [{"key": list(k), "reason": reason} for k, reason in self._failed.items()],
        }

    def _section(self, most: int | None = _MOST_GROUPS_SHOWN) -> Section:
        shown = dict(list(self._summaries.items())[:most])
        estimates = {key: summary.table["estimate"].to_dict() for key, summary in shown.items()}
        terms = list(dict.fromkeys(term for own in estimates.values() for term in own))
        columns = terms[:_MOST_TERMS_SHOWN]
        rows = [
            [name_of(key), number(shown[key].model.fit.n_rows)]
            + [number(own.get(term), undefined="") for term in columns]
            for key, own in estimates.items()
        ]
        header = [name_of(self.by), "rows", *(name_of(t) for t in columns)]
        is_cut = len(shown) < len(self._summaries) or len(columns) < len(terms)
        return Section(
            f"{len(self._summaries):,} models of {printable(self.target)}, by {name_of(self.by)}",
            self.warnings,
            [Table(header, rows)],
            ["All the groups and terms are in `table`, and in the JSON output."] * is_cut,
        )


@documented()
class GroupEvaluation(Displayed, Reportable):
    """How each group's model does on that group's rows, as `GroupModels.evaluate` returns it.

    It prints as text, and shows as HTML in a notebook. The metrics are those of a single model of
    the same kind.

    Attributes
    ----------
    weight : str or None
        The name of the weights that the metrics use, if any.
    title : str
        The heading in print and in the report. It can be set.
    cautions : sequence of str
        Further warnings for the report, such as how the rows were chosen. It can be set.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> trips = pd.DataFrame({
    ...     "city": ["Oslo", "Oslo", "Oslo", "Rome", "Rome", "Rome"],
    ...     "distance": [1, 2, 3, 1, 2, 3],
    ...     "fare": [9, 14, 17, 5, 6, 9],
    ... })
    >>> models = dl.fit_by(dl.LinearRegression(formula="fare ~ distance"), trips, by="city")
    >>> evaluation = models.evaluate(trips)
    >>> evaluation
    Evaluation
    <BLANKLINE>
    n_rows     6
    n_skipped  0
    rmse       0.471405  [0.2907, 0.6]
    mae        0.444444  [0.3067, 0.5822]
    r2         0.987654  [0.9648, 0.9957]
    <BLANKLINE>
    city  n_rows      rmse       mae        r2
    Oslo       3  0.471405  0.444444  0.979592
    Rome       3  0.471405  0.444444  0.923077
    <BLANKLINE>
    In brackets are 95% intervals, which take the rows to be independent.
    """

    def __init__(
        self,
        summary: GroupSummary,
        each: Mapping[Key, Evaluation[Any]],
        failed: Mapping[Key, str],
        n_unscored: int,
    ) -> None:
        self.title, self.cautions = "Evaluation", list[str]()
        self._summary, self._each, self._failed = summary, each, failed
        self._n_unscored, self._first = n_unscored, next(iter(each.values()))
        self.weight = self._first.weight

    @cached_property
    def metrics(self) -> dict[str, float]:
        """dict: The metrics of all the rows together, each scored by its own group's model.

        The rows of a group without a model count in `n_skipped`. If the groups have different
        classes, there are only `n_rows` and `n_skipped`.

        Examples
        --------
        >>> round(evaluation.metrics["r2"], 3)
        0.988
        """
        return self._pooled.metrics if self._pooled else self._counts

    @property
    def intervals(self) -> pd.DataFrame:
        """pandas.DataFrame: The 95% intervals of `metrics`, as in one model's evaluation.

        Examples
        --------
        >>> evaluation.intervals.index.tolist()
        ['rmse', 'mae', 'r2']
        """
        return self._pooled.intervals if self._pooled else self._first.intervals.iloc[:0]

    @cached_property
    def _counts(self) -> dict[str, float]:
        wholes = [each._tallies.whole for each in self._each.values()]
        n_skipped = sum(each.n_skipped for each in wholes) + self._n_unscored
        return {"n_rows": sum(each.n_rows for each in wholes), "n_skipped": n_skipped}

    @cached_property
    def _pooled(self) -> Evaluation[Any] | None:
        if not self._have_same_classes:
            return None
        return self._first._pooled(list(self._each.values()), int(self._counts["n_skipped"]))

    @cached_property
    def segments(self) -> pd.DataFrame:
        """pandas.DataFrame: The metrics of each group, indexed by key.

        Examples
        --------
        >>> evaluation.segments.round(2)
              n_rows  n_skipped  rmse   mae    r2
        city
        Oslo       3          0  0.47  0.44  0.98
        Rome       3          0  0.47  0.44  0.92
        """
        by, metrics = list(self._summary.by), [each.metrics for each in self._each.values()]
        return pd.DataFrame(metrics, pd.DataFrame(list(self._each), columns=by).set_index(by).index)

    @property
    def warnings(self) -> list[str]:
        """list of str: Why groups could not be evaluated, or why their metrics cannot be pooled.

        Examples
        --------
        >>> evaluation.warnings
        []
        """
        mixed = [] if self._have_same_classes else [_OTHER_CLASSES]
        return [*mixed, *_listed("could not be evaluated", self._failed)]

    def to_dict(self) -> dict[str, Any]:
        """Convert the evaluation to plain values for JSON.

        Returns
        -------
        dict
            Each metric, with None for NaN; `intervals`, `weight`, `warnings`, `notes` and `by`; and
            `segments`, which has a list for each metric, and the groups' keys as `value`.

        Examples
        --------
        >>> evaluation.to_dict()["segments"]["value"]
        [['Oslo'], ['Rome']]
        """
        segments = {"value": list(map(list, self._each))} | json_columns(self.segments)
        metrics = {name: json_number(value) for name, value in self.metrics.items()}
        return metrics | {
            "intervals": json_rows(self.intervals),
            "weight": self.weight,
            "warnings": self.warnings,
            "notes": self._first.notes,
            "by": list(self._summary.by),
            "segments": segments,
        }

    def _section(self, most: int | None = _MOST_GROUPS_SHOWN) -> Section:
        shown = ["n_rows", "actual", "predicted", *self._first._headline]
        segments = self.segments.iloc[:most].filter(shown)
        rows = [
            [name_of(key), *map(number, row.values())]
            for key, row in zip(self._each, segments.to_dict("records"), strict=False)
        ]
        counts = Table([], [[name, number(value)] for name, value in self._counts.items()])
        tables = [
            self._pooled._metrics_table() if self._pooled else counts,
            Table([name_of(self._summary.by), *segments.columns], rows),
        ]
        notes = [f"Rows skipped because their group has no model to use: {self._n_unscored:,}."]
        cut = ["All the groups are in `segments`, and in the JSON output."]
        notes = notes * bool(self._n_unscored) + cut * (len(rows) < len(self._each))
        notes = [self._first._intervals_note] * bool(self._pooled) + self._first.notes + notes
        return Section(self.title, self.warnings, tables, notes)

    def _estimates(self) -> list[Coefficients]:
        return [each.model.estimates for each in self._summary._summaries.values()]

    def _report_page(self, training: Self | None) -> str:
        own = replace(self._section(None), warnings=[*self.cautions, *self.warnings])
        sections = [own, self._summary._section(None)]
        if training:
            sections.insert(1, replace(training._section(None), title="Training rows"))
        title = f"A model of {printable(self._summary.target)} for each group"
        return render("report.html", __package__, title=title, sections=sections)

    @property
    def _have_same_classes(self) -> bool:
        classes = (each.model.classes for each in self._each.values())
        return len({each and each.labels for each in classes}) == 1


def read_summary(
    path: Path, options: StorageOptions = None, level: float = DEFAULT_LEVEL
) -> Summary | GroupSummary:
    """The summary of a file of one model or of groups. It does not import scikit-learn."""
    content = read_model_or_groups(path, options)
    return Summary(content, level) if isinstance(content, Model) else GroupSummary(content, level)


def name_of(key: tuple[Level, ...] | Level) -> str:
    parts = key if isinstance(key, tuple) else [key]
    return printable(", ".join(map(level_name, parts)))


def _listed(what: str, reasons: Mapping[Key, str]) -> list[str]:
    lines = [f"The group {name_of(key)} {what}. {reason}" for key, reason in reasons.items()]
    if (n_more := len(lines) - _MOST_REASONS_SHOWN) > 0:
        lines[_MOST_REASONS_SHOWN:] = [f"The same goes for {n_more:,} more."]
    return lines


def _by_class(table: pd.DataFrame, summary: Summary) -> pd.DataFrame:
    classes = summary.model.classes
    if classes is None or classes.positive is None:
        return table
    return pd.concat({classes.labels[classes.positive]: table}, names=["class"])
