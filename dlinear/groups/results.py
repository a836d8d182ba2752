"""The groups' models, and how they do on some data, as people read them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import pandas as pd

from dlinear.evaluation.base import Evaluation, json_columns
from dlinear.groups.file import FORMAT, groups_of
from dlinear.results.model import Model
from dlinear.results.model_file import model_of, read_json
from dlinear.results.rendering import Section, Table, json_number, number, printable, render
from dlinear.results.summary import Summary
from dlinear.runtime.footprint import Footprint
from dlinear.runtime.output.file import REPORT_FILE, FileOutput
from dlinear.runtime.storage import Path, StorageOptions, redact
from dlinear.sources.groups import Key
from dlinear.sources.levels import level_name

_MOST_GROUPS_SHOWN, _MOST_TERMS_SHOWN, _MOST_REASONS_SHOWN = 50, 6, 10
_OTHER_CLASSES = "The groups have different classes, so there are no metrics for all rows together."


class _Shown:
    def section(self, most: int | None = _MOST_GROUPS_SHOWN) -> Section:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.section())

    def _repr_html_(self) -> str:
        return self.section().to_html()


class GroupSummary(_Shown):
    """Prints as text, and shows as HTML in a notebook."""

    def __init__(
        self, by: Sequence[str], models: Mapping[Key, Model], failed: Mapping[Key, str]
    ) -> None:
        self.by, self.failed = by, failed
        self._summaries = {key: Summary(model) for key, model in models.items()}
        self.target = next(iter(models.values())).target

    @cached_property
    def table(self) -> pd.DataFrame:
        """Each group's own table, by key and then by term."""
        tables = [summary.table for summary in self._summaries.values()]
        if len({table.index.nlevels for table in tables}) > 1:
            # Where only some groups have more than two classes, the others' rows name theirs too.
            tables = list(map(_by_class, tables, self._summaries.values()))
        whole = pd.concat(tables)
        keys = _frame_of(self.by, list(self._summaries))
        keys = keys.loc[keys.index.repeat(list(map(len, tables)))]
        own = (whole.index.get_level_values(level) for level in range(whole.index.nlevels))
        return whole.set_axis(pd.MultiIndex.from_arrays([*(keys[n] for n in self.by), *own]))

    @property
    def warnings(self) -> list[str]:
        warned = {key: s.model.fit.warnings for key, s in self._summaries.items()}
        return [
            *listed("has no model", self.failed),
            *listed("has a warning", {k: " ".join(each) for k, each in warned.items() if each}),
        ]

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        return {
            "by": list(self.by),
            "groups": [{"key": list(k), **s.to_dict()} for k, s in self._summaries.items()],
            "failed": [{"key": list(k), "reason": reason} for k, reason in self.failed.items()],
        }

    def section(self, most: int | None = _MOST_GROUPS_SHOWN) -> Section:
        shown = dict(list(self._summaries.items())[:most])
        estimates = {key: summary.table["estimate"] for key, summary in shown.items()}
        terms = list(dict.fromkeys(term for each in estimates.values() for term in each.index))
        columns = terms[:_MOST_TERMS_SHOWN]
        rows = [
            [name_of(key), number(shown[key].model.fit.n_rows)]
            + [number(own.get(term), undefined="") for term in columns]
            for key, own in ((key, dict(each.items())) for key, each in estimates.items())
        ]
        header = [name_of(self.by), "rows", *(name_of(t) for t in columns)]
        is_cut = len(shown) < len(self._summaries) or len(columns) < len(terms)
        return Section(
            f"{len(self._summaries):,} models of {printable(self.target)}, by {name_of(self.by)}",
            self.warnings,
            [Table(header, rows)],
            ["All the groups and terms are in `table`, and in the JSON output."] * is_cut,
        )


