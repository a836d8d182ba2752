"""`profile`, and its result."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dlinear.docstrings import documented
from dlinear.errors import DataError
from dlinear.expressions.kinds import Kind, level_kind
from dlinear.expressions.times import is_dated
from dlinear.model.rendering import (
    Displayed,
    Section,
    Table,
    json_number,
    printable,
    rounded,
    shortened,
)
from dlinear.passes.passes import Passes
from dlinear.profiling.findings import Finding
from dlinear.profiling.reading import (
    DATED_PARTS,
    ProfileReader,
    Subject,
    TableSums,
    date_parts_of_text,
)
from dlinear.profiling.report import report_page
from dlinear.profiling.strength import Outcome
from dlinear.profiling.suggestion import suggest
from dlinear.runtime.output.file import PROFILE_FILE, FileOutput
from dlinear.runtime.storage import Path, StorageOptions, redact
from dlinear.sources.inputs import open_inputs, open_source
from dlinear.sources.schema import Schema, listing
from dlinear.sources.source import Source
from dlinear.sources.spellings import NUMBERS_ADVICE
from dlinear.terms.encoding import Encoding, check_columns

_MEASURES = {0: "the share of the variance that it explains", 2: "its ROC AUC"}


def profile(X: Any, y: Any = None, sample_weight: Any = None) -> "Profile":
    """Describe every column in one pass, and measure how well each predicts a target alone.

    Parameters
    ----------
    X : path, source, DataFrame or array
        The table, in any form that an estimator's ``fit`` takes. No column is refused.
    y : str or array-like, default=None
        The target's column name, or its values. Text, booleans, categories and numbers that take
        just two values are classes. Other numbers are a numeric target.
    sample_weight : str or array-like, default=None
        The weights' column name, or their values. Rows without a weight above zero are skipped.

    Returns
    -------
    Profile
        The table of columns, a formula that fits, and a report.

    Examples
    --------
    >>> import dlinear as dl
    >>> import pandas as pd
    >>> rows = pd.DataFrame({"id": range(40), "x": [1, 2, 2, 3] * 10, "y": [1, 2, 4, 4] * 10})
    >>> dl.profile(rows, "y").formula
    'y ~ x'
    """
    # With a response, which is a formula's left side, the inputs need no target.
    inputs = open_inputs(open_source(X), y, sample_weight, response="" if y is None else None)
    source, target, weight = inputs.source, None if y is None else inputs.target, inputs.weight
    schema = source.schema
    names = [name for name in {**schema.types, **schema.conflicts} if name not in schema.extras]
    names = [name for name in names if name not in (target, weight)]
    subjects = [each for name in names for each in _subjects(name, schema)]
    classify = target is not None and (
        level_kind(schema.types[target]) is Kind.TEXT or target in schema.dictionaries
    )
    labels = Encoding((), (), target, weight, classify, "drop")
    check_columns(schema, labels)
    texts = tuple(each.name for each in subjects if each.kind is Kind.TEXT)
    others = tuple(each.name for each in subjects if each.kind is not Kind.TEXT and not each.part)
    encoding = replace(labels, numeric=others, categorical=texts)
    sums = Passes(source, encoding).run("profiling", ProfileReader(tuple(subjects), encoding)).sums
    if sums is None:
        raise DataError(
            f"Every row of {source.description} has a weight that is zero or missing. Check "
            "`sample_weight`."
        )
    return Profile(source, names, subjects, sums, encoding, is_named=isinstance(y, str))


def _subjects(name: str, schema: Schema) -> list[Subject]:
    if name in schema.conflicts or pa.types.is_interval(dtype := schema.types[name]):
        return []
    parts = ("hour",) if pa.types.is_time(dtype) else DATED_PARTS if is_dated(dtype) else ()
    if name in schema.offsets:  # it was written with several offsets, so its clock is not known
        parts = ()
    return [Subject(name, level_kind(dtype), part) for part in ("", *parts)]


class Profile(Displayed):
    """What each column of a table is, and how well it predicts the target alone.

    Attributes
    ----------
    table : DataFrame
        A row for each column.
    formula : str
        The columns without a flag, as a formula that fits under ``missing="indicate"``. It has a
        left side if the target was given by name.
    target : str or None
        The target's name.
    classes : tuple
        The target's classes. It is empty for a numeric target.
    positive : str, number, bool or None
        The rarer of two classes, to give a classifier as `positive`. Otherwise None.
    n_rows : int
        The rows that were read, without those of no weight.

    Examples
    --------
    >>> import dlinear as dl
    >>> import pandas as pd
    >>> rows = pd.DataFrame({"id": range(40), "x": [1, 2, 2, 3] * 10, "y": [0, 0, 1, 1, 0] * 8})
    >>> found = dl.profile(rows, "y")
    >>> found.formula
    'y ~ x'
    """

    def __init__(
        self,
        source: Source,
        names: Sequence[str],
        subjects: Sequence[Subject],
        sums: TableSums,
        encoding: Encoding,
        is_named: bool,
    ) -> None:
        schema, target = source.schema, encoding.target
        is_boolean = target is not None and pa.types.is_boolean(schema.types[target])
        self._outcome = outcome = Outcome.of(sums, is_boolean)
        self._findings: dict[str, Finding] = {}
        for (name, _, part), own in zip(subjects, sums.columns, strict=True):
            if not part:
                is_declared = name in schema.dictionaries
                self._findings[name] = Finding(name, schema.types[name], own, outcome, is_declared)
            for key, each in ({part: own} if part else date_parts_of_text(own)).items():
                self._findings[name].parts[key] = Finding(key, pa.int64(), each, outcome)
        self._names, self._schema, self._weight = names, schema, encoding.weight
        self._data, self._footprint = redact(source.description), source.footprint
        self._total, self._n_unlabelled = sums.weight, sums.n_unlabelled
        self.target, self.classes, self.n_rows = target, outcome.classes, sums.n_rows
        self.positive = None
        if len(self.classes) == 2 and self._findings:
            first, last = next(iter(self._findings.values())).outcomes.sum(axis=0)
            self.positive = self.classes[0 if first < last and not np.isclose(first, last) else 1]
        self.formula, self._left_out = suggest(
            target if is_named else None, list(self._findings.values())
        )

    @property
    def table(self) -> pd.DataFrame:
        """DataFrame: A row for each column but the target and the weights.

        It has `type`, `missing` (a share), `distinct` (approximate when large), `min`, `max`,
        `mean`, `strength` and `flag`. For two classes it also has `information_value`.

        Examples
        --------
        >>> found.table["flag"].to_dict()
        {'id': 'id', 'x': ''}
        """
        index = pd.Index(self._names, name="column")
        table = pd.DataFrame(list(self._rows.values()), index, self._header)
        return table.astype({"missing": float, "strength": float})

    def to_dict(self) -> dict[str, Any]:
        """Give the profile as plain values, for JSON.

        Returns
        -------
        dict
            It has `n_rows`, `target`, `classes`, `formula`, `warnings`, `notes`, and in `columns`
            the rows of `table` by name. What is undefined is None, and times are text.

        Examples
        --------
        >>> found.to_dict()["columns"]["x"]["distinct"]
        3
        """
        return {
            "n_rows": self.n_rows,
            "target": self.target,
            "classes": list(self.classes),
            "formula": self.formula,
            "columns": {
                name: {key: _for_json(row[key]) for key in self._header}
                for name, row in self._rows.items()
            },
            "warnings": self._warnings(),
            "notes": self._notes(),
        }

    @documented()
    def save_report(
        self, path: Path, *, overwrite: bool = False, storage_options: StorageOptions = None
    ) -> None:
        """Write one HTML page that has the table, and draws each column against the target.

        It loads nothing, runs no script, and holds no rows of the data: no ids or free text.

        Parameters
        ----------
        path : str or path-like
            The file or fsspec URL to write.

        Examples
        --------
        >>> found.save_report("profile.html")
        """
        findings = list(self._findings.values())
        page = report_page(self._section(), self.target, findings, self.positive)
        output = FileOutput(PROFILE_FILE, path, overwrite, storage_options, self._footprint)
        output.write(page.encode())

    @property
    def _header(self) -> list[str]:
        binary = ["information_value"] * (len(self.classes) == 2)
        return ["type", "missing", "distinct", "min", "max", "mean", "strength", *binary, "flag"]

    @cached_property
    def _rows(self) -> dict[str, dict[str, Any]]:
        return {name: self._row(name) for name in self._names}

    def _row(self, name: str) -> dict[str, Any]:
        row: dict[str, Any] = dict.fromkeys(self._header, np.nan)
        dtype = "mixed" if name in self._schema.conflicts else str(self._schema.types[name])
        if (finding := self._findings.get(name)) is None or finding.sums.is_mixed:
            return row | {"type": "mixed" if finding else dtype, "flag": "unsupported"}
        extent = finding.sums.extent
        row |= {"type": dtype, "missing": min(extent.missing / self._total, 1.0)}
        row |= {"strength": finding.strength, "information_value": finding.information_value}
        if finding.is_readable:
            row["distinct"] = finding.distinct
        if (finding.is_ordered or finding.has_tags or finding.vector_size) and finding.distinct:
            mean = np.divide(extent.total, self._total - extent.missing - extent.infinite)
            values = {"min": extent.low, "max": extent.high}
            values["mean"] = float(np.clip(mean, extent.low, extent.high))
            row |= {key: finding.value(each) for key, each in values.items()}
        return row | {"flag": finding.flag}

    def _section(self) -> Section:
        header = [key for key in self._header if key != "strength" or self.target is not None]
        rows = [
            [printable(name), *(_cell(key, row) for key in header)]
            for name, row in self._rows.items()
        ]
        title = f"A profile of {self.n_rows:,} rows of {printable(self._data)}"
        notes = [*self._notes(), f"Formula: {printable(self.formula)}"]
        return Section(title, self._warnings(), [Table(["column", *header], rows)], notes)

    def _warnings(self) -> list[str]:
        if self.target is not None and not self._outcome.varies:
            return [f"The target {self.target!r} does not vary, so no column has a strength."]
        if leaks := [name for name, each in self._findings.items() if each.flag == "leak"]:
            return [
                f"These columns all but give the target away, and are left out: {listing(leaks)}. "
                "Add one back only if it is known before the target is."
            ]
        return []

    def _notes(self) -> list[str]:
        notes = []
        if self._outcome.varies:
            measure = _MEASURES.get(len(self.classes), "the share of the deviance that it explains")
            classes = f", whose classes are {listing(self.classes)}" * bool(self.classes)
            notes.append(
                f"The target is {self.target!r}{classes}. A column's strength is {measure}."
            )
        if self._weight is not None:
            notes.append(f"Shares, means and strengths are weighted by {self._weight!r}.")
        if self._n_unlabelled:
            notes.append(
                f"Rows without a target play no part in strengths: {self._n_unlabelled:,}."
            )
        if names := [name for name, each in self._findings.items() if each.sums.extent.infinite]:
            notes.append(f"Bins and the formula take infinities for missing in {listing(names)}.")
        # Their own messages may quote a value, which a report must not hold.
        if names := [name for name, row in self._rows.items() if row["type"] == "mixed"]:
            notes.append(f"Without a single type, these cannot be used: {listing(names)}.")
        if names := [name for name, each in self._findings.items() if each.holds_numbers]:
            notes.append(
                f"These are text that mostly holds numbers, and are left out: {listing(names)}. "
                f"Convert them to numbers. {NUMBERS_ADVICE}"
            )
        for reason, names in self._left_out.items():
            notes.append(f"Also left out of the formula, since {reason}: {listing(names)}.")
        return notes


def _for_json(value: Any) -> Any:
    return json_number(value) if isinstance(value, int | float) else str(value)


def _cell(key: str, row: dict[str, Any]) -> str:
    value = row[key]
    # The extremes of an id are the ids of two rows.
    if pd.isna(value) or (row["flag"] == "id" and key in ("min", "max", "mean")):
        return ""
    if key == "missing":
        return "<0.1%" if 0 < value < 0.001 else f"{value:.1%}"
    if key in ("strength", "information_value"):
        return f"{value:.3f}"
    if isinstance(value, pd.Timestamp):
        return str(value).partition(" ")[0]
    if isinstance(value, int | float):
        return rounded(value) if key != "distinct" else f"{value:,}"
    return shortened(value)
