"""Models side by side."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pandas as pd

from dlinear.results.model import Model
from dlinear.results.rendering import Section, Table, number, printable
from dlinear.results.summary import Summary

_LEFT_OUT = ("Solver", "Reference levels")


class Comparison:
    """Prints as text, and shows as HTML in a notebook. Standard errors are in parentheses."""

    def __init__(self, models: Mapping[str, Model]) -> None:
        self._summaries = {name: Summary(model) for name, model in models.items()}

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each term of any model. Under each model's name, its summary's columns."""
        tables = {n: each.table.set_axis(each.names) for n, each in self._summaries.items()}
        return pd.concat(tables, axis=1, names=["model", None], sort=False).rename_axis("term")

    def to_dict(self) -> dict[str, Any]:
        """Each model's summary, as plain values for JSON."""
        return {name: summary.to_dict() for name, summary in self._summaries.items()}

    def section(self) -> Section:
        summaries = self._summaries
        shown = {each.names[row] for each in summaries.values() for row in each.shown}
        table = self.table[self.table.index.isin(shown)]
        rows, flagged = [], [summary.flagged for summary in summaries.values()]
        for term, row in table.iterrows():
            flags = [each.get(term) for each in flagged]
            estimates = [number(row[name, "estimate"], undefined="") for name in summaries]
            errors = [number(row[name, "std_error"], undefined="") for name in summaries]
            below = [
                f"({x})" if (x := flag or e) else "" for flag, e in zip(flags, errors, strict=True)
            ]
            rows += [[printable(term), *estimates], *([["", *below]] if any(below) else [])]
        facts = pd.concat(map(_facts, summaries.values()), axis=1, sort=False)
        rows += [[""] * (1 + len(summaries)), *map(list, facts.fillna("").itertuples())]
        notes = ["Standard errors are in parentheses."]
        if hidden := len(self.table) - len(table):
            notes.append(f"{hidden:,} more terms are in the comparison's table.")
        warnings = [
            f"{printable(name)}: {warning}"
            for name, summary in summaries.items()
            for warning in summary.model.fit.warnings
        ]
        header = ["term", *map(printable, summaries)]
        return Section("Models compared", warnings, [Table(header, rows)], notes)

    def __repr__(self) -> str:
        return str(self.section())

    def _repr_html_(self) -> str:
        return self.section().to_html()


def _facts(summary: Summary) -> pd.Series:
    facts = {"Model": summary.model.kind, "Target": printable(summary.model.target)}
    facts |= {name: value for name, value in summary.facts() if name not in _LEFT_OUT}
    return pd.Series(facts | {"Rows": number(summary.model.fit.n_rows)} | dict(summary.measures()))