class GroupEvaluation(_Shown):
    """How the models do, each on its own group's rows.

    Attributes
    ----------
    metrics
        Of all the rows together. Those of a group without a model count in `n_skipped`.
    segments
        The metrics of each group, as a DataFrame.
    weight
        The name of the weights that they use, or None.
    """

    footprint = Footprint()  # the data, which a report must not touch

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
        every = list(self._each.values())
        counts = {
            "n_rows": sum(each.tallies.whole.n_rows for each in every),
            "n_skipped": sum(each.tallies.whole.n_skipped for each in every) + self._n_unscored,
        }
        if not self._are_alike:
            return dict(counts)
        return self._first.metrics_together(every) | counts

    @cached_property
    def segments(self) -> pd.DataFrame:
        by, metrics = list(self._summary.by), [each.metrics for each in self._each.values()]
        return pd.DataFrame(metrics, _frame_of(by, list(self._each)).set_index(by).index)

    @property
    def warnings(self) -> list[str]:
        mixed = [] if self._are_alike else [_OTHER_CLASSES]
        return [*mixed, *listed("could not be evaluated", self._failed)]

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON, in which undefined is null."""
        segments = {"value": list(map(list, self._each))} | json_columns(self.segments)
        metrics = {name: json_number(value) for name, value in self.metrics.items()}
        return metrics | {
            "weight": self.weight,
            "warnings": self.warnings,
            "notes": self._first.notes,
            "by": list(self._summary.by),
            "segments": segments,
        }

    def section(self, most: int | None = _MOST_GROUPS_SHOWN) -> Section:
        shown = ["n_rows", "actual", "predicted", *self._first.headline]
        segments = self.segments.iloc[:most].filter(shown)
        rows = [
            [name_of(key), *map(number, row.values())]
            for key, row in zip(self._each, segments.to_dict("records"), strict=False)
        ]
        tables = [
            Table([], [[name, number(value)] for name, value in self.metrics.items()]),
            Table([name_of(self._summary.by), *segments.columns], rows),
        ]
        notes = [f"Rows skipped because their group has no model to use: {self._n_unscored:,}."]
        cut = ["All the groups are in `segments`, and in the JSON output."]
        notes = notes * bool(self._n_unscored) + cut * (len(rows) < len(self._each))
        return Section(self.title, self.warnings, tables, [*self._first.notes, *notes])

    def save_report(
        self,
        path: Path,
        *,
        training: Self | None = None,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
    ) -> None:
        """Write one self-contained HTML page with each group's metrics and first estimates.

        `training` is the same models' evaluation on their training rows, to show after this one.
        """
        own = replace(self.section(None), warnings=[*self.cautions, *self.warnings])
        sections = [own, self._summary.section(None)]
        if training:
            sections.insert(1, replace(training.section(None), title="Training rows"))
        page = render(
            "report.html",
            __package__,
            title=f"A model of {printable(self._summary.target)} for each group",
            sections=sections,
        )
        FileOutput(REPORT_FILE, path, overwrite, storage_options, self.footprint).write(
            page.encode()
        )

    @property
    def _are_alike(self) -> bool:
        classes = (each.model.classes for each in self._each.values())
        return len({each and each.labels for each in classes}) == 1


def read_summary(path: Path, options: StorageOptions = None) -> Summary | GroupSummary:
    """Of a file with one model or with one for each group. It does not import scikit-learn."""
    content, name = read_json(path, options), redact(path)
    if content.get("format") != FORMAT:
        return Summary(model_of(content, name))
    by, outcomes, _ = groups_of(content, name)
    models = {key: each for key, each in outcomes.items() if isinstance(each, Model)}
    return GroupSummary(by, models, {k: str(outcomes[k]) for k in outcomes if k not in models})


def name_of(key: Any) -> str:
    parts = key if isinstance(key, tuple | list) else [key]
    return printable(", ".join(map(level_name, parts)))


def listed(what: str, reasons: Mapping[Key, str]) -> list[str]:
    lines = [f"The group {name_of(key)} {what}. {reason}" for key, reason in reasons.items()]
    if (n_more := len(lines) - _MOST_REASONS_SHOWN) > 0:
        lines[_MOST_REASONS_SHOWN:] = [f"The same goes for {n_more:,} more."]
    return lines


def _frame_of(by: Sequence[str], keys: Sequence[Key]) -> pd.DataFrame:
    return pd.DataFrame(keys, columns=list(by))


def _by_class(table: pd.DataFrame, summary: Summary) -> pd.DataFrame:
    classes = summary.model.classes
    if classes is None or classes.positive is None:
        return table
    return pd.concat({classes.labels[classes.positive]: table}, names=["class"])
