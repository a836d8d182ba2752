"""The summaries of several models, side by side."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pandas as pd

from dlinear.docstrings import documented
from dlinear.model.combinations import DEFAULT_LEVEL
from dlinear.model.model import Model
from dlinear.model.rendering import Displayed, Section, Table, number, printable
from dlinear.model.summary import Summary

_NOT_COMPARED = ("Solver", "Reference levels")


@documented()
class Comparison(Displayed):
    """Fitted models side by side, as `compare` returns them.

    It prints as text, and shows as HTML in a notebook. Each model has a column with its estimates,
    their standard errors in parentheses, and the statistics of its fit.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> rows = pd.DataFrame({"x": [1, 2, 3, 4, 5], "z": [0, 1, 1, 0, 1], "y": [2, 3, 5, 8, 8]})
    >>> plain = dl.LinearRegression(formula="y ~ x").fit(rows)
    >>> adjusted = dl.LinearRegression(formula="y ~ x + z").fit(rows)
    >>> comparison = dl.compare(plain, adjusted, names=["plain", "adjusted"])
    >>> comparison
    Models compared
    ...
    """

    def __init__(self, models: Mapping[str, Model], level: float = DEFAULT_LEVEL) -> None:
        self._summaries = {name: Summary(model, level) for name, model in models.items()}

    @cached_property
    def table(self) -> pd.DataFrame:
        """pandas.DataFrame: The estimates of all the models, with a row for each term.

        Under each model's name are the columns of its `Summary.table`. They are NaN for a term
        that the model lacks.

        Examples
        --------
        >>> comparison.table.xs("estimate", axis=1, level=1).round(2)
        model      plain  adjusted
        term
        Intercept    0.1      0.45
        x            1.7      1.82
        z            NaN     -1.18
        """
        tables = {n: each.table.set_axis(each._names) for n, each in self._summaries.items()}
        return pd.concat(tables, axis=1, names=["model", None], sort=False).rename_axis("term")

    def to_dict(self) -> dict[str, Any]:
        """Convert the comparison to plain values for JSON.

        Returns
        -------
        dict
            Each model's `Summary.to_dict`, under its name.

        Examples
        --------
        >>> list(comparison.to_dict()["adjusted"]["terms"])
        ['Intercept', 'x', 'z']
        """
        return {name: summary.to_dict() for name, summary in self._summaries.items()}

    def _section(self) -> Section:
        summaries = self._summaries
        shown = {each._names[row] for each in summaries.values() for row in each._shown}
        table = self.table[self.table.index.isin(shown)]
        rows, flagged = [], [summary.flagged for summary in summaries.values()]
        for term, row in table.iterrows():
            estimates = [number(row[name, "estimate"], undefined="") for name in summaries]
            errors = [
                flags.get(term) or number(row[name, "std_error"], undefined="")
                for name, flags in zip(summaries, flagged, strict=True)
            ]
            rows.append([printable(term), *estimates])
            if any(errors):
                rows.append(["", *(error and f"({error})" for error in errors)])
        facts = pd.concat(map(_compared, summaries.values()), axis=1, sort=False)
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


def _compared(summary: Summary) -> pd.Series:
    facts = {"Model": summary.model.kind, "Target": printable(summary.model.target)}
    facts |= {name: value for name, value in summary._facts() if name not in _NOT_COMPARED}
    return pd.Series(facts | {"Rows": number(summary.model.fit.n_rows)} | dict(summary._measures()))
